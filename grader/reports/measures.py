"""How a measure is written, and whether it is worth writing. This imports only the standard library."""

from collections.abc import Mapping
from math import isclose, isnan
from typing import Any

PHASES = ("", "_train", "_policy")


def number(value: float | None) -> str:
    """Write three significant digits, with no exponent for counts.

    Args:
        value: The number, or None where there is none.

    Returns:
        Text such as "0.967", "1,200" or "-".
    """
    if value is None:
        return "-"
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e9 else f"{value:z.3g}"


def measured(key: str, value: float) -> str:
    """Write a measure. Shares get two decimals, so that a column of them lines up.

    Args:
        key: The measure's name, such as "success" or "return_train".
        value: Its value.

    Returns:
        The text. Only a share that is whole reads "1.00", and only one that is nothing reads "0.00".
    """
    if not key.startswith(("success", "f1")):
        return number(value)
    places = next((n for n in range(2, 7) if round(value, n) not in (-1, 0, 1)), 2)
    return f"{value:z.{places}f}"


def return_repeats_success(measures: Mapping[str, Any]) -> bool:
    """Whether the return says nothing that the success does not, as with a sparse goal.

    Args:
        measures: A run's summary, or a row of results. None and NaN stand for what was not measured.

    Returns:
        True if both were measured, and are equal in every phase that has both.
    """
    pairs: list[Any] = [(measures.get(f"return{phase}"), measures.get(f"success{phase}")) for phase in PHASES]
    known = [pair for pair in pairs if not any(value is None or isnan(value) for value in pair)]
    return bool(known) and all(isclose(*pair, abs_tol=1e-9) for pair in known)
