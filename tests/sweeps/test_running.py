import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

from grader import InputError
from grader.cli import main
from grader.sweeps.coordinator import run_sweep
from grader.sweeps.grid import expand, make_grid
from grader.sweeps.job import Job
from grader.sweeps.local import Worker, run_locally
from grader.sweeps.slurm import run_on_slurm
from grader.sweeps.slurm_options import parse_options

ONE_WORKER = partial(run_locally, workers=1)
COMMAND = """
import sys, quick_training
from functools import partial
from grader.cli import main
from grader.sweeps import coordinator

coordinator.run_sweep = partial(coordinator.run_sweep, train=quick_training.train)
main(sys.argv[1:])
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)

    def run(seeds="3", launch=ONE_WORKER, **settings):
        runs, _ = expand(make_grid(["CartPole-v1"], None, None, seeds), settings)
        run_sweep(runs, tmp_path, launch, import_module("quick_training").train)
        return pd.read_csv(tmp_path / "results.csv")

    return run


def attempts(out, seed):
    """The process id and the thread count of each attempt at a run."""
    path = out / f"CartPole-v1_grader_seed{seed}" / "attempts"
    return [tuple(map(int, line.split())) for line in path.read_text().splitlines()] if path.exists() else []


def start_command(out, fault):
    words = f"sweep CartPole-v1 --seeds 3 --workers 1 --env.fault {fault} --out".split()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", COMMAND, *words, out], start_new_session=True, **pipes)


def test_workers_live_on_with_one_thread_and_finished_runs_are_skipped(sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    sweep("4", partial(run_locally, workers=2))
    results = sweep("2-4")
    assert results["success"].tolist() == [0, 0.1, 0.2, 0.3, 0.4]
    (workers,) = zip(*(attempts(tmp_path, seed) for seed in range(4)), strict=True)
    assert len(set(workers)) == 2
    assert {threads for _, threads in workers} == {1}
    assert os.environ["OMP_NUM_THREADS"] == "8"


@pytest.mark.parametrize(("fault", "error"), [("raise", "the simulator exploded"), ("crash", "exit code 9")])
def test_a_failure_is_listed_and_tried_again_without_stopping_the_rest(fault, error, sweep, tmp_path):
    results = sweep(env={"fault": fault})
    assert results["status"].tolist() == ["finished", "failed", "finished"]
    assert error in results["error"][1]
    (tmp_path / results["folder"][1] / "mended").touch()
    assert set(sweep(env={"fault": fault})["status"]) == {"finished"}
    assert [len(attempts(tmp_path, seed)) for seed in range(3)] == [1, 2, 1]


def test_other_settings_or_a_second_sweep_are_refused(sweep, tmp_path):
    sweep("1", steps=10)
    with pytest.raises(InputError, match="steps is 10 there, 20 here"):
        sweep("2", steps=20)
    with pytest.raises(InputError, match="steps is 10 there, 20 here"):
        sweep("1,", steps=20)  # a report would average it with seed 0
    with FileLock(tmp_path / ".sweep.lock"), pytest.raises(InputError, match="another sweep"):
        sweep("2", steps=10)
    assert not attempts(tmp_path, 1)


def test_the_command_reports_and_then_fails(sweep, tmp_path):
    command = start_command(tmp_path, "raise")
    printed, complaint = command.communicate(timeout=120)
    assert command.returncode == 1
    assert "2 of 3" in printed
    assert "1 of 3 runs failed" in complaint
    assert "Traceback" in (tmp_path / "logs/CartPole-v1_grader_seed1.log").read_text()


def test_a_stopped_worker_saves_with_no_signal_from_outside(sweep, tmp_path):
    worker = Worker(tmp_path, 1)
    settings, train = {"seed": 1, "env.fault": "hang"}, import_module("quick_training").train
    worker.pipe.send(Job("CartPole-v1", settings, tmp_path / "run", train))
    while not (tmp_path / "run/training").exists() and worker.process.is_alive():
        time.sleep(0.02)
    worker.stop()
    worker.join()
    assert (tmp_path / "run/saved").exists()


@pytest.mark.posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_stopping_leaves_no_worker_and_loses_nothing(name, sweep, tmp_path):
    command, stop = start_command(tmp_path, "hang"), signal.Signals[name]
    while not any(tmp_path.glob("*/training")) and command.poll() is None:
        time.sleep(0.02)
    (os.killpg if stop == signal.SIGINT else os.kill)(command.pid, stop)
    # multiprocessing's helper holds these pipes open for as long as any worker lives.
    _, complaint = command.communicate(timeout=120)
    if name != "SIGKILL":
        assert any(tmp_path.glob("*/saved"))
        assert (command.returncode, complaint) == (
            130,
            "grader: stopped; the same command continues the sweep\n",
        )
    assert pd.read_csv(tmp_path / "results.csv")["status"].tolist() == [
        "finished",
        "unfinished",
        "unfinished",
    ]


@pytest.mark.posix
def test_submitit_runs_the_same_jobs(sweep):
    pytest.importorskip("submitit")
    launch = partial(run_on_slurm, options={"partition": "cpu"}, cluster="local", poll_seconds=0.1)
    results = sweep("2", launch, env={"fault": "raise"})
    assert results["status"].tolist() == ["finished", "failed"]
    assert "exploded" in results["error"][1]


@pytest.mark.posix
def test_slurm_gets_one_array_with_the_options(sweep, tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", str(programs := tmp_path / "bin"))
    words = ["partition=cpu", "time=00:06:30", "mem_gb=0.5", "account=007", "setup=module load python"]
    launch = partial(run_on_slurm, options=parse_options(words), workers=2)
    with pytest.raises(InputError, match="cannot submit to SLURM"):
        sweep(launch=launch)
    programs.mkdir()
    for name in ("srun", "sbatch"):
        (programs / name).write_text(
            f'#!/bin/sh\n/bin/cp "$1" "{tmp_path}/script"; echo queue full >&2; exit 1'
        )
        (programs / name).chmod(0o755)
    with pytest.raises(InputError, match="queue full"):
        sweep(launch=launch)
    script = (tmp_path / "script").read_text()
    for line in ("--array=0-2%2", "--partition=cpu", "--time=7", "--cpus-per-task=1", "OMP_NUM_THREADS=1"):
        assert line in script
    assert {"#SBATCH --mem=512MB", "#SBATCH --account=007", "module load python"} <= set(script.splitlines())


def test_a_return_is_printed_with_its_digits_beside_the_success(tmp_path, capsys):
    def launch(jobs, *_):
        for job in jobs:
            job.folder.mkdir()
            (job.folder / "summary.json").write_text(
                '{"success": 0.998, "return": 0.967, "train_seconds": 2}'
            )
            yield job, ""

    run_sweep(expand(make_grid(["CartPole-v1"], None, None, None), {})[0], tmp_path, launch)
    assert "success 0.998, return 0.967, trained in 2 s" in capsys.readouterr().out
    main(["report", str(tmp_path)])
    assert {"0.998", "0.967"} <= set(capsys.readouterr().out.split())


def test_a_real_sweep_trains_reports_and_is_then_finished(tmp_path, capsys):
    words = "sweep chemistry --method grader,random --seed 3 --workers 1 --env.nodes 3 --steps 60"
    main([*words.split(), "--out", str(tmp_path)])
    results = pd.read_csv(tmp_path / "results.csv", index_col="method")
    summary = json.loads((tmp_path / results["folder"]["grader"] / "summary.json").read_text())
    assert results.loc["grader", ["success", "shd"]].tolist() == [summary["success"], summary["graph"]["shd"]]
    assert results[["seed", "status"]].to_numpy().tolist() == [[3, "finished"]] * 2
    main([*words.split(), "--out", str(tmp_path)])
    assert "2 finished before, 0 to go" in capsys.readouterr().out
