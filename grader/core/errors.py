"""The one error for input that a user can correct, and the common ways to word it."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

MOST_LISTED = 20


class InputError(ValueError):
    """Bad input. The message is one line that names the cause; the command line prints just that."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest ones."""
    known = list(dict.fromkeys(known))
    if near := get_close_matches(str(name), known):
        return InputError(f"unknown {what} {name!r}; did you mean {' or '.join(map(repr, near))}?")
    listed = ", ".join(known[:MOST_LISTED]) + (", ..." if len(known) > MOST_LISTED else "")
    return InputError(f"unknown {what} {name!r}" + (f"; choose from {listed}" if known else ""))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{module} is not installed: pip install 'grader-rl[{extra}]'") from error
