"""`grader report`: the tables and the page of a run or a sweep."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from grader.cli.imports import lasting


def add_arguments(parser: ArgumentParser) -> None:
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
    show_report(arguments.path, arguments.out, arguments.format)


def show_report(path: Path, out: Path | None = None, form: str = "terminal") -> None:
    with lasting():
        from grader.reports.sweep import FILES, write_report

    out = out or (path.parent if path.is_file() else path)
    print(write_report(path, out)[form], end="\n" if form == "terminal" else "", flush=True)
    print(f"Wrote report.html, {', '.join(FILES.values())} in {out}", file=sys.stderr)
