"""What the cells of one column mean: numbers, labels, or gaps."""

import re
from typing import Any

import numpy as np
import pandas as pd

from grader.codec import FEW_VALUES, MAX_LEVELS
from grader.errors import InputError

# Among numbers, these stand for a gap. Among labels they are labels: "none" is a fine name for an action.
GAPS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")
NEAR_NUMBER = re.compile(r"\W*\d+[.,]")  # as in "1.5 m", "$2.50" and "[0.1, 0.2]"


def tidy(column: pd.Series, kind: str | None) -> pd.Series:
    """Numbers, or a pandas categorical. Gaps become NaN, and so does stray text among numbers."""
    column = column.infer_objects()
    if column.dtype.kind in "iufb":
        if isinstance(column.dtype, np.dtype):
            return column.astype("float32") if column.dtype == "float16" else column
        return column.astype(float if column.hasnans else column.dtype.numpy_dtype)
    if column.dtype.kind in "Mmc":
        return column
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(f"column {column.name!r} must hold numbers or labels: {error}") from error
    labels = pd.Series([_label(value) for value in distinct.tolist()], dtype=object)
    is_declared = kind == "categorical" or (kind is None and isinstance(column.dtype, pd.CategoricalDtype))
    numbers = pd.to_numeric(labels, errors="coerce").astype(float)
    if not is_declared and (kind == "continuous" or _are_numbers(labels, numbers)):
        return pd.Series(np.append(numbers, np.nan)[codes], name=column.name)
    if not is_declared and sum(bool(NEAR_NUMBER.match(str(label))) for label in labels) > FEW_VALUES:
        raise InputError(
            f"column {column.name!r} holds text such as {labels[0]!r}: "
            "give plain numbers, one in each column, or declare it categorical with --types"
        )
    merged, names = pd.factorize(labels)
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], names), name=column.name)


def bad_cells(column: pd.Series) -> np.ndarray:
    return ~np.isfinite(column.to_numpy()) if column.dtype.kind == "f" else column.isna().to_numpy()


def bad_cell_error(cell: Any, column: str, row: str) -> InputError:
    fix = "correct it, or leave such rows out with --drop-bad-rows (drop_bad_rows=True)"
    if isinstance(cell, str) and cell.strip():
        fix += ", or declare the column categorical with --types"
        return InputError(f"{column} holds {cell!r} in {row}, which is not a finite number; {fix}")
    fault = "empty or NaN" if isinstance(cell, str) or pd.isna(cell) else "infinite"
    return InputError(f"{column} is {fault} in {row}; {fix}")


def settle(values: pd.Series, kind: str | None, had_gaps: bool) -> tuple[list[Any], str]:
    """The sorted labels (none if it is continuous) and the NumPy type of a tidy column without its gaps."""
    dtype = values.dtype
    if dtype.kind in "Mmc":
        raise InputError(f"column {values.name!r} holds {dtype} values; factors must be numbers or labels")
    # A gap turns a column of integers into floats, in NumPy and pandas alike.
    if dtype.kind == "f" and had_gaps and (values % 1 == 0).all() and values.abs().max() < 2**53:
        values = values.astype(dtype := np.dtype("int64"))
    if kind == "continuous" or (kind is None and dtype.kind == "f"):
        return [], "float64" if dtype.kind == "b" else dtype.name
    distinct = values.unique()
    if kind is None and dtype.kind in "iu" and len(distinct) > FEW_VALUES:
        return [], dtype.name
    if len(distinct) > MAX_LEVELS:
        raise InputError(
            f"column {values.name!r} has {len(distinct):,} categories; the limit is {MAX_LEVELS:,}"
        )
    labels = sorted(map(_label, distinct.tolist()), key=lambda label: (isinstance(label, str), label))
    if isinstance(labels[-1], str):
        return labels, "object"
    return labels, (np.array(labels) if dtype.kind == "O" else values).dtype.name


def _label(value: Any) -> Any:
    """A plain Python value, which a checkpoint can hold; None for blank text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool | int | float):
        return value
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if text.strip() else None


def _are_numbers(labels: pd.Series, numbers: pd.Series) -> bool:
    """Whether most distinct values are numbers. A few codes such as "1" and "2" remain labels."""
    is_number = numbers.notna() & ~labels.map(lambda label: isinstance(label, bool))
    if is_number.all() and len(labels) <= FEW_VALUES and (numbers % 1 == 0).all():
        return False
    return is_number.sum() > sum(str(label).casefold() not in GAPS for label in labels[~is_number])
