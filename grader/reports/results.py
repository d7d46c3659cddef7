"""`results.csv`: a row for each run of a sweep."""

import csv
from collections.abc import Iterable, Mapping
from functools import partial
from math import inf, nan
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from grader.config import Config, parse_yaml, resolve
from grader.core.errors import InputError
from grader.core.files import latest, write_table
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
    """Make a run's row of `results.csv` from what its folder says now.

    Args:
        root: The sweep's folder.
        run: The run's env, split, method, seed and folder, and its error if it had one.

    Returns:
        Those labels, the status, the error and, once it has finished, the measures.
    """
    row = {key: run[key] for key in (*CELL, "seed", "folder")}
    try:
        summary, error = read_summary(root / run["folder"]), run.get("error", "")
    except InputError as damage:
        summary, error = {}, str(damage)
    if summary:
        return row | {key: summary.get(key) for key in MEASURES} | {"status": "finished", "error": ""}
    return row | {"status": "failed" if error else "unfinished", "error": error}


def to_frame(rows: Iterable[Row]) -> pd.DataFrame:
    """Gather rows into a table.

    Args:
        rows: As `result_row` gives them.

    Returns:
        A frame with the columns of `results.csv`, and NaN for what was not measured.
    """
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(MEASURES, float))


def write_results(root: Path, rows: Iterable[Row]) -> None:
    """Replace a sweep's `results.csv`.

    Args:
        root: The sweep's folder.
        rows: As `result_row` gives them.
    """
    write_table(root / "results.csv", to_csv(to_frame(rows)))


def read_results(path: Path) -> list[Row]:
    """Read a sweep's `results.csv`.

    Args:
        path: The file.

    Returns:
        A row for each run, with NaN for what was not measured.
    """
    try:
        table = from_csv(latest(path))
        table = table.assign(**{name: "" for name in OF_EXPLORING if name not in table})
        if missing := [name for name in COLUMNS if name not in table]:
            raise ValueError(f"its first row names no column {missing[0]!r}")
        if strange := set(table["status"]) - {"finished", "failed", "unfinished"}:
            raise ValueError(f"a row has the status {min(strange)!r}")
        numbers = {key: _numbers(table[key]) for key in (*MEASURES, "seed")}
        if not (numbers["seed"] % 1 == 0).all():
            raise ValueError("a seed is no whole number")
        numbers["seed"] = numbers["seed"].astype(int)
        labels = {key: table[key].map(partial(normalize, "NFC")) for key in CELL}
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a results table as `grader sweep` writes it: {error}") from error
    return table.assign(**numbers, **labels).to_dict("records")


def gather(path: Path) -> pd.DataFrame:
    """Find the runs to report on.

    Args:
        path: A results table, a sweep, one run's folder, or any folder of runs.

    Returns:
        A frame with the columns of `results.csv`, and a row for each run.
    """
    if path.is_file():
        rows = read_results(path)
    elif (path / "results.csv").exists():
        rows = [result_row(path, run) for run in read_results(path / "results.csv")]
    else:
        rows = _loose_rows(path)
    if not rows:
        raise InputError(f"{path} holds no finished run" if path.exists() else f"{path} does not exist")
    runs = to_frame(rows)
    for _, same in runs[runs["status"] == "finished"].groupby([*CELL, "seed"]):
        if len(same) > 1:
            first, second = same["folder"].iloc[:2]
            raise InputError(
                f"{first} and {second} share env, split, method and seed; report them one by one"
            )
    return runs


def _numbers(column: pd.Series) -> pd.Series:
    """As in a summary, what is not finite counts as not measured."""
    numbers = pd.to_numeric(column, errors="coerce")
    for row, text in column[numbers.isna() & ~column.str.lower().isin(["", "nan"])].items():
        raise ValueError(f"{column.name} is {text!r} in row {row + 2}; write a plain number, such as -1234.5")
    return numbers.replace([inf, -inf], nan)


def _labels_in_config(path: Path) -> Row:
    config = resolve(path, {"task": None})
    task = parse_yaml(path.read_bytes()).get("task")
    labels = {"env": task, "split": config.split, "method": config.method, "seed": config.seed}
    return {key: value for key, value in labels.items() if value is not None}


def _loose_rows(root: Path) -> list[Row]:
    """Runs whose settings differ are not seeds of one cell, so the difference goes into their labels."""
    cells: dict[tuple[str, ...], list[Row]] = {}
    finished = {summary.parent for summary in root.rglob("summary.json")}
    # Without the runs that died, the means would be those of the survivors, and nothing would say so.
    begun = {file.parent for file in root.rglob("last.ckpt") if file.with_name("config.yaml").exists()}
    for folder in sorted(finished | begun) if finished else ():
        labels = {"env": folder.resolve().name, "split": "", "method": "", "seed": 0}
        labels |= read_summary(folder) if folder in finished else _labels_in_config(folder / "config.yaml")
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
