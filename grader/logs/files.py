"""From paths and patterns to the steps in those files."""

import csv
import glob
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import pyarrow
from natsort import natsorted

from grader.core.errors import InputError
from grader.logs import formats
from grader.logs.csv_file import open_csv
from grader.logs.episodes import Steps, join_steps
from grader.logs.options import ReadOptions, check_file_size, check_size
from grader.logs.table import LogTable, pair_table
from grader.logs.text_file import COMPRESSIONS

OTHER_FORMATS = (".json", ".npy", ".pkl", ".pickle", ".pt", ".pth", ".mat", ".zip", ".xz")


def read_files(sources: Iterable[str | PathLike[str]], options: ReadOptions) -> Steps:
    """The steps in `sources`, which are paths or glob patterns, read as `options` say."""
    paths = [path for source in sources for path in _expand(Path(source).expanduser())]
    parts, rows = [], 0
    for path in dict.fromkeys(paths):
        try:
            check_file_size(path.stat().st_size)
            with _open(path, options) as table:
                # Files in different folders often share their name.
                name = str(path) if len(paths) > 1 else path.name
                steps = pair_table(replace(table, name=name), options)
        except (OSError, EOFError, BadZipFile, ZlibError, csv.Error, pyarrow.ArrowException) as error:
            raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
        except InputError as error:
            if len(paths) == 1 or path.name in str(error):
                raise
            raise InputError(f"{path}: {error}") from error
        parts.append(steps)
        rows += len(steps.states)
        check_size(rows, len(steps.states.columns) + len(steps.actions.columns))
    del table
    pyarrow.default_memory_pool().release_unused()  # Arrow would keep several times the files' size
    return join_steps(parts)


def _expand(path: Path) -> list[Path]:
    found = [] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    return [Path(name) for name in natsorted(found)] or [path]


def _open(path: Path, options: ReadOptions) -> AbstractContextManager[LogTable]:
    suffix = (path.with_suffix("") if path.suffix in COMPRESSIONS else path).suffix.lower()
    if suffix in (".parquet", ".pq") or (path.is_dir() and any(path.rglob("*.parquet"))):
        return nullcontext(formats.open_parquet(path))
    if suffix == ".npz":
        return formats.open_npz(path)
    if suffix in (".h5", ".hdf5"):
        return formats.open_hdf5(path)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return nullcontext(formats.open_spreadsheet(path, options))
    if suffix in (".jsonl", ".ndjson"):
        return nullcontext(formats.open_json_lines(path, options))
    if path.is_dir():
        raise InputError(f"{path} is a folder: name the files in it, as in '{path / '*.csv'}'")
    if suffix in OTHER_FORMATS:
        raise InputError(f"{path} is not delimited text, a spreadsheet, JSON Lines, Parquet, NPZ or HDF5")
    return nullcontext(open_csv(path, options))
