"""What the HTML pages share: the templates, embedded pictures and the look of a chart."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from io import BytesIO
from statistics import fmean
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from grader.reports.folder import Curve
from grader.reports.measures import number
from grader.reports.pictures import AS_TEXT, FAINT, INK

COLOURS = ("#2563a8", "#e69f00", "#009e73", "#c81e3c", "#8e6bbf", "#56b4e9", "#8c564b", "#d98cc0", "#6b7280")


def render(template: str, **values: Any) -> str:
    """Fill in a page.

    Args:
        template: The name of a template in this package.
        **values: Its variables, which are escaped.

    Returns:
        The HTML.
    """
    templates = Environment(
        loader=PackageLoader("grader.reports", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = number
    return templates.get_template(template).render(values)


def embed(content: bytes, media_type: str) -> str:
    """Put a file inside a page.

    Args:
        content: The file's bytes.
        media_type: Its type, such as `image/gif`.

    Returns:
        A data URL.
    """
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def embed_figure(figure: Figure) -> str:
    """Put a figure inside a page.

    Args:
        figure: What to draw.

    Returns:
        A data URL of an SVG, which is the same each time.
    """
    buffer = BytesIO()
    # Without a salt and with a date, the same figure would give other bytes each time.
    with matplotlib.rc_context({"svg.hashsalt": "grader", "svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return embed(buffer.getvalue(), "image/svg+xml")


def scale_chart(axes: Axes, key: str, runs: Iterable[Mapping[str, Curve]]) -> None:
    """Fit the vertical axis to the measure that is drawn.

    Args:
        axes: The chart, with its curves drawn.
        key: The measure's name.
        runs: The curves of each run, from which a noise floor is taken.
    """
    if key.startswith("success"):
        axes.set_ylim(-0.04, 1.04)
    if key == "shd":
        axes.set_ylim(bottom=-0.04 * max(1, axes.dataLim.y1), top=1.08 * max(1, axes.dataLim.y1))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    if key == "prediction_error":
        floors = [run["noise_floor"][1][-1] for run in runs if "noise_floor" in run]
        _show_errors(axes, fmean(floors) if floors else None)


def _show_errors(axes: Axes, floor: float | None) -> None:
    """Errors fall by orders of magnitude, and towards the noise floor if there is one."""
    if floor is not None:
        axes.axhline(floor, color=FAINT, lw=1, ls=(0, (4, 3)))
        across = axes.get_yaxis_transform()
        axes.annotate("noise floor", (0.01, floor), (0, 3), across, "offset points", size=8, color=FAINT)
    lowest = axes.dataLim.y0
    if 0 < 5 * lowest < axes.dataLim.y1:
        axes.set_yscale("log")
        decades = axes.dataLim.y1 > 300 * lowest
        axes.yaxis.set_major_locator(LogLocator(subs=[1] if decades else [1, 2, 5]))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(NullLocator())


def new_chart(title: str, x_label: str) -> tuple[Figure, Axes]:
    """Start a chart in the reports' style.

    Args:
        title: The text above it.
        x_label: The text below it.

    Returns:
        The figure and its empty axes.
    """
    figure = Figure(figsize=(3.9, 2.7))
    axes = figure.add_axes((0.15, 0.17, 0.81, 0.71))
    figure.text(0.03, 0.93, title, size=10, weight="bold", color=INK, **AS_TEXT)
    figure.text(0.555, 0.025, x_label, size=8, color=FAINT, ha="center")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#c3ccd8")
    axes.tick_params(length=0, labelsize=8, labelcolor=FAINT, pad=5)
    axes.grid(axis="y", color="#e8ebf0")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure, axes
