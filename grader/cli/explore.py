from argparse import ArgumentParser, Namespace

from grader.cli import train


def add_arguments(parser: ArgumentParser) -> None:
    train.add_arguments(parser)


def run(arguments: Namespace) -> None:
    arguments.settings = {"mode": "explore"} | arguments.settings
    train.run(arguments)
