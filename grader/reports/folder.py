"""Reading a run folder's results."""

import csv
import json
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from grader.errors import InputError

Curve = tuple[np.ndarray, np.ndarray]


def read_summary(folder: Path) -> dict[str, Any]:
    """`summary.json` with the graph's scores at the top level and no nulls; empty for an unfinished run."""
    path = folder / "summary.json"
    if not path.exists():
        return {}
    try:
        summary = json.loads(path.read_bytes())
        summary |= summary.pop("graph", None) or {}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return {
        key: value
        for key, value in summary.items()
        if value is not None and (not isinstance(value, float) or isfinite(value))
    }


def read_curves(folder: Path) -> dict[str, Curve]:
    """Each measured column of `metrics.csv` against environment steps, or rounds where none were taken."""
    path = folder / "metrics.csv"
    if not path.exists():
        return {}
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    try:
        columns = (
            {key: np.array([row[key] or "nan" for row in rows], float) for key in rows[0]} if rows else {}
        )
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    steps = columns.get("env_steps", np.zeros(len(rows)))
    x = steps if (steps > 0).any() else np.arange(1, len(rows) + 1)
    measured = {key: np.isfinite(values) & np.isfinite(x) for key, values in columns.items()}
    return {key: (x[rows], columns[key][rows]) for key, rows in measured.items() if rows.any()}
