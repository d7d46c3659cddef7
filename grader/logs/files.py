"""Opening a log file as a table."""

import csv
from functools import cache
from pathlib import Path
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.dataset

from grader.errors import InputError
from grader.logs.csv_file import open_csv
from grader.logs.episodes import Steps
from grader.logs.options import ReadOptions, check_file_size, check_size
from grader.logs.table import Table, pair_table

OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npy", ".pkl", ".pt", ".h5", ".hdf5", ".zip")


def read_file(path: Path, options: ReadOptions) -> Steps:
    suffix = path.suffix.lower()
    try:
        check_file_size(path.stat().st_size)
        if suffix in (".parquet", ".pq"):
            return pair_table(_open_parquet(path), options)
        if suffix == ".npz":
            with ZipFile(path) as archive:
                return pair_table(_open_npz(archive), options)
        if suffix in OTHER_FORMATS or path.is_dir():
            raise InputError(f"{path} is not a CSV, Parquet or NPZ file, nor a Minari dataset")
        return pair_table(open_csv(path, options), options)
    except (OSError, EOFError, BadZipFile, ZlibError, csv.Error, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    finally:
        pyarrow.default_memory_pool().release_unused()  # Arrow would keep several times the file's size


def _open_parquet(path: Path) -> Table:
    dataset = pyarrow.dataset.dataset(path, partitioning="hive")
    rows = dataset.count_rows()

    @cache
    def column(name: str) -> pd.Series | np.ndarray:
        check_size(rows, column.cache_info().currsize + 1)
        values = dataset.to_table(columns=[name]).column(0)
        # Lists of one length are a 2-D array already; only others need an object for each row.
        is_lists = hasattr(values.type, "value_field") and pyarrow.types.is_primitive(values.type.value_type)
        if is_lists and rows and not values.null_count:
            lists = values.combine_chunks()
            if len(lists.value_lengths().unique()) == 1:
                return lists.flatten().to_numpy(zero_copy_only=False).reshape(rows, -1)
        return values.to_pandas()

    return Table(dataset.schema.names, column)


def _open_npz(archive: ZipFile) -> Table:
    @cache
    def column(name: str) -> np.ndarray:
        member = archive.getinfo(f"{name}.npy")
        check_file_size(member.file_size)
        try:
            with archive.open(member) as file:
                return np.atleast_1d(np.lib.format.read_array(file, allow_pickle=False))
        except ValueError as error:
            raise InputError(f"{name!r} must be a plain array of numbers or text: {error}") from error

    return Table([name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")], column)
