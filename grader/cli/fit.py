"""`grader fit`: a graph and a world model from a log alone."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from grader.cli.imports import lasting
from grader.cli.log_options import (
    add_log_arguments,
    describe_dropped,
    edges_from_arguments,
    log_from_arguments,
    log_name,
)
from grader.cli.train import conclude
from grader.config import resolve


def add_arguments(parser: ArgumentParser) -> None:
    add_log_arguments(parser)
    parser.add_argument("--out", type=Path, help="the run folder (default: under runs/, named after the log)")
    parser.set_defaults(settings={})


def run(arguments: Namespace) -> None:
    resolve(None, arguments.settings)  # a mistake is reported before the log is read
    (require, forbid), log = edges_from_arguments(arguments), log_from_arguments(arguments)
    out = arguments.out or Path("runs") / f"{log_name(arguments)}-fit"
    for sentence in describe_dropped(log):
        print(sentence)

    with lasting():
        from grader.training.fit import fit

    conclude(partial(fit, log, require=require, forbid=forbid, **arguments.settings), out)
