"""The one error for input that a user can correct, and the common ways to word it."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

MOST_LISTED = 20


class InputError(ValueError):
    """Input that the user can correct, such as a wrong setting or an unreadable file.

    The message is one line that names the cause. The command line prints just that, and exits with status 2.
    """


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a `name` that is not among the `known` names of a `what`. It suggests the nearest."""
    known = list(dict.fromkeys(known))
    if near := get_close_matches(str(name), known):
        return InputError(f"unknown {what} {name!r}; did you mean {' or '.join(map(repr, near))}?")
    listed = ", ".join(known[:MOST_LISTED]) + (", ..." if len(known) > MOST_LISTED else "")
    return InputError(f"unknown {what} {name!r}" + (f"; choose from {listed}" if known else ""))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import and return the optional `module`, or say that the package's `extra` installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{module} is not installed: pip install 'grader-rl[{extra}]'") from error
