"""The report of several runs: tables in four formats, and a page with curves."""

from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from grader.core.files import write_atomically, write_table
from grader.reports import formats
from grader.reports.folder import Curve, read_curves, read_summary
from grader.reports.measures import return_repeats_success
from grader.reports.page import COLOURS, embed_figure, new_chart, render, scale_chart
from grader.reports.results import gather
from grader.reports.run import write_run_report
from grader.reports.sections import Section, held_out_section, sections
from grader.reports.statistics import bootstrap, summarise

FILES = {"csv": "report.csv", "markdown": "report.md", "latex": "report.tex"}
CURVES = {
    "success": "Success, test phase",
    "success_train": "Success, training phase",
    "return": "Return, test phase",
    "shd": "Wrong edges",
    "prediction_error": "Prediction error",
}


def write_report(path: Path, out: Path) -> dict[str, str]:
    """Write a report's page, and its tables in every format.

    Args:
        path: A run, a sweep, a folder of runs or a results table.
        out: The folder to write to.

    Returns:
        The text in each format: terminal, markdown, latex and csv.
    """
    runs = gather(path)
    cells = summarise(runs)
    tables, is_run = sections(runs, cells), (path / "summary.json").exists()
    if is_run and (held_out := read_summary(path).get("held_out")):
        tables.append(held_out_section(held_out))
    texts = {
        "terminal": "\n".join(f"{s.title}\n{s.note}\n\n{formats.to_terminal(s.rows)}\n" for s in tables),
        "markdown": "\n".join(
            f"### {s.title}\n\n{s.note}\n\n{formats.to_markdown(s.rows)}\n" for s in tables
        ),
        "latex": "\n".join(f"% {s.title}. {s.note}\n{formats.to_latex(s.rows)}\n" for s in tables),
        "csv": formats.to_csv(cells),
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, file in FILES.items():
        write_table(out / file, texts[name])
    if is_run:
        write_run_report(path, out=out)
    else:
        write_atomically(out / "report.html", _page(path.parent if path.is_file() else path, runs, tables))
    return texts


def _page(root: Path, runs: pd.DataFrame, tables: list[Section]) -> str:
    finished = runs[runs["status"] == "finished"]
    colours = {method: COLOURS[at % len(COLOURS)] for at, method in enumerate(finished["method"].unique())}
    panels = []
    for (env, split), part in finished.groupby(["env", "split"], sort=False):
        seeds = {
            method: [read_curves(root / folder) for folder in folders]
            for method, folders in part.groupby("method", sort=False)["folder"]
        }
        measured = {key for curves in seeds.values() for curve in curves for key in curve}
        repeated = set() if split else {"success_train"}
        repeated |= {"return"} if all(map(return_repeats_success, part.to_dict("records"))) else set()
        keys = [key for key in CURVES if key in measured - repeated]
        if "discovery_seconds" in measured:  # an exploration is judged by its model first
            keys.sort(key=lambda key: key not in ("prediction_error", "shd"))
        if charts := {CURVES[key]: _chart(key, seeds, colours) for key in keys[:3]}:
            panels.append(
                {"title": f"{env}, {split}" if split else env, "methods": [*seeds], "charts": charts}
            )
    counts = runs["status"].value_counts().to_dict()
    return render(
        "sweep.html",
        title=f"Sweep {root.resolve().name}",
        counts=counts,
        tables=tables,
        panels=panels,
        colours=colours,
    )


def _chart(key: str, seeds: dict[str, list[dict[str, Curve]]], colours: dict[str, str]) -> str:
    figure, axes = new_chart(CURVES[key], "environment steps")
    for at, (method, runs) in enumerate(seeds.items()):
        if curves := [run[key] for run in runs if key in run]:
            steps, (mean, low, high) = mean_curve(curves)
            marker = "o" if len(steps) <= 10 else ""
            axes.plot(steps, mean, color=colours[method], lw=1.5, marker=marker, ms=3, zorder=99 - at)
            axes.fill_between(steps, low, high, color=colours[method], alpha=0.15, lw=0)
    scale_chart(axes, key, chain(*seeds.values()))
    return embed_figure(figure)


def mean_curve(curves: list[Curve], most: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """Average the curves of several seeds.

    Args:
        curves: The steps and values of each.
        most: The most points to return.

    Returns:
        The steps that every curve spans, and `bootstrap` of the curves there.
    """
    steps = np.unique(np.concatenate([x for x, _ in curves]))
    steps = steps[(steps >= max(x[0] for x, _ in curves)) & (steps <= min(x[-1] for x, _ in curves))]
    if len(steps) > most:
        steps = np.linspace(steps[0], steps[-1], most)
    return steps, bootstrap(np.array([np.interp(steps, *curve) for curve in curves]))
