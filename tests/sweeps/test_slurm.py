"""submitit's options and its requeueing, against stand-ins for SLURM."""

import json
import os
import signal
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace
from typing import get_type_hints

import pytest
from pytorch_lightning.callbacks import LambdaCallback

import grader
from grader import InputError
from grader.sweeps.job import MOST_STALLS, Job
from grader.sweeps.slurm import run_on_slurm
from grader.sweeps.slurm_options import SlurmOptions, parse_options

submitit = pytest.importorskip("submitit")


@pytest.mark.parametrize(
    ("time", "minutes"),
    [("90", 90), ("10:30", 11), ("02:00:00", 120), ("1-2", 1560), ("1-2:30", 1590), ("2-00:00:01", 2881)],
)
def test_every_form_of_time_becomes_minutes(time, minutes):
    assert parse_options([f"time={time}"]) == {"timeout_min": minutes}


def test_options_have_submitits_types():
    words = "mem_gb=1.5 use-srun=false exclusive=false slurm_qos=1 srun_args=[-v,--mpi=none] cpus_per_task=2"
    assert parse_options([*words.split(), "additional_parameters={begin: 16:00}"]) == {
        "mem_gb": 1.5,
        "use_srun": False,
        "qos": "1",
        "srun_args": ["-v", "--mpi=none"],
        "cpus_per_task": 2,
        "additional_parameters": {"begin": "16:00"},
    }
    hints = (
        get_type_hints(submitit.slurm.slurm._make_sbatch_string) | submitit.AutoExecutor._typed_parameters()
    )
    typed = {name for name, hint in hints.items() if hint not in (str, str | None)}
    assert typed - set(SlurmOptions.model_fields) == {"folder", "time", "map_count"}


@pytest.mark.parametrize(
    "word", ["time=soon", "time=0", "mem_gb=much", "nodes=2", "partition", "setup=[a,{]"]
)
def test_a_bad_option_is_named(word):
    with pytest.raises(InputError, match=word[:4]):
        parse_options([word])


@pytest.mark.posix
def test_a_job_is_queued_again_after_each_preemption_and_timeout_until_it_is_done(tmp_path, monkeypatch):
    """submitit's own entry point and signal handlers run the job here, as they would on a node."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("sbatch", "srun", "scontrol", "scancel", "sacct"):
        (programs / name).write_text(f'#!/bin/sh\necho {name} $1 >> "{tmp_path}/calls"; echo batch job 7')
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    for name, value in {"SUBMITIT_EXECUTOR": "slurm", "SUBMITIT_FOLDER": "", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)

    def train(*arguments, **settings):
        rounds = []

        def interrupt(*_):
            rounds.append(signal.raise_signal(signal.SIGTERM))
            if len(rounds) == 2:
                signal.raise_signal(signal.SIGUSR2)

        grader.train(*arguments, callbacks=[LambdaCallback(on_train_batch_start=interrupt)], **settings)

    def node(seconds):
        """Stands in for the leader's pause."""
        handlers = {n: signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGCONT, signal.SIGUSR2)}
        try:
            with suppress(SystemExit):
                import_module("submitit.core.submission").process_job(tmp_path / "slurm")
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    monkeypatch.setattr("grader.sweeps.slurm.time", SimpleNamespace(sleep=node))
    settings = {"steps": 60, "loop": {"rounds": 6, "updates": 6}, "evaluation.episodes": 0}
    job = Job("toys:toys/Corridor-v0", settings, tmp_path / "run", train)
    # With so short a limit, submitit counts every interruption as a timeout.
    assert list(run_on_slurm([job], tmp_path, 1, options=parse_options(["time=00:05:00"]))) == [(job, "")]
    assert (tmp_path / "calls").read_text().count("scontrol requeue") >= 5
    assert json.loads((tmp_path / "run/summary.json").read_text())["env_steps"] == 60


def test_a_job_that_died_unwarned_is_submitted_again_while_it_gets_further(tmp_path, monkeypatch):
    class Queued:
        state, paths = "TIMEOUT", SimpleNamespace(result_pickle=tmp_path / "absent")

        def __init__(self, job):
            submitted.append(job)
            (tmp_path / "metrics.csv").write_text("round\n" + "1\n" * min(len(submitted), 20))

        def cancel(self, check):
            pass

    submitted = []
    executor = SimpleNamespace(
        update_parameters=dict, submit=Queued, submit_array=lambda jobs: map(Queued, jobs)
    )
    monkeypatch.setattr(submitit, "AutoExecutor", lambda *_, **__: executor)
    ((_, error),) = run_on_slurm([Job("e", {}, tmp_path)], tmp_path, 1, options={}, poll_seconds=0)
    assert "got no further" in error
    assert len(submitted) == 20 + MOST_STALLS
