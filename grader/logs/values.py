"""What the cells of one column mean: numbers, labels, or gaps."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from grader.core.codec import FEW_VALUES, MAX_LEVELS, fold_label
from grader.core.errors import InputError
from grader.logs.cells import GAPS, ambiguous_number, decimal_mark, parse_cells

FEW_CODES = 10  # an integer column with at most this many values is categorical
DROP_ADVICE = "correct it, or leave such rows out with --drop-bad-rows (drop_bad_rows=True)"
NEAR_NUMBER = re.compile(r"\d[.,]\d|^\W*\d+[ %/:-]")  # as in "1.5 m", "$2.50" and "12 kg"


def tidy(column: pd.Series, kind: str | None) -> pd.Series:
    """Numbers, with NaN for gaps and stray text; or a categorical. The `kind` "id" keeps letter case."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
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
    is_declared = kind in ("categorical", "id") or (
        not kind and isinstance(column.dtype, pd.CategoricalDtype)
    )
    if not is_declared:
        numbers = _numbers(labels, column.name)
        if kind == "continuous" or _are_numbers(labels, numbers):
            return pd.Series(np.append(numbers, np.nan)[codes], name=column.name)
        if len(near := [label for label in labels if NEAR_NUMBER.search(str(label))]) > FEW_CODES:
            example = max(near, key=lambda label: isinstance(label, str))
            raise InputError(
                f"column {column.name!r} holds text such as {example!r}: "
                "give plain numbers, or declare it categorical with --types"
            )
    merged, names = pd.factorize(labels if kind == "id" else _one_spelling(labels, codes))
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], names), name=column.name)


def bad_cells(column: pd.Series) -> np.ndarray:
    """Which cells of a tidy `column` are empty or infinite."""
    return ~np.isfinite(column.to_numpy()) if column.dtype.kind == "f" else column.isna().to_numpy()


def bad_cell_error(cell: Any, column: str, row: str) -> InputError:
    """The error for a bad `cell`, whose `column` and `row` are given in words."""
    if isinstance(cell, str) and cell.strip():
        fix = f"{DROP_ADVICE}, or declare the column categorical with --types"
        return InputError(f"{column} holds {cell!r} in {row}, which is not a finite number; {fix}")
    fault = "empty or NaN" if isinstance(cell, str) or pd.isna(cell) else "infinite"
    return InputError(f"{column} is {fault} in {row}; {DROP_ADVICE}")


def settle(
    values: pd.Series, kind: str | None, had_gaps: bool, is_action: bool, is_count: Callable[[], bool]
) -> tuple[list[Any], str]:
    """The sorted labels (none for numbers) and the NumPy type of a tidy column without its gaps."""
    dtype = values.dtype
    if dtype.kind in "Mmc":
        raise InputError(f"column {values.name!r} holds {dtype} values; factors must be numbers or labels")
    if not kind and dtype.kind == "f" and not had_gaps and values.iloc[:1000].nunique() > FEW_CODES:
        return [], dtype.name  # the common case, which needs no search of all rows
    distinct = values.unique()
    repeats = 1 < len(distinct) <= min(FEW_CODES, len(values) / 5)  # so the few values are no accident
    is_whole = dtype.kind == "f" and (distinct % 1 == 0).all() and abs(distinct).max() < 2**53
    # An action must not be planned between its few values. A state's codes are often saved as 0.0 and 1.0.
    is_switch = repeats and not kind and (is_action or (is_whole and abs(distinct).max() <= FEW_CODES))
    # A gap turns a column of integers into floats, in NumPy and pandas alike.
    if is_whole and (had_gaps or is_switch):
        values = values.astype(dtype := np.dtype("int64"))
        distinct = distinct.astype(dtype)
    if kind == "continuous" or (not kind and dtype.kind == "f" and not is_switch):
        return [], "float64" if dtype.kind == "b" else dtype.name
    if not kind and dtype.kind in "iu" and len(distinct) > FEW_CODES:
        has_holes = int(distinct.max()) - int(distinct.min()) >= len(distinct)
        if len(distinct) > FEW_VALUES or (not (is_action and has_holes) and is_count()):
            return [], dtype.name
    if len(distinct) > MAX_LEVELS:
        raise InputError(
            f"column {values.name!r} has {len(distinct):,} categories; the limit is {MAX_LEVELS:,}"
        )
    labels = sorted(
        map(_label, distinct.tolist()), key=lambda label: (isinstance(label, str), fold_label(label))
    )
    if isinstance(labels[-1], str):
        return labels, "object"
    return labels, (np.array(labels) if dtype.kind == "O" else values).dtype.name


def _label(value: Any) -> Any:
    """A plain Python value, which a checkpoint can hold; None for blank text."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, bool | int | float):
        return value
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return normalize("NFC", text).strip() or None


def _one_spelling(labels: pd.Series, codes: np.ndarray) -> pd.Series:
    """Labels that differ only in case, spacing or a full stop all take their commonest spelling."""
    counts: Counter[Any] = Counter()
    for label, count in zip(labels, np.bincount(codes + 1, minlength=len(labels) + 1)[1:], strict=True):
        counts[label] += count
    usual = {fold_label(label): label for label, _ in reversed(counts.most_common())}
    return pd.Series([usual[fold_label(label)] for label in labels], dtype=object)


def _numbers(labels: pd.Series, name: Any) -> pd.Series:
    """Each label as a number, or NaN."""
    is_text = labels.map(type).eq(str)
    if len(text := labels[is_text]):
        mark = decimal_mark([text])
        if not mark and (unclear := ambiguous_number(text)) and "," in unclear:
            raise InputError(f"{unclear!r} in column {name!r} could be a decimal or thousands: give numbers")
        labels = labels.copy()
        labels[is_text] = parse_cells(text, mark or ".").to_numpy()
    return pd.to_numeric(labels, errors="coerce").astype(float)


def _are_numbers(labels: pd.Series, numbers: pd.Series) -> bool:
    """Whether most distinct values are numbers. A few codes such as "1" and "2" remain labels."""
    is_number = numbers.notna() & ~labels.map(lambda label: isinstance(label, bool))
    is_codes = labels.map(lambda label: isinstance(label, str) and label.isdigit()).all()
    if is_codes and len(labels) <= FEW_VALUES:
        return False
    return is_number.sum() > sum(str(label).casefold() not in GAPS for label in labels[~is_number])
