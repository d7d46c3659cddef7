"""Jobs as one SLURM job array."""

import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from grader.core.errors import InputError, import_extra
from grader.sweeps.job import THREAD_VARIABLES, Job

DEFAULT_MINUTES = 120
TIMEOUTS = 1_000_000  # submitit's own limit is 3. `Job.again` gives up on a run that gets no further.
CUT_SHORT = ("TIMEOUT", "PREEMPTED", "NODE_FAIL")  # so a job ends that had no chance to queue itself again


def run_on_slurm(
    jobs: Sequence[Job],
    logs: Path,
    threads: int,
    *,
    options: Mapping[str, Any],
    workers: int | None = None,
    cluster: str = "slurm",
    poll_seconds: float = 5,
) -> Generator[tuple[Job, str], None, None]:
    """Submit the jobs and wait for them. Closing the generator cancels those that are left.

    Args:
        jobs: What to run.
        logs: The folder for their output.
        threads: The cores for each job.
        options: submitit's options, as `parse_options` gives them.
        workers: How many jobs may run at once.
        cluster: The name of submitit's executor.
        poll_seconds: The pause between looks at the jobs.

    Returns:
        A generator of each job as it ends, with its error, which is "" if it had none.
    """
    submitit, own = import_extra("submitit", "slurm"), dict(options)
    building = {f"{cluster}_max_num_timeout": own.pop("max_num_timeout", TIMEOUTS)}
    building |= {"slurm_python": own.pop("python")} if "python" in own else {}
    own["setup"] = [*(f"export {name}={threads}" for name in THREAD_VARIABLES), *own.get("setup", ())]
    parameters = {"name": "grader", "timeout_min": DEFAULT_MINUTES, "cpus_per_task": threads}
    parameters |= {"slurm_array_parallelism": workers} if workers else {}
    parameters |= {f"slurm_{key}": value for key, value in own.items()}
    try:
        executor = submitit.AutoExecutor(logs / "slurm", cluster=cluster, **building)
        executor.update_parameters(**parameters)
        waiting = dict(zip(executor.submit_array(jobs), jobs, strict=True))
    except (RuntimeError, ValueError, NameError, TypeError) as error:
        raise InputError(f"cannot submit to SLURM: {error}") from error
    try:
        while waiting:
            time.sleep(poll_seconds)
            for queued, job in list(waiting.items()):
                if queued.state in CUT_SHORT and not queued.paths.result_pickle.exists():
                    queued.cancel(check=False)  # in case SLURM queues it again too
                    del waiting[queued]
                    try:
                        again = job.again()
                        waiting[executor.submit(again)] = again
                    except (InputError, RuntimeError) as error:
                        yield job, " ".join(str(error).split())
                elif queued.done():
                    failed = f"job {queued.job_id} ended as {queued.state}; see {queued.paths.stderr}"
                    yield waiting.pop(queued), failed if queued.exception() else queued.result()
    finally:
        for queued in waiting:
            queued.cancel(check=False)
