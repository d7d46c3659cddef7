from argparse import ArgumentParser, Namespace

from grader.cli import train


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `grader explore`, which are those of `grader train`, to `parser`."""
    train.add_arguments(parser)


def run(arguments: Namespace) -> None:
    """Run `grader train` with the parsed `arguments`, in the mode `explore`."""
    arguments.settings = {"mode": "explore"} | arguments.settings
    train.run(arguments)
