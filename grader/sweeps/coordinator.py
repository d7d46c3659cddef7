"""Leading a sweep: what is left to run, and keeping `results.csv` current."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from grader.config import refuse_other_run
from grader.core.errors import InputError
from grader.reports.measures import measured, number, return_repeats_success
from grader.reports.results import CELL, Row, read_results, result_row, write_results
from grader.sweeps.grid import Run
from grader.sweeps.job import Job

# Takes the jobs, the folder for their logs and the threads for each; yields each with its error.
Launcher = Callable[[Sequence[Job], Path, int], Generator[tuple[Job, str], None, None]]


def run_sweep(
    runs: Sequence[Run], out: Path, launch: Launcher, train: Callable[..., Any] | None = None
) -> list[Row]:
    """Train the unfinished runs. Earlier sweeps into `out` keep their rows in `results.csv`.

    Args:
        runs: All the runs of the sweep, as `expand` gives them.
        out: The sweep's folder.
        launch: Carries out the jobs, here or on a cluster.
        train: Stands in for `grader.train`.

    Returns:
        The row of `results.csv` for each of `runs`.
    """
    waiting = unfinished(runs, out)
    (out / "logs").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".sweep.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another sweep is running in {out}") from None
    with lock:
        rows = {
            run["folder"]: result_row(out, run) for run in (*_earlier(out), *(run.labels for run in runs))
        }
        write_results(out, rows.values())
        print(
            f"{len(runs)} runs: {len(runs) - len(waiting)} finished before, {len(waiting)} to go.", flush=True
        )
        if waiting:
            jobs = [Job(run.source, run.overrides, out.absolute() / run.name, train) for run in waiting]
            with closing(launch(jobs, out / "logs", max(run.config.threads for run in waiting))) as ended:
                for count, (job, error) in enumerate(ended, 1):
                    name = job.folder.name
                    rows[name] = result_row(out, rows[name] | {"error": error or "it wrote no summary.json"})
                    write_results(out, rows.values())
                    print(f"[{count}/{len(jobs)}] {name}: {_outcome(rows[name])}", flush=True)
    return [rows[run.name] for run in runs]


def unfinished(runs: Sequence[Run], out: Path) -> list[Run]:
    """Find what is left to run, and refuse a folder whose runs have other settings.

    Args:
        runs: All the runs of the sweep.
        out: The sweep's folder.

    Returns:
        The unfinished runs: seed by seed, so a partial sweep has whole tables, and long runs first, so the
        workers end together.
    """
    if (out / "config.yaml").exists():
        raise InputError(f"{out} holds a single run; choose another --out")
    for run in runs:
        refuse_other_run(out / run.name, run.config)
    cells = {tuple(run.labels[key] for key in CELL): run.config for run in runs}
    for row in _earlier(out):  # a report would average these with the new seeds
        if config := cells.get(tuple(row[key] for key in CELL)):
            refuse_other_run(out / row["folder"], config.model_copy(update={"seed": row["seed"]}))
    waiting = [run for run in runs if not (out / run.name / "summary.json").exists()]
    return sorted(waiting, key=lambda run: (run.config.seed, -run.config.steps))


def _earlier(out: Path) -> list[Row]:
    return read_results(out / "results.csv") if (out / "results.csv").exists() else []


def _outcome(row: Row) -> str:
    if row["error"]:
        return f"FAILED: {row['error']}"
    keys = ["success"] if return_repeats_success(row) else ["success", "return"]
    scores = [f"{key} {measured(key, row[key])}" for key in keys if row[key] is not None]
    return ", ".join([*scores, f"trained in {number(row['train_seconds'])} s"])
