"""The `grader` command.

Each subcommand is a module here with `add_arguments(parser)` and `run(arguments)`. These modules import
the heavy libraries inside `run`, so that help is instant.
"""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

from grader.core.errors import InputError, unknown

COMMANDS = {
    "train": "learn a graph, a model and an agent in an environment",
    "explore": "learn a graph and a world model in an environment, with no task",
    "evaluate": "run a trained agent on its test phase",
    "discover": "find the causal graph in logged transitions",
    "fit": "learn a graph, a world model and an agent from logs alone",
    "explain": "write a page that steps through one episode of a run",
    "sweep": "train over environments, splits, methods and seeds",
    "report": "summarise a run or a sweep",
    "check": "time this machine's GPUs, and check that they learn as a CPU does",
}
CALL_USERS_CODE = (
    "grader.core.imports",
    "grader.core.specs",
    "grader.rollout.making",
    "grader.core.plugins",
    "grader.rollout.envs",
    "grader.control.goal_test",
    "grader.control.rewards",
)


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are `InputError`s, so that they print as one line."""

    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command in `argv`, or in `sys.argv`. Bad input exits with status 2, and Ctrl-C with 130."""
    if "" not in sys.path:
        sys.path.append("")  # as `python -m grader` does, find a user's `my_package:MyEnv-v0` in this folder
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # episodes are filmed, never shown
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        _dispatch(sys.argv[1:] if argv is None else list(argv))
    except (InputError, OSError) as error:
        if (own := _users_error(error)) is not None:
            traceback.print_exception(own)
        print("grader: error:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as stop:
        print(f"grader: {stop or 'interrupted'}", file=sys.stderr)
        sys.exit(130)


def _users_error(error: BaseException | None) -> BaseException | None:
    """The error or its cause, if it arose in a user's own code, where one line would not show the place."""
    while error is not None:
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        ours = [place for place, name in enumerate(modules) if name.partition(".")[0] == "grader"]
        if ours and modules[ours[-1]] in CALL_USERS_CODE:
            packages = {name.partition(".")[0] for name in modules[ours[-1] + 1 :]}
            if packages - {"gymnasium", *sys.stdlib_module_names}:
                return error
        error = error.__cause__
    return None


def _dispatch(words: list[str]) -> None:
    if not words or words[0] in ("-h", "--help"):
        print("usage: grader COMMAND [options]\n\nGoal-conditioned causal reinforcement learning.\n")
        print("\n".join(f"  {name:10}{purpose}" for name, purpose in COMMANDS.items()))
        print("\n`grader COMMAND --help` lists a command's options.")
    elif words[0] == "--version":
        print(version("grader-rl"))
    elif words[0] not in COMMANDS:
        raise unknown("command", words[0], COMMANDS)
    else:
        command = import_module(f"grader.cli.{words[0]}")
        parser = Parser(prog=f"grader {words[0]}", description=COMMANDS[words[0]], allow_abbrev=False)
        command.add_arguments(parser)
        # A command that sets the default `settings` takes any `--dotted.key value` as well.
        if parser.get_default("settings") is None:
            command.run(parser.parse_args(words[1:]))
        else:
            from grader.cli.overrides import parse_with_settings

            command.run(parse_with_settings(parser, words[1:]))
