"""Parquet, NPZ, HDF5, spreadsheets and JSON Lines, each opened as a table by its own library."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.dataset
from natsort import natsorted

from grader.core.errors import InputError, unknown
from grader.logs.header import HEAD_ROWS, find_header
from grader.logs.names import column_names, matches
from grader.logs.options import ReadOptions, check_file_size, check_size, check_values
from grader.logs.table import LogTable
from grader.logs.text_file import read_text
from grader.logs.values import DROP_ADVICE


def open_parquet(path: Path) -> LogTable:
    """The table in the Parquet file at `path`, or in the parts of that folder."""
    files = natsorted(pyarrow.dataset.dataset(path).files)  # part-2 comes before part-10
    dataset = pyarrow.dataset.dataset(files, partitioning="hive", partition_base_dir=path.as_posix())
    rows, read = dataset.count_rows(), []

    def column(name: str) -> pd.Series:
        read.append(name)
        check_size(rows, len(read))
        return dataset.to_table(columns=[name]).column(0).to_pandas()

    return LogTable(dataset.schema.names, column)


@contextmanager
def open_npz(path: Path) -> Iterator[LogTable]:
    """The arrays in the NPZ file at `path`, while it is open. Nothing is unpickled."""

    def column(name: str) -> np.ndarray:
        check_file_size(archive.getinfo(f"{name}.npy").file_size)
        try:
            with archive.open(f"{name}.npy") as file:
                return np.atleast_1d(np.lib.format.read_array(file, allow_pickle=False))
        except ValueError as error:
            raise InputError(f"{name!r} must be a plain array of numbers or text: {error}") from error

    with ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        yield LogTable(names, column)


@contextmanager
def open_hdf5(path: Path) -> Iterator[LogTable]:
    """The datasets in the HDF5 file at `path`, by names such as "infos/qpos", while it is open."""
    import h5py

    def column(name: str) -> np.ndarray:
        if file[name].external or file[name].is_virtual:
            raise InputError(f"{name!r} is stored outside {path}: copy it into the file")
        check_values(file[name].size, path)
        check_file_size(file[name].nbytes)
        return file[name][()]

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)  # this follows no links to other files
        arrays = [name for name in natsorted(names) if getattr(file[name], "shape", None)]
        yield LogTable(arrays, column)


def open_spreadsheet(path: Path, options: ReadOptions) -> LogTable:
    """The table in the workbook at `path`: on the sheet that `options` name, or that has their columns."""
    from python_calamine import CalamineError

    if is_zipfile(path):
        with ZipFile(path) as archive:
            check_file_size(sum(member.file_size for member in archive.infolist()))
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    heads = {name: sheet.head(HEAD_ROWS).map(str).to_numpy().tolist() for name, sheet in sheets.items()}
    if options.sheet is not None and options.sheet not in heads:
        raise unknown("sheet", options.sheet, heads)

    def fit(name: str) -> tuple[int, bool]:
        cells = [cell for row in heads[name][:30] for cell in row]
        return sum(bool(matches(part, cells)) for part in column_names(options)), len(heads[name]) > 2

    best = [options.sheet] if options.sheet else [n for n in heads if fit(n) == max(map(fit, heads))]
    if len(best) > 1:
        raise InputError(f"{path} has the sheets {', '.join(best)}: choose one with --sheet (sheet=)")
    header, start = find_header(heads[best[0]], options, path.name)
    rows = sheets[best[0]].iloc[start:]
    rows = rows.mask(rows == "").dropna(how="all")
    return LogTable.of_text(header, rows.set_axis(rows.index + 1), path.name, options.decimal, None)


def open_json_lines(path: Path, options: ReadOptions) -> LogTable:
    """The objects on the lines of the file at `path`, read as `options` say. Nested keys join with dots."""
    records = {}
    for number, line in enumerate(read_text(path, options.encoding).splitlines(), 1):
        if not line.strip():
            continue
        try:
            records[number] = {**json.loads(line)}
        except (ValueError, TypeError, RecursionError) as error:
            if not options.drop_bad_rows:
                raise InputError(
                    f"row {number} of {path.name} is not a JSON object; {DROP_ADVICE}"
                ) from error
            records[number] = {}
    rows = pd.json_normalize(list(records.values())).set_axis(list(records))
    return LogTable.of_text(list(rows), rows, path.name, options.decimal, ".")
