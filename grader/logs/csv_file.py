"""Delimited text. CleverCSV finds the delimiter, and Arrow splits the rows."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from grader.core.errors import InputError
from grader.logs.header import HEAD_ROWS, find_header
from grader.logs.options import ReadOptions
from grader.logs.origin import Origin
from grader.logs.table import LogTable
from grader.logs.text_file import BLOCK_BYTES, read_text


def open_csv(path: Path, options: ReadOptions) -> LogTable:
    """The table in the delimited text file at `path`, read as `options` say."""
    data = read_text(path, options.encoding)
    delimiter = _delimiter(data)
    if delimiter == " ":  # columns are aligned with runs of spaces
        data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
    lines = _head(data)
    text = (line.decode(errors="ignore").removeprefix("# ") for line in lines)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    head, ends = zip(*((cells, reader.line_num) for cells in reader), strict=True)
    header, start = find_header(head, options, path.name)
    body = pyarrow.py_buffer(data)[sum(map(len, lines[: ends[start - 1] if start else 0])) :]
    table, numbers = _read_rows(body, delimiter, len(header), start, options.drop_bad_rows, path)
    columns = [pd.Series(pd.arrays.ArrowExtensionArray(column)) for column in table.columns]
    usual = "," if delimiter == ";" else "."  # semicolons part the columns where the comma is taken
    return LogTable.of_text(header, columns, Origin.of(numbers, path.name), options, usual)


def _head(data: bytes) -> list[bytes]:
    return data[:BLOCK_BYTES].splitlines(keepends=True)[:HEAD_ROWS]


def _delimiter(data: bytes) -> str:
    from clevercsv.detect import Detector  # slow to import, and only text files need it

    lines = [re.sub(rb" +", b" ", line.strip(b" \r\n")) for line in _head(data) if not line.startswith(b"#")]
    sample = b"\n".join(line[:1000] for line in lines[:40] if line).decode(errors="ignore")
    dialect = Detector().detect(sample, delimiters=list(",;\t| "))
    return (dialect and dialect.delimiter) or ","


def _read_rows(
    body: pyarrow.Buffer, delimiter: str, width: int, above: int, drop: bool, path: Path
) -> tuple[pyarrow.Table, np.ndarray]:
    """The rows that hold something, as text, and their numbers as a spreadsheet shows them."""
    skipped: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row.number - 1)
        if row.text.strip(f" \t{delimiter}") and not row.text.startswith("#"):
            ragged.append(row)
        return "error" if ragged and not drop else "skip"

    names = [str(at) for at in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(body),
            # Only on one thread does the reader know row numbers.
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pyarrow.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pyarrow.ArrowInvalid as error:
        if not ragged or drop:
            raise
        raise InputError(
            f"{path}: row {above + ragged[0].number} has {ragged[0].actual_columns} values, but the header "
            f"has {width}; correct it, or leave such rows out with --drop-bad-rows (drop_bad_rows=True)"
        ) from error
    filled = np.logical_or.reduce([column.is_valid().to_numpy() for column in table.columns])
    if width == 1:  # in a single column, a blank row is a missing value
        filled = np.logical_or.accumulate(filled[::-1])[::-1]
    if filled.all() and not skipped:
        return table, above + 1 + np.arange(len(table))
    # For each row of the file, its row in the table. A ragged one becomes empty, so that it is not bridged.
    places = np.full(len(table) + len(skipped), -1)
    places[np.delete(np.arange(len(places)), skipped)] = np.arange(len(table))
    kept = np.append(filled, False)[places]
    kept[[row.number - 1 for row in ragged]] = True
    table = table.take(pyarrow.array(places[kept], mask=places[kept] < 0))
    return table, above + 1 + np.flatnonzero(kept)
