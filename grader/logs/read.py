"""Any kind of log, to transitions."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from grader.errors import InputError
from grader.logs.encode import Log, encode
from grader.logs.episodes import pair_arrays
from grader.logs.files import read_file
from grader.logs.minari_dataset import is_minari, read_minari
from grader.logs.options import ReadOptions, check_names
from grader.logs.table import Table, column_names, pair_table


def read_log(source: Any, actions: Any = None, next_states: Any = None, **options: Any) -> Log:
    """Read states, with `actions` and `next_states` beside them, or one table, file or dataset of all three.

    The options are the fields of `ReadOptions`.
    """
    check_names(options)
    how = ReadOptions(**{name: value for name, value in options.items() if value is not None})
    is_stored = isinstance(source, str | PathLike) or is_minari(source)
    if not is_stored and not column_names(how):
        steps = pair_arrays(source, actions, next_states, how)
    elif actions is not None or next_states is not None:
        raise InputError("give one table and name its columns (state=, action=), or give arrays and no names")
    elif is_minari(source):
        steps = read_minari(source, how)
    elif is_stored:
        steps = read_file(Path(source).expanduser(), how)
    elif isinstance(source, pd.DataFrame | Mapping):
        steps = pair_table(Table.of(source), how)
    else:
        raise InputError(
            f"columns can be named in a file, a data frame or a dict, not {type(source).__name__}"
        )
    return encode(steps, how)
