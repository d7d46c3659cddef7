"""Delimited text, as programs and spreadsheets write it."""

import csv
import re
from collections.abc import Iterable
from contextlib import suppress
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from grader.codec import MAX_LEVELS
from grader.errors import InputError
from grader.logs.names import matches
from grader.logs.options import ReadOptions
from grader.logs.table import Table, column_names
from grader.logs.values import GAPS

DELIMITERS = ",;\t|"
HEADER_LINES, SAMPLE_LINES = 30, 200
SEPARATORS = {".": ", '", ",": ". '"}  # between thousands, for each decimal mark
TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
NUMBER = {
    mark: re.compile(rf"[-+]?(?=[.,]?\d)([1-9]\d?\d?([{between}]\d\d\d)+|\d*)([{mark}]\d+)?([eE][-+]?\d+)?")
    for mark, between in SEPARATORS.items()
}


def open_csv(path: Path, options: ReadOptions) -> Table:
    try:
        with TextIOWrapper(pyarrow.input_stream(path), encoding=options.encoding) as text:
            lines = [line.removeprefix("\ufeff") for line in islice(text, SAMPLE_LINES)]
    except (UnicodeError, LookupError) as error:
        raise _encoding_error(path, options) from error
    if not any(map(str.strip, lines)):
        raise InputError(f"{path} is empty")
    delimiter, start, header = _find_header(lines, column_names(options))
    if not lines[start + 1 :]:
        raise InputError(f"{path} has no rows under its header")
    sample = csv.reader(lines[start + 1 :], delimiter=delimiter)
    decimal = options.decimal or _find_decimal(sample, delimiter)
    data, numbers = _read_rows(path, options, start + 1, len(header), delimiter, decimal)

    def column(name: str) -> pd.Series:
        values = data.column(header.index(name))
        if pyarrow.types.is_binary(values.type):
            raise _encoding_error(path, options)
        if pyarrow.types.is_string(values.type):
            return _respell(values.to_pandas(), decimal)
        return values.to_pandas(date_as_object=False)

    return Table(header, column, lambda row: f"row {numbers[row]} of {path.name}")


def _read_rows(
    path: Path, options: ReadOptions, above: int, width: int, delimiter: str, decimal: str
) -> tuple[pyarrow.Table, np.ndarray]:
    """The rows under the first `above` that hold something, and their numbers as a spreadsheet shows them."""
    skipped: list[int] = []
    ragged: list[str] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" {delimiter}") and not row.text.startswith("#"):
            ragged.append(f"row {row.number} has {row.actual_columns} values, but the header has {width}")
            return "error"
        skipped.append(row.number)
        return "skip"

    try:
        data = pyarrow.csv.read_csv(
            path,
            # Only on one thread does the reader know row numbers.
            pyarrow.csv.ReadOptions(
                use_threads=False,
                skip_rows=above,
                column_names=[str(at) for at in range(width)],
                encoding=options.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(decimal_point=decimal, null_values=[""], strings_can_be_null=True),
        )
    except UnicodeError as error:
        raise _encoding_error(path, options) from error
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"{path}: {ragged[0] if ragged else error}") from error
    filled = np.logical_or.reduce([column.is_valid().to_numpy() for column in data.columns])
    first = above + 1
    numbers = np.delete(first + np.arange(len(filled) + len(skipped)), np.array(skipped, int) - first)
    return (data, numbers) if filled.all() else (data.filter(filled), numbers[filled])


def _find_header(lines: list[str], wanted: list[str]) -> tuple[str, int, list[str]]:
    """The delimiter and the line that give most of the wanted names, and then most words."""

    def score(candidate: tuple[str, int, list[str]]) -> tuple[int, int]:
        words = [cell for cell in candidate[2] if not re.fullmatch(r"[-+.,\deE]*\d|", cell)]
        return sum(bool(matches(name, words)) for name in wanted[:20]), len(words)

    candidates = (
        (delimiter, at, [cell.strip() for cell in cells])
        for at, line in enumerate(lines[:HEADER_LINES])
        for delimiter in DELIMITERS
        for cells in csv.reader([line.removeprefix("# ")], delimiter=delimiter, skipinitialspace=True)
    )
    return max(candidates, key=score)


def _find_decimal(rows: Iterable[list[str]], delimiter: str) -> str:
    """Numbers such as 0,5 decide for the whole file; 1,234 alone could be either."""
    cells = [_plain(cell) for row in rows for cell in row if "," in cell or "." in cell]
    point, comma = ({cell for cell in cells if NUMBER[mark].fullmatch(cell)} for mark in ".,")
    unclear = [cell for cell in point & comma if "," in cell or delimiter == ";"]
    if point == comma and unclear:
        raise InputError(
            f"{min(unclear)!r} could be a decimal or thousands: give the decimal mark with --decimal"
        )
    return "," if len(comma) > len(point) else "."


def _respell(text: pd.Series, decimal: str) -> pd.Series:
    """A column that the reader left as text, with each cell read as a number or a Boolean if it can be."""
    codes, distinct = pd.factorize(text)
    # Numbers among marks such as NA are common and can be many, so they are read at once.
    if len(distinct) > MAX_LEVELS and not text.str.contains(SEPARATORS[decimal][0], regex=False).any():
        with suppress(ValueError):
            numbers = text.mask(text.str.lower().isin(GAPS)).str.replace(decimal, ".")
            return pyarrow.array(numbers).cast("float64").to_pandas()
    digits = str.maketrans(decimal, ".", SEPARATORS[decimal])

    def read(cell: str) -> str | float | None:
        cell = _plain(cell)
        if NUMBER[decimal].fullmatch(cell):
            return int(number) if (number := cell.translate(digits)).lstrip("+-").isdigit() else float(number)
        return {"true": True, "false": False, "": None}.get(cell.lower(), cell)

    return pd.Series(np.array([*map(read, distinct.tolist()), None], dtype=object)[codes])


def _plain(cell: str) -> str:
    return " ".join(normalize("NFKC", cell).translate(TYPOGRAPHY).split())


def _encoding_error(path: Path, options: ReadOptions) -> InputError:
    return InputError(
        f"{path} is not {options.encoding} text: name its encoding, as in --encoding cp1252 or utf-16"
    )
