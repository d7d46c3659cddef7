"""`grader check`: whether this machine's devices learn as one CPU thread does, and how much faster."""

import json
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from grader.core.errors import InputError


class Trial(NamedTuple):
    """A command, the `measure` in its summary, and the share of the CPU's score that a device may lose."""

    command: str
    measure: str
    slack: float
    sign: int = 1  # -1 if lower is better


TRIALS = {
    "Unlock": Trial("train unlock --split spurious", "success", 0.05),
    "Pendulum": Trial("train Pendulum-v1 --steps 2000", "return", 0.5),
    "Synthetic": Trial(
        "explore synthetic-nonlinear --env.states 100 --model.ensemble 5", "prediction_error", 0.25, -1
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `grader check` to `parser`."""
    parser.add_argument("--accelerator", choices=("cuda", "cpu"), default="cuda", help="default: cuda")
    parser.add_argument(
        "--devices", type=int, help="how many to try together (default: all GPUs; 2 CPU ranks)"
    )
    parser.add_argument("--tasks", nargs="+", choices=TRIALS, default=list(TRIALS), help="default: all")


def run(arguments: Namespace) -> None:
    """Print a line for each task and setup that the parsed `arguments` name. Exits with 1 if any fails."""
    setups, failed = _setups(arguments.accelerator, arguments.devices), False
    for name in arguments.tasks:
        trial, reference = TRIALS[name], None
        for setup, options in setups.items():
            try:
                seconds, score = _train(trial, options)
            except subprocess.CalledProcessError as error:
                print(f"{name:10} {setup:22} FAILED\n{error.stderr[-2000:]}", flush=True)
                failed = True
                continue
            usual_seconds, usual = reference = reference or (seconds, score)
            learned = trial.sign * (usual - score) <= trial.slack * abs(usual)
            failed |= not learned
            figures = f"{seconds:7.1f} s {usual_seconds / seconds:5.1f} x   {trial.measure} {score:.4g}"
            print(f"{name:10} {setup:22} {figures}{'' if learned else '   LEARNED LESS'}", flush=True)
    if failed:
        sys.exit(1)


def _setups(accelerator: str, devices: int | None) -> dict[str, str]:
    """The options of each setup, by its name. The first is the reference."""
    setups, on = {"one CPU thread": ""}, f"--trainer.accelerator {accelerator} --trainer.devices"
    if accelerator == "cpu":
        return setups | {f"{devices or 2} CPU ranks": f"{on} {devices or 2}"}
    import torch

    if not (present := torch.cuda.device_count()):
        raise InputError("torch finds no CUDA device; --accelerator cpu checks several CPU ranks")
    setups |= {"one GPU, no graphs": f"{on} 1 --fuse false", "one GPU": f"{on} 1"}
    return setups | ({f"{count} GPUs": f"{on} {count}"} if (count := devices or present) > 1 else {})


def _train(trial: Trial, options: str) -> tuple[float, float]:
    """The seconds of training, and the score. It has its own process, so that no fault ends the check."""
    with TemporaryDirectory() as folder:
        words = f"-m grader {trial.command} {options} --evaluation.points 0 --out".split()
        subprocess.run([sys.executable, *words, folder], check=True, capture_output=True, text=True)
        summary = json.loads(Path(folder, "summary.json").read_bytes())
    return summary["train_seconds"], summary[trial.measure]
