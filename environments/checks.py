"""Checks of an environment's options and actions, each with a one-line error."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from grader.core.errors import InputError, unknown


def one_of(what: str, name: str, known: Iterable[str]) -> str:
    """Return `name` if it is among the `known` names of a `what`, and otherwise refuse it."""
    if name not in (known := list(known)):
        raise unknown(what, name, known)
    return name


def whole_number(name: str, value: Any, low: int, high: int = 2**63 - 1) -> int:
    """Return the `value` of the option `name`, which must be an integer from `low` to `high`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, got {value!r}")
    return int(value)


def fraction(name: str, value: Any) -> float:
    """Return the `value` of the option `name`, which must be a number from 0 to 1."""
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, got {value!r}")
    return value


def checked_render_mode(mode: str | None) -> str | None:
    """Return the render `mode`, which must be "rgb_array" or None."""
    return None if mode is None else one_of("render mode", mode, ["rgb_array"])


def checked_action(action: Any, space: spaces.Space) -> np.ndarray:
    """Return `action` as an array, if it has the shape of `space` and valid categories or finite numbers.

    The bounds of a Box are not checked. `Space.contains` is not used, since it would cost more than a step.
    """
    action = np.asarray(action)
    if action.shape == space.shape:
        if isinstance(space, spaces.MultiDiscrete):
            if all(a in range(n) for a, n in zip(action.tolist(), space.nvec.tolist(), strict=True)):
                return action.astype(np.int64, copy=False)
        elif isinstance(space, spaces.Discrete):
            if action.item() in range(space.n):
                return action
        elif np.isfinite(action).all():
            return action
    raise InputError(f"the action {action.tolist()} is not in {space}")
