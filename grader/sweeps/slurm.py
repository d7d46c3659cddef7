"""Tasks as one SLURM job array."""

from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from grader.errors import InputError, import_extra
from grader.sweeps.task import THREAD_VARIABLES, Task

DEFAULT_MINUTES = 120


def run_on_slurm(
    tasks: Sequence[Task],
    logs: Path,
    threads: int,
    *,
    options: Mapping[str, Any],
    workers: int | None = None,
    cluster: str = "slurm",
    poll_seconds: float = 5,
) -> Generator[tuple[Task, str], None, None]:
    """Yield each task with its error as it ends. `options` are submitit's; an early stop cancels jobs."""
    submitit = import_extra("submitit", "slurm")
    parameters = {
        "name": "grader",
        "timeout_min": DEFAULT_MINUTES,
        "cpus_per_task": threads,
        "slurm_setup": [f"export {name}={threads}" for name in THREAD_VARIABLES],
    } | ({"slurm_array_parallelism": workers} if workers else {})
    parameters |= {f"slurm_{key.removeprefix('slurm_')}": value for key, value in options.items()}
    try:
        executor = submitit.AutoExecutor(logs / "slurm", cluster=cluster)
        executor.update_parameters(**parameters)
        waiting = dict(zip(executor.submit_array(tasks), tasks, strict=True))
    except (RuntimeError, ValueError, NameError, TypeError) as error:
        raise InputError(f"cannot submit to SLURM: {error}") from error
    try:
        for job in submitit.helpers.as_completed(list(waiting), poll_frequency=poll_seconds):
            if job.exception():
                yield waiting.pop(job), f"job {job.job_id} ended as {job.state}; see {job.paths.stderr}"
            else:
                yield waiting.pop(job), job.result()
    finally:
        for job in waiting:
            job.cancel(check=False)
