"""Checks of the planners' options, which often come straight from a command line."""

from collections.abc import Sequence
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any

from grader.core.errors import InputError


def checked_count(name: str, value: Any) -> int:
    """Check an option that counts something.

    Args:
        name: The option's name, for the error.
        value: What the user gave.

    Returns:
        The value, which is a whole number of at least 1.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"the planner's {name} must be a whole number of at least 1, got {value!r}")
    return int(value)


def checked_number(
    name: str, value: Any, *, zero: bool = True, below: float = inf, at_most: float = inf
) -> float:
    """Check an option that is a finite number and is not negative.

    Args:
        name: The option's name, for the error.
        value: What the user gave.
        zero: Whether it may be 0.
        below: An upper bound that it may not reach.
        at_most: An upper bound that it may reach.

    Returns:
        The value as a float.
    """
    if isinstance(value, Real) and not isinstance(value, bool):
        found = float(value)
        if (found >= 0 if zero else found > 0) and found < below and found <= at_most:
            return found
    bounds = ["of at least 0" if zero else "above 0"]
    bounds += [f"{word} {end}" for word, end in (("below", below), ("at most", at_most)) if isfinite(end)]
    raise InputError(f"the planner's {name} must be a number {' and '.join(bounds)}, got {value!r}")


def checked_numbers(name: str, values: Any, *, below: float = inf) -> tuple[float, ...]:
    """Check an option that lists one or more numbers, none of them negative.

    Args:
        name: The option's name, for the error.
        values: What the user gave.
        below: An upper bound that no item may reach.

    Returns:
        The values as floats.
    """
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise InputError(f"the planner's {name} must be a list of one or more numbers, got {values!r}")
    return tuple(checked_number(f"{name}[{index}]", value, below=below) for index, value in enumerate(values))
