"""Numbers and arrays that were logged as text."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute as arrow

from grader.core.errors import InputError

# Among numbers, these stand for a gap. Among labels they are labels: "none" is a fine name for an action.
GAPS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")
THOUSANDS = {".": "[, '’]", ",": "[. '’]"}  # for each decimal mark  # noqa: RUF001
NUMBER = {
    mark: rf"^[-+]?(([1-9]\d?\d?({between}\d\d\d)+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, between in THOUSANDS.items()
}
# What Python prints around a value, as in tensor(0.31, device='cuda:0') and np.float32(0.31).
WRAPPER = r"\b(?:tensor|[aA]rray|np\.\w+)\(([^=()]*?)(?:,\s*\w+=[^()]*)?\)"


def is_text(column: Any) -> bool:
    """Whether `column` is a series whose cells are all text or empty."""
    return isinstance(column, pd.Series) and pd.api.types.infer_dtype(column) == "string"


def decimal_mark(columns: Sequence[pd.Series]) -> str | None:
    """The mark that most numbers in the text `columns` need, as 0,5 does; None if they read either way."""
    for rows in (1000, None):  # the first rows nearly always tell
        cells = [_plain(_with_marks(column.iloc[:rows])) for column in columns]
        point, comma = (sum(_is_number(text, mark).true_count for text in cells) for mark in ".,")
        if point != comma:
            return "." if point > comma else ","
    return None


def ambiguous_number(column: pd.Series) -> str | None:
    """The first cell of `column` that, like 1,234, depends on the decimal mark."""
    text = _with_marks(column)
    found = text.filter(arrow.match_substring_regex(_plain(text), r"^[-+]?[1-9]\d?\d?[.,]\d\d\d$"))
    return found[0].as_py() if len(found) else None


def parse_cells(column: pd.Series, mark: str) -> pd.Series:
    """The text `column` with each cell as a number or a Boolean if it is one, under the decimal `mark`."""
    text = _arrow(column)
    with suppress(pyarrow.ArrowInvalid):  # plain numbers are the common case, and need no pattern
        if mark == ".":
            return _cast(text)
        if not arrow.any(arrow.match_substring(text, ".")).as_py():
            return _cast(arrow.replace_substring(text, ",", "."))
    text = _plain(text)
    is_number = _is_number(text, mark)
    digits = arrow.replace_substring(arrow.replace_substring_regex(text, THOUSANDS[mark], ""), mark, ".")
    numbers = _cast(arrow.utf8_ltrim(arrow.if_else(is_number, digits, None), "+"))
    rest = arrow.utf8_lower(text.filter(arrow.invert(is_number)))
    if is_number.true_count and set(rest.unique().to_pylist()) <= {*GAPS} - {"none"}:
        return numbers
    codes, words = pd.factorize(column)
    flags = {"true": True, "false": False}
    cells = np.array([*(flags.get(word.strip().lower(), word) for word in words), None], object)[codes]
    whole = numbers.dropna().convert_dtypes()
    cells[whole.index] = whole.tolist()
    return pd.Series(cells)


def stack_arrays(column: Any) -> Any:
    """A row for each cell if `column` holds arrays, or text such as "[0.1 0.2]"; else `column` itself."""
    if not isinstance(column, pd.Series) or column.dtype.kind in "iufbMm":
        return column
    first: Any = next(iter(column.iloc[:1000].dropna()), None)
    cells: list[Any]
    if isinstance(first, str) and is_text(column) and _split(first) is not None:
        cells = [_split(cell) if isinstance(cell, str) else None for cell in column]
    elif isinstance(first, list | tuple) or np.ndim(first) > 0:
        cells = [np.asarray(cell, dtype=getattr(cell, "dtype", object)) for cell in map(on_cpu, column)]
    else:
        return column
    shapes = list(map(np.shape, cells))
    usual = Counter(filter(None, shapes)).most_common(1)[0][0]
    # A cell of another length is a bad value, and is refused or dropped like any other.
    gap = np.full(usual, np.nan)
    return np.array([cell if shape == usual else gap for cell, shape in zip(cells, shapes, strict=True)])


def on_cpu(value: Any) -> Any:
    """A tensor as an array; any other `value` as it is."""
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _split(cell: str) -> list[float] | None:
    cell = re.sub(WRAPPER, r"\1", cell).strip()
    if not re.fullmatch(r"\[.+\]|\(.+,( .+)?\)", cell, re.DOTALL):
        return None
    if "..." in cell:
        raise InputError(f"the array {cell[:40]!r} was shortened when it was printed: log it in full")
    words = re.sub(r"[][(),]", " ", cell.replace("True", "1").replace("False", "0")).split()
    with suppress(ValueError):
        return [int(word) if word.lstrip("-").isdigit() else float(word) for word in words] or None
    return None


def _arrow(column: pd.Series) -> pyarrow.ChunkedArray:
    return pyarrow.table([pyarrow.array(column, from_pandas=True)], ["text"])["text"].cast("string")


def _with_marks(column: pd.Series) -> pyarrow.ChunkedArray:
    text = _arrow(column)
    return text.filter(arrow.match_substring_regex(text, "[.,]"))


def _plain(text: pyarrow.ChunkedArray) -> pyarrow.Array:
    text = arrow.replace_substring(arrow.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    text = arrow.replace_substring_regex(text, f"^{WRAPPER}$", r"\1")
    return arrow.utf8_trim_whitespace(text).combine_chunks()


def _is_number(text: pyarrow.Array, mark: str) -> pyarrow.BooleanArray:
    return arrow.match_substring_regex(text, NUMBER[mark])


def _cast(text: pyarrow.Array | pyarrow.ChunkedArray) -> pd.Series:
    with suppress(pyarrow.ArrowInvalid):
        text[:100].cast("int64")  # a cast that fails is slow, so a few cells are tried first
        return text.cast("int64").to_pandas()
    return text.cast("float64").to_pandas()
