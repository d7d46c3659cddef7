"""Numbers and arrays that were logged as text."""

import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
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


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The mark that most numbers in the text `columns` need, as 0,5 does; None if they read either way."""
    texts = [text for text in map(_arrow, columns) if _may_hold(text, b".,")]
    for rows in (1000, None):  # the first rows nearly always tell
        cells = [_plain(text[:rows]) for text in texts]
        point, comma = (sum(_is_number(text, mark).true_count for text in cells) for mark in ".,")
        if point != comma:
            return "." if point > comma else ","
    return None


def ambiguous_number(column: pd.Series) -> tuple[int, str] | None:
    """The position and text of the first cell of `column` that, like 1,234, depends on the decimal mark."""
    if not _may_hold(text := _arrow(column), b".,"):
        return None
    found = arrow.match_substring_regex(text := _plain(text), r"^[-+]?[1-9]\d?\d?[.,]\d\d\d$")
    return (row := arrow.index(found, True).as_py(), text[row].as_py()) if found.true_count else None


def parse_cells(column: pd.Series, mark: str) -> pd.Series:
    """The text `column` with each cell as a number or a Boolean if it is one, under the decimal `mark`."""
    text = _arrow(column)
    with suppress(pyarrow.ArrowInvalid):  # plain numbers are the common case, and need no pattern
        if mark == ".":
            return _cast(text)
        if not _may_hold(text, b"."):
            return _cast(pyarrow.chunked_array(map(_with_points, text.chunks), "string"))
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
        cells = [np.asarray(cell, dtype=getattr(cell, "dtype", object)) for cell in map(_on_cpu, column)]
    else:
        return column
    shape = Counter(np.shape(cell) for cell in cells if np.ndim(cell)).most_common(1)[0][0]
    # A cell of another length is a bad value, and is refused or dropped like any other.
    return np.array([cell if np.shape(cell) == shape else np.full(shape, np.nan) for cell in cells])


def _on_cpu(cell: Any) -> Any:
    return cell.detach().cpu().numpy() if hasattr(cell, "detach") else cell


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


def _may_hold(text: pyarrow.ChunkedArray, marks: bytes) -> bool:
    """Searching the cells' bytes as one block is many times faster than searching each cell."""
    blocks = (bytes(chunk.buffers()[2] or b"") for chunk in text.chunks)
    return any(mark in block for block in blocks for mark in marks)


def _with_points(text: pyarrow.Array) -> pyarrow.Array:
    valid, offsets, block = text.buffers()
    block = pyarrow.py_buffer(bytes(block or b"").replace(b",", b"."))
    return pyarrow.Array.from_buffers(text.type, len(text), [valid, offsets, block], offset=text.offset)


def _plain(text: pyarrow.ChunkedArray) -> pyarrow.Array:
    text = arrow.replace_substring(arrow.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    text = arrow.replace_substring_regex(text, f"^{WRAPPER}$", r"\1")
    return arrow.utf8_trim_whitespace(text).combine_chunks()


def _is_number(text: pyarrow.Array, mark: str) -> pyarrow.BooleanArray:
    return arrow.match_substring_regex(text, NUMBER[mark])


def _cast(text: pyarrow.Array | pyarrow.ChunkedArray) -> pd.Series:
    def cast(kind: str) -> pd.Series:
        with ThreadPoolExecutor(pyarrow.cpu_count()) as pool:
            chunks = pool.map(lambda chunk: chunk.cast(kind), getattr(text, "chunks", [text]))
            return pyarrow.chunked_array(chunks, kind).to_pandas()

    with suppress(pyarrow.ArrowInvalid):
        text[:100].cast("int64")  # a cast that fails is slow, so a few cells are tried first
        return cast("int64")
    return cast("float64")
