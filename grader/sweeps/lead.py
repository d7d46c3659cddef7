"""Leading a sweep: what is left to run, and keeping `results.csv` current."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from grader.config import refuse_other_run
from grader.errors import InputError
from grader.reports.page import number
from grader.reports.results import Row, read_results, result_row, write_results
from grader.sweeps.grid import Run
from grader.sweeps.task import Task

# Takes the tasks, the folder for their logs and the threads for each; yields each with its error.
Launcher = Callable[[Sequence[Task], Path, int], Generator[tuple[Task, str], None, None]]


def run_sweep(
    runs: Sequence[Run], out: Path, launch: Launcher, train: Callable[..., Any] | None = None
) -> list[Row]:
    """Train the unfinished runs, and return the rows of `runs`. Earlier sweeps into `out` keep their rows."""
    waiting = unfinished(runs, out)
    (out / "logs").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".sweep.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another sweep is running in {out}") from None
    with lock:
        earlier = read_results(out / "results.csv") if (out / "results.csv").exists() else []
        rows = {run["folder"]: result_row(out, run) for run in (*earlier, *(run.labels for run in runs))}
        write_results(out, rows.values())
        print(
            f"{len(runs)} runs: {len(runs) - len(waiting)} finished before, {len(waiting)} to go.", flush=True
        )
        if waiting:
            tasks = [Task(run.source, run.overrides, out.absolute() / run.name, train) for run in waiting]
            with closing(launch(tasks, out / "logs", max(run.config.threads for run in waiting))) as ended:
                for count, (task, error) in enumerate(ended, 1):
                    name = task.folder.name
                    rows[name] = result_row(out, rows[name] | {"error": error or "it wrote no summary.json"})
                    write_results(out, rows.values())
                    print(f"[{count}/{len(tasks)}] {name}: {_outcome(rows[name])}", flush=True)
    return [rows[run.name] for run in runs]


def unfinished(runs: Sequence[Run], out: Path) -> list[Run]:
    """Seed by seed, so a partial sweep has whole tables; long runs first, so the workers end together."""
    if (out / "config.yaml").exists():
        raise InputError(f"{out} holds a single run; choose another --out")
    for run in runs:
        refuse_other_run(out / run.name, run.config)
    waiting = [run for run in runs if not (out / run.name / "summary.json").exists()]
    return sorted(waiting, key=lambda run: (run.config.seed, -run.config.steps))


def _outcome(row: Row) -> str:
    if row["error"]:
        return f"FAILED: {row['error']}"
    score = f"return {number(row['return'])}" if row["success"] is None else f"success {row['success']:.2f}"
    return f"{score}, trained in {number(row['train_seconds'])} s"
