"""`grader report`: the tables and the page of a run or a sweep."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from grader.cli.imports import lasting


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `grader report` to `parser`."""
    parser.add_argument("path", type=Path, help="a run, a sweep, a folder of runs, or a sweep's results.csv")
    parser.add_argument(
        "--format",
        choices=("terminal", "csv", "markdown", "latex"),
        default="terminal",
        help="what to print; the files are written in every format",
    )
    parser.add_argument(
        "--out", type=Path, help="the folder for the report's files (default: beside the results)"
    )


def run(arguments: Namespace) -> None:
    """Report on the run or the sweep that the parsed `arguments` name."""
    show_report(arguments.path, arguments.out, arguments.format)


def show_report(path: Path, out: Path | None = None, form: str = "terminal") -> None:
    """Write the report on `path` into `out`, or beside the results, and print its tables in this `form`."""
    with lasting():
        from grader.reports.sweep import FILES, write_report

    out = out or (path.parent if path.is_file() else path)
    print(write_report(path, out)[form], end="\n" if form == "terminal" else "", flush=True)
    print(f"Wrote report.html, {', '.join(FILES.values())} in {out}", file=sys.stderr)
