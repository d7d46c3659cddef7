"""Kills at random moments, and what a second rank or a second sweep worker gains. Needs two idle cores."""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch

from grader.runs import checkpoint


def grader(*words: object, seconds: float | None = None) -> float:
    """Run a command, killing it after `seconds`. Returns how long it took."""
    start = perf_counter()
    subprocess.run(
        [sys.executable, "-m", "grader", *map(str, words)], check=True, capture_output=True, timeout=seconds
    )
    return perf_counter() - start


def kills(folder: Path) -> None:
    """A run is started again after each kill until it finishes; then another, up to 20 kills."""
    train, rng, killed = ("train", "unlock", "--evaluation.points", 0, "--out"), random.Random(0), 0
    whole = grader(*train, folder / "whole")
    expected = checkpoint.read(folder / "whole")["agent"]["weights"]
    while killed < 20:
        run, rounds = folder / f"killed{killed}", []
        while not (run / "summary.json").exists():
            try:
                grader(*train, run, seconds=rng.uniform(0.1, 0.4) * whole if killed < 20 else None)
            except subprocess.TimeoutExpired:
                killed += 1
                saved = (run / checkpoint.NAME).exists()
                rounds.append(len(checkpoint.read(run)["progress"]["history"]) if saved else 0)
        torch.testing.assert_close(checkpoint.read(run)["agent"]["weights"], expected, rtol=0, atol=0)
        print(f"killed after rounds {rounds}: the same weights as the unbroken run", flush=True)


def ranks(folder: Path) -> None:
    for devices in (1, 2):
        run, trainer = folder / str(devices), ("--trainer.accelerator", "cpu", "--trainer.devices", devices)
        grader(
            "train",
            "HalfCheetah-v5",
            "--steps",
            7000,
            "--seed",
            30,
            "--evaluation.points",
            0,
            "--evaluation.episodes",
            2,
            *trainer,
            "--out",
            run,
        )
        summary = json.loads((run / "summary.json").read_text())
        print(
            f"{devices} ranks: {summary['train_seconds']:.1f} s, return {summary['return']:.0f}", flush=True
        )


def workers(folder: Path) -> None:
    for count in (1, 2):
        seconds = grader("sweep", "unlock", "--seeds", 8, "--workers", count, "--out", folder / str(count))
        print(f"{count} workers: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    jobs = {"kills": kills, "ranks": ranks, "workers": workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    with TemporaryDirectory() as scratch:
        jobs[parser.parse_args().job](Path(scratch))
