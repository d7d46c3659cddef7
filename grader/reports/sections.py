"""The tables of a report, as text cells that every format shares."""

from collections.abc import Mapping
from math import isnan
from typing import Any, NamedTuple

import pandas as pd

from grader.reports.formats import Rows
from grader.reports.measures import measured, number, return_repeats_success
from grader.reports.results import CELL
from grader.reports.statistics import RIVALS, against_rivals

INTERVALS = "Means over seeds; brackets hold 95% bootstrap intervals."
GAP = "The gap is the training phase minus the test phase."
MODEL = {
    "shd": "wrong edges",
    "f1": "graph F1",
    "prediction_error": "prediction error",
    "noise_floor": "noise floor",
    "train_seconds": "training seconds",
    "discovery_seconds": "in discovery",
}


class Section(NamedTuple):
    title: str
    note: str
    rows: Rows


def sections(runs: pd.DataFrame, cells: pd.DataFrame) -> list[Section]:
    """Make the tables of a report.

    Args:
        runs: As `gather` gives them.
        cells: Their means, as `summarise` gives them.

    Returns:
        The tables that have rows.
    """
    says_more = [not return_repeats_success(cell) for cell in cells.to_dict("records")]
    found = [
        _scores("success", cells),
        _scores("return", cells[says_more]),
        Section("Graph, model and time", INTERVALS, _means(cells, MODEL)),
        _target(cells),
        _missing(runs),
    ]
    return [section for section in found if len(section.rows) > 1]


def held_out_section(held_out: Mapping[str, Mapping[str, Any]]) -> Section:
    """Make the table of a fitted model's errors.

    Args:
        held_out: For each factor, its metric, error and baseline.

    Returns:
        The table.
    """
    rows = [
        [name, row["metric"], number(row["error"]), number(row["baseline"])] for name, row in held_out.items()
    ]
    return Section(
        "Error on held-out episodes", "", [["factor", "metric", "model", "predicting no change"], *rows]
    )


def _scores(measure: str, cells: pd.DataFrame) -> Section:
    """Without a split there is only one phase."""
    phases = [f"{measure}_{part}{end}" for part in ("train", "gap") for end in ("", "_low", "_high")]
    cells = cells.assign(**{name: cells[name].where(cells["split"].astype(bool)) for name in phases})
    if cells[phases[0]].isna().all():
        return Section(measure.title(), INTERVALS, _means(cells, {measure: measure}))
    headings = {measure: "test phase", f"{measure}_train": "training phase", f"{measure}_gap": "gap"}
    return Section(measure.title(), f"{INTERVALS} {GAP}", _means(cells, headings))


def _means(cells: pd.DataFrame, headings: dict[str, str]) -> Rows:
    names = [name for name in headings if cells[name].notna().any()]
    rows = [[*CELL, "seeds", *(headings[name] for name in names)]]
    for cell in cells.dropna(subset=names, how="all").to_dict("records") if names else ():
        seeds = f"{cell['seeds']} of {cell['planned_seeds']}".removesuffix(f" of {cell['seeds']}")
        rows.append([*(cell[key] or "-" for key in CELL), seeds, *(_estimate(cell, name) for name in names)])
    return rows


def _estimate(cell: Mapping[str, Any], name: str) -> str:
    mean, low, high = (measured(name, cell[name + end]) for end in ("", "_low", "_high"))
    if isnan(cell[name]):
        return "-"
    text, count = mean if isnan(cell[f"{name}_low"]) else f"{mean} [{low}, {high}]", cell[f"{name}_seeds"]
    return text if count == cell["seeds"] else f"{text} ({count} of {cell['seeds']} seeds)"


def _target(cells: pd.DataFrame) -> Section:
    verdicts = against_rivals(cells)
    rows = [["env", "split", "grader fails", "best rival", "rival fails", "at most half"]]
    for env, split, ours, rival, theirs, met in verdicts:
        verdict = "NO" if not met else "yes" if theirs else "yes (neither fails)"
        rows.append([env, split, f"{ours:z.1%}", rival, f"{theirs:z.1%}", verdict])
    note = (
        f"In {sum(met for *_, met in verdicts)} of {len(verdicts)} cells, grader fails at most half as often "
        f"as the best non-causal rival that was run (of {', '.join(RIVALS)})."
    )
    return Section("Against non-causal rivals", note, rows)


def _missing(runs: pd.DataFrame) -> Section:
    rows = [[*CELL, "seeds", "status", "error"]]
    for key, part in runs[runs["status"] != "finished"].groupby([*CELL, "status", "error"], sort=False):
        rows.append([*(label or "-" for label in key[:3]), ", ".join(map(str, part["seed"])), *key[3:]])
    return Section("Failed and unfinished runs", "These are in none of the means.", rows)
