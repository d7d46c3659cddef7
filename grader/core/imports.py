"""Importing what a user names, and naming what a user passes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from operator import attrgetter
from pathlib import Path
from typing import Any

from grader.core.errors import InputError


def import_named(path: str) -> Any:
    """Import and return what `path` names, as `module` or `module:attribute`."""
    module, _, attribute = path.partition(":")
    try:
        found = import_module(module)
        return attrgetter(attribute)(found) if attribute else found
    except InputError:
        raise
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]
        hint = "; run this in its folder, or add that folder to PYTHONPATH" if absent else ""
        raise InputError(f"cannot import {path}: {error}{hint}") from error


def name_of(function: Any) -> str | None:
    """The `module:name` of `function`, as `import_named` takes it. None gives None."""
    if function is None or hasattr(function, "__qualname__"):
        return function and f"{function.__module__}:{function.__qualname__}"
    return f"<{describe_function(function)}>"  # a partial or an object, which no path leads back to


def import_function(path: str) -> Callable[..., Any]:
    """Import and return the function that `path` names as `module:function`."""
    if "<" in path:
        raise InputError(f"{path} cannot be imported; in Python, pass the function to grader.load")
    if not callable(function := import_named(path)):
        raise InputError(f"{path} is not a function; write module:function")
    return function


def describe_function(function: Any) -> str:
    """The name of `function` and the plain values bound in it, which tell most lambdas and partials apart."""
    code, given = getattr(function, "__code__", None), getattr(function, "keywords", {})
    cells = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    parts = [*getattr(function, "args", ()), *given.values(), *cells]
    if code is not None and function.__name__ == "<lambda>":
        parts += [*code.co_names, *code.co_consts]
    shown = ", ".join(repr(part) for part in parts if isinstance(part, str | int | float))
    inner = getattr(function, "func", function)
    return f"{inner.__module__}:{getattr(inner, '__qualname__', type(inner).__name__)}({shown})"


@contextmanager
def nothing_from(run: Path) -> Iterator[None]:
    """Refuse any import, however indirect, from the folder of `run`.

    A run may name code, but not bring it.
    """
    folder = (run if run.is_dir() else run.parent).resolve()
    # A checkpoint may lie in a project's folder, above its virtual environment or a clone of this package.
    installed = [Path(place).resolve() for place in (sys.prefix, sys.base_prefix)]
    installed = [place for place in installed if place != folder and place.is_relative_to(folder)]

    class Guard:
        @staticmethod
        def find_spec(name: str, path: Any = None, target: Any = None) -> None:
            if name.partition(".")[0] == "grader" or (spec := PathFinder.find_spec(name, path)) is None:
                return
            file = Path(spec.origin).resolve() if spec.origin else None
            if file and file.is_relative_to(folder) and not any(map(file.is_relative_to, installed)):
                raise InputError(f"{name} would run code from inside {folder}; move it out of the run")

    sys.meta_path.insert(0, Guard)
    try:
        yield
    finally:
        sys.meta_path.remove(Guard)
