"""`results.csv`: a row for each run of a sweep."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from grader.config import Config, resolve
from grader.errors import InputError
from grader.files import write_atomically
from grader.reports.folder import read_summary
from grader.reports.formats import from_csv, to_csv

Row = dict[str, Any]
CELL = ["env", "split", "method"]  # the runs of one cell differ only in their seeds
OF_EXPLORING = ["noise_floor", "discovery_seconds"]  # a table may lack these
MEASURES = [
    "success",
    "success_train",
    "success_policy",
    "return",
    "return_train",
    "shd",
    "f1",
    "prediction_error",
    "env_steps",
    "train_seconds",
    "decision_ms",
    *OF_EXPLORING,
]
COLUMNS = [*CELL, "seed", "status", *MEASURES, "folder", "error"]


def result_row(root: Path, run: Mapping[str, Any]) -> Row:
    """A run's labels, with what its folder under `root` says now."""
    row = {key: run[key] for key in (*CELL, "seed", "folder")}
    try:
        summary, error = read_summary(root / run["folder"]), run.get("error", "")
    except InputError as damage:
        summary, error = {}, str(damage)
    if summary:
        return row | {key: summary.get(key) for key in MEASURES} | {"status": "finished", "error": ""}
    return row | {"status": "failed" if error else "unfinished", "error": error}


def to_frame(rows: Iterable[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(MEASURES, float))


def write_results(root: Path, rows: Iterable[Row]) -> None:
    write_atomically(root / "results.csv", to_csv(to_frame(rows)))


def read_results(path: Path) -> list[Row]:
    try:
        table = from_csv(path)
        table = table.assign(**{name: "" for name in OF_EXPLORING if name not in table})
        if missing := [name for name in COLUMNS if name not in table]:
            raise ValueError(f"no column {missing[0]!r} lies between the commas of its first row")
        if strange := set(table["status"]) - {"finished", "failed", "unfinished"}:
            raise ValueError(f"a row has the status {min(strange)!r}")
        numbers = {key: pd.to_numeric(table[key]) for key in MEASURES}
        numbers["seed"] = pd.to_numeric(table["seed"]).astype(int)
    except ValueError as error:
        raise InputError(f"{path} is not a results table as `grader sweep` writes it: {error}") from error
    return table.assign(**numbers).to_dict("records")


def gather(path: Path) -> pd.DataFrame:
    """The runs of a results table, of a sweep, of one run's folder, or of any folder of runs."""
    if path.is_file():
        rows = read_results(path)
    elif (path / "results.csv").exists():
        rows = [result_row(path, run) for run in read_results(path / "results.csv")]
    else:
        rows = _loose_rows(path)
    if not rows:
        raise InputError(f"{path} holds no finished run" if path.exists() else f"{path} does not exist")
    runs = to_frame(rows)
    for _, same in runs.groupby([*CELL, "seed"]):
        if len(same) > 1:
            first, second = same["folder"].iloc[:2]
            raise InputError(
                f"{first} and {second} share env, split, method and seed; report them one by one"
            )
    return runs


def _loose_rows(root: Path) -> list[Row]:
    """Runs whose settings differ are not seeds of one cell, so the difference goes into their labels."""
    cells: dict[tuple[str, ...], list[Row]] = {}
    for folder in sorted(summary.parent for summary in root.rglob("summary.json")):
        labels = {"env": folder.resolve().name, "split": "", "method": "", "seed": 0} | read_summary(folder)
        row = result_row(root, labels | {"folder": folder.relative_to(root).as_posix()})
        cells.setdefault(tuple(row[key] for key in CELL), []).append(row)
    for rows in (rows for rows in cells.values() if len(rows) > 1):
        paths = [root / row["folder"] / "config.yaml" for row in rows]
        # Without its task, a config can be read where the environment is not installed.
        configs = [resolve(path, {"task": None}) if path.exists() else Config() for path in paths]
        changes = [configs[0].differences(config) for config in configs]
        first = {key: old for change in changes for key, (old, _) in change.items() if key != "seed"}
        for row, change in zip(rows, changes, strict=True):
            row["env"] += "".join(
                f" {key}={change[key][1] if key in change else old}" for key, old in first.items()
            )
    return [row for rows in cells.values() for row in rows]
