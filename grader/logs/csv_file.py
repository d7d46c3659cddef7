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
from grader.logs.table import LogTable
from grader.logs.text_file import BLOCK_BYTES, read_text
from grader.logs.values import DROP_ADVICE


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
    rows, ragged = _read_rows(body, delimiter, len(header))
    # A quote that is never closed takes in all later rows, which would vanish uncounted.
    unclosed = [row.number for row in ragged if row.text.count('"') % 2 and "\n" in row.text.strip()]
    if len(rows) and "\n" in str(rows.iloc[-1, -1]).strip() and not data.rstrip().endswith(b'"'):
        unclosed.append(rows.index[-1])
    if unclosed:
        raise InputError(f"{path}: a quote in row {start + unclosed[0]} is never closed; correct it")
    if ragged and not options.drop_bad_rows:
        raise InputError(
            f"{path}: row {start + ragged[0].number} has {ragged[0].actual_columns} values, "
            f"but the header has {len(header)}; {DROP_ADVICE}"
        )
    usual = "," if delimiter == ";" else "."  # semicolons part the columns where the comma is taken
    return LogTable.of_text(header, rows.set_axis(rows.index + start), path.name, options.decimal, usual)


def _head(data: bytes) -> list[bytes]:
    return data[:BLOCK_BYTES].splitlines(keepends=True)[:HEAD_ROWS]


def _delimiter(data: bytes) -> str:
    from clevercsv.detect import Detector  # slow to import, and only text files need it

    lines = [re.sub(rb" +", b" ", line.strip(b" \r\n")) for line in _head(data) if not line.startswith(b"#")]
    sample = b"\n".join(line[:1000] for line in lines[:40] if line).decode(errors="ignore")
    if re.fullmatch(r"[^,\n]+(\n-?\d+(,\d+)?)+", sample):  # one name: the commas under it are decimal marks
        return ";"
    dialect = Detector().detect(sample, delimiters=list(",;\t| "))
    return (dialect and dialect.delimiter) or ","


def _read_rows(
    body: pyarrow.Buffer, delimiter: str, width: int
) -> tuple[pd.DataFrame, list[pyarrow.csv.InvalidRow]]:
    """The rows that hold something, as text and numbered from 1; and those of another width."""
    skipped: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row.number - 1)
        if row.text.strip(f" \t{delimiter}") and not row.text.startswith("#"):
            ragged.append(row)
        return "skip"

    names = [str(at) for at in range(width)]
    rows = pyarrow.csv.read_csv(
        pyarrow.BufferReader(body),
        # Only on one thread does the reader know row numbers.
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pyarrow.string()), null_values=[""], strings_can_be_null=True
        ),
    ).to_pandas(types_mapper=pd.ArrowDtype)
    rows.index = 1 + np.delete(np.arange(len(rows) + len(skipped)), skipped)
    filled = rows.notna().any(axis=1)
    if width == 1:  # in a single column, a blank row is a missing value
        filled = filled[::-1].cummax()[::-1]
    # A ragged row stays as an empty one, so that its neighbours are not joined.
    empty = pd.Index([row.number for row in ragged], dtype="int64")
    return rows.reindex(rows.index[filled].union(empty)), ragged
