from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from grader.cli.imports import lasting
from grader.cli.log_options import add_log_arguments, edges_from_arguments, log_from_arguments
from grader.cli.train import conclude
from grader.config import resolve


def add_arguments(parser: ArgumentParser) -> None:
    add_log_arguments(parser)
    parser.add_argument("--out", type=Path, help="the run folder (default: under runs/, named after the log)")
    parser.set_defaults(settings={})


def run(arguments: Namespace) -> None:
    resolve(None, arguments.settings)  # a mistake is reported before the log is read
    (require, forbid), log = edges_from_arguments(arguments), log_from_arguments(arguments)
    out = arguments.out or Path("runs") / f"{Path(arguments.source).stem}-fit"
    if log.dropped:
        print(f"Dropped {log.dropped:,} steps with an empty or infinite value.")

    with lasting():
        from grader.training.fit import fit

    conclude(partial(fit, log, require=require, forbid=forbid, **arguments.settings), out)
