"""`grader sweep`: train over environments, splits, methods and seeds, then report."""

import signal
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from grader.cli.report import show_report
from grader.core.errors import InputError

if TYPE_CHECKING:
    from grader.sweeps.coordinator import Launcher


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `grader sweep` to `parser`."""
    parser.epilog = "Any setting of `grader train`, such as --steps 2000, applies to every run."
    parser.add_argument(
        "envs", nargs="+", metavar="ENV", help="presets, YAML files or Gymnasium ids; or a grid file"
    )
    parser.add_argument(
        "--splits", "--split", help="as in iid,spurious; one that an environment lacks is skipped"
    )
    parser.add_argument("--methods", "--method", help="as in grader,dense")
    parser.add_argument(
        "--seeds", help="a count (5 means 0 to 4), a list (0,3,7) or a range (10-14); default: 1"
    )
    parser.add_argument("--seed", dest="seeds", type="{},".format, metavar="SEED", help="one seed alone")
    parser.add_argument("--out", type=Path, help="the sweep's folder (default: sweeps/ENV)")
    parser.add_argument("--workers", type=int, help="runs at once (default: one for each usable core)")
    parser.add_argument(
        "--slurm",
        nargs="*",
        metavar="KEY=VALUE",
        help="submit to SLURM, with submitit's options, as in --slurm partition=cpu timeout_min=60",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="check the settings and list the runs, and stop"
    )
    parser.set_defaults(settings={})


def run(arguments: Namespace) -> None:
    """Run the sweep that the parsed `arguments` describe, and print its report."""
    from grader.sweeps.coordinator import run_sweep, unfinished
    from grader.sweeps.grid import expand, make_grid

    launch = _launcher(arguments)
    grid = make_grid(arguments.envs, arguments.splits, arguments.methods, arguments.seeds)
    runs, notes = expand(grid, arguments.settings)
    out = arguments.out or Path(
        "sweeps", "+".join(Path(env.replace(":", "/")).stem for env in arguments.envs)
    )
    for note in notes:
        print(f"Note: {note}.")
    if arguments.dry_run:
        waiting = {run.name for run in unfinished(runs, out)}
        for run in runs:
            print(f"{'to run  ' if run.name in waiting else 'finished'}  {out / run.name}")
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        rows = run_sweep(runs, out, launch)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("stopped; the same command continues the sweep") from None
    finally:
        signal.signal(signal.SIGTERM, previous)
    print()
    show_report(out)
    if failed := sum(row["status"] != "finished" for row in rows):
        sys.exit(f"grader: {failed} of {len(rows)} runs failed, see {out / 'logs'}; run again to retry them")


def _launcher(arguments: Namespace) -> "Launcher":
    from grader.sweeps.local import run_locally
    from grader.sweeps.slurm import run_on_slurm
    from grader.sweeps.slurm_options import parse_options

    if arguments.workers is not None and arguments.workers < 1:
        raise InputError(f"--workers must be at least 1, got {arguments.workers}")
    if arguments.slurm is None:
        return partial(run_locally, workers=arguments.workers)
    return partial(run_on_slurm, options=parse_options(arguments.slurm), workers=arguments.workers)
