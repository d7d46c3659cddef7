"""Arrays, frames and dicts in one form: flat columns, and the tree of factors that they fill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any, Self

import numpy as np
import pandas as pd

from grader.core.codec import Codec, Leaf, Tree
from grader.core.errors import InputError
from grader.logs.cells import on_cpu, stack_arrays
from grader.logs.names import pair_names
from grader.logs.options import check_size
from grader.logs.origin import Origin


@dataclass(frozen=True)
class ColumnSet:
    """States, actions or next states as they were logged: nothing is checked or encoded yet."""

    role: str
    tree: Tree
    columns: list[pd.Series]  # each is named as messages should name it
    rows: np.ndarray  # the positions in use
    origin: Origin
    groups: dict[str, list[int]]  # each factor's columns
    declared: bool = False  # the tree has its labels and bounds from a space

    @classmethod
    def of(cls, value: Any, role: str, origin: Origin | str = "") -> Self:
        """The columns of `value`, which messages call `role`. If `origin` is a name, rows count from 0."""
        tree, columns = ({}, []) if value is None else _flatten(value, role, None)
        if len({len(column) for column in columns}) > 1:
            short, *_, long = sorted(columns, key=len)
            raise InputError(
                f"in {role}, {short.name!r} has {len(short)} rows, but {long.name!r} has {len(long)}"
            )
        rows = np.arange(len(columns[0]) if columns else 0)
        origin = Origin.of(rows, origin) if isinstance(origin, str) else origin
        return cls(role, tree, columns, rows, origin, Codec(tree).groups(_prefix(role)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The rows of all `parts`, end to end, in the first one's order of columns."""
        parts = [part.ordered_like(parts[0]) for part in parts]
        starts = np.cumsum([0, *(len(part.origin.numbers) for part in parts)])
        columns = zip(*(part.columns for part in parts), strict=True)
        return replace(
            parts[0],
            columns=[pd.concat(pieces, ignore_index=True).rename(pieces[0].name) for pieces in columns],
            rows=np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=False)]),
            origin=Origin.join([part.origin for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> Self:
        """Only these `rows` of those in use."""
        return replace(self, rows=self.rows[rows]) if self.columns else self

    def ordered_like(self, other: "ColumnSet") -> Self:
        """The columns in the order of `other`: by name, or by position where the names do not tell."""
        ours, theirs = self.groups, other.groups
        if not ours.keys() & theirs.keys() and len(ours) == len(theirs):
            paired = pair_names(list(theirs), list(ours))
            if paired and sum(map(len, ours.values())) == len(other.columns):
                ours = {name: ours[own] for name, own in zip(theirs, paired, strict=True)}
        like = replace(self, tree=other.tree, groups=theirs)
        if ours.keys() & theirs.keys():
            for name in theirs | ours:
                if len(ours.get(name, ())) != len(theirs.get(name, ())):
                    raise InputError(
                        f"{name!r} has {len(theirs.get(name, ()))} columns in {other.role}, "
                        f"but {len(ours.get(name, ()))} in {self.role}"
                    )
            return replace(like, columns=[self.columns[c] for n in theirs for c in ours[n]])
        if len(self.columns) != len(other.columns):
            raise InputError(
                f"{other.role} have {len(other.columns)} columns, but {self.role} {len(self.columns)}"
            )
        return like


def is_episodes(value: Any, otherwise_bounded: bool) -> bool:
    """Whether a value has an item for each episode, as opposed to one for each step."""
    if isinstance(value, np.ndarray) and (value.dtype != object or value.ndim != 1):
        return value.ndim == 3
    if not isinstance(value, list | tuple | np.ndarray) or not len(value):
        return False
    if isinstance(value[0], Mapping):
        return not otherwise_bounded
    rank = _array(value[0], "an episode").ndim
    return rank > 1 or (rank == 1 and not otherwise_bounded and len(set(map(np.size, value))) > 1)


def join_episodes(episodes: Any, role: str) -> tuple[ColumnSet, np.ndarray]:
    """The columns of all the `episodes`, and each one's number of rows."""
    try:
        lengths = np.array([_length(episode) for episode in episodes])
        joined = _concatenate([episode for episode, rows in zip(episodes, lengths, strict=True) if rows])
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(f"{role} must be a list of episodes that have the same columns: {error}") from error
    sources = np.repeat(np.arange(len(lengths)), lengths)
    numbers = np.arange(len(sources)) - (np.cumsum(lengths) - lengths)[sources]
    origin = Origin(numbers, sources, [f"episode {at}" for at in range(len(lengths))])
    return ColumnSet.of(joined, role, origin), lengths


def _length(episode: Any) -> int:
    return max(map(_length, episode.values())) if isinstance(episode, Mapping) else len(episode)


def _concatenate(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Mapping):
        return {key: _concatenate([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], pd.DataFrame | pd.Series):
        return pd.concat(parts, ignore_index=True)
    return np.concatenate([_array(part, "an episode") for part in parts])


def _flatten(value: Any, role: str, name: str | None) -> tuple[Tree, list[pd.Series]]:
    """`name` is None at the top, where each column is a factor; further down, an array is one factor."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        value = {key: [step.get(key) for step in value] for key in value[0]}
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if name is None and isinstance(value, pd.Series) and value.name is not None:
        value = value.to_frame()
    value = stack_arrays(value)
    is_frame = isinstance(value, pd.DataFrame)
    if isinstance(value, Mapping) or (is_frame and name is None and value.columns.dtype.kind != "i"):
        tree: dict[str, Tree] = {}
        columns = []
        for key, part in value.items():
            if str(key) in tree:
                raise InputError(f"two columns of {role} are named {key!r}; rename one")
            tree[str(key)], more = _flatten(part, role, f"{name}.{key}" if name else str(key))
            columns += more
        return tree, columns
    if is_frame:
        shape, columns = [value.shape[1]], [column for _, column in value.items()]
    elif isinstance(value, pd.Series | pd.Categorical):
        shape, columns = [], [pd.Series(value)]
    else:
        array = _array(value, name or role)
        if not 1 <= array.ndim <= 3:
            raise InputError(
                f"{name or role} must have a row of variables for each step, not shape {array.shape}"
            )
        shape = list(array.shape[1:])
        check_size(len(array), prod(shape))
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        columns = [pd.Series(column, copy=False) for column in native.reshape(len(array), prod(shape)).T]
    if name is None:
        columns = [column.rename(f"{_prefix(role)}{at}") for at, column in enumerate(columns)]
    elif not is_frame:
        columns = [column.rename(f"{name}[{at}]" if shape else name) for at, column in enumerate(columns)]
    width = len(columns)
    return Leaf(shape, "object", [[]] * width, [-inf] * width, [inf] * width), columns


def _array(value: Any, name: str) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, value.data)
    value = on_cpu(value)
    is_objects = isinstance(value, pd.Series | np.ndarray) and value.ndim == 1 and value.dtype == object
    if is_objects and len(value) and np.ndim(next(iter(value))):
        value = list(value)  # NumPy stacks the arrays of a list, but not those of an array
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"the rows of {name} are not all of one length") from error
    # NumPy would turn the numbers of a list that also holds text into text.
    return np.array(value, dtype=object) if array.dtype.kind == "U" and isinstance(value, list) else array


def _prefix(role: str) -> str:
    return "a" if role == "actions" else "s"
