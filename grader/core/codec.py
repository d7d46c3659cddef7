"""Values in their own form (arrays, nested dicts, labels) to and from flat rows of numbers.

In a row, a categorical column holds an index from 0 and a continuous column holds its value. A codec is
plain data, so a saved agent reads and writes an environment's spaces without that environment.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, reduce
from math import isfinite, prod
from operator import getitem
from typing import Any, Self
from unicodedata import normalize

import numpy as np
from gymnasium import spaces

from grader.core.errors import InputError

MAX_COLUMNS = 2048
MAX_LEVELS = 10_000
SHORT_WORDS = ("on", "no", "up", "ok", "go", "in")
SMALLEST_IMAGE = 64  # values
FEW_VALUES = 32  # an integer column with at most this many values is categorical


@dataclass(frozen=True)
class Leaf:
    """One scalar or array. Each list has an entry for each column."""

    shape: list[int]
    dtype: str  # a NumPy name; "object" where the labels are text or of several types
    labels: list[list[Any]]  # a categorical column's values in index order; empty if continuous
    low: list[float]
    high: list[float]

    @cached_property
    def _indices(self) -> list[tuple[int, dict[Any, int]]]:
        return [(c, {v: i for i, v in enumerate(values)}) for c, values in enumerate(self.labels) if values]

    def encode(self, value: Any, name: str) -> list[float]:
        """The columns of `value`, with categories as indices. An error calls the value `name`."""
        row = np.asarray(value, dtype=object if self.dtype == "object" else None).ravel().tolist()
        if len(row) != len(self.labels):
            raise InputError(f"{name} has {len(row)} values, but should have {len(self.labels)}")
        for column, index in self._indices:
            label = row[column]
            row[column] = index[label] if label in index else self._respelled(label, column, name)
        return row

    def _respelled(self, label: Any, column: int, name: str) -> int:
        """A log keeps one spelling of each label, and may hold a switch's 0.1 in single precision."""
        is_rounded = isinstance(label, float) and self.dtype == "float32"
        key = float(np.float32(label)) if is_rounded else fold_label(label)
        known = [fold_label(own) for own in self.labels[column]]
        if known.count(key) != 1:
            raise InputError(f"{name} holds {label!r}, which is not one of its {len(known)} values")
        return known.index(key)

    def decode(self, row: np.ndarray) -> Any:
        """The scalar or array that this leaf's columns, `row`, stand for."""
        whole = np.dtype(self.dtype).kind in "iub"
        values = (row.round() if whole else row).tolist()
        for column, _ in self._indices:
            values[column] = self.labels[column][int(row[column])]
        array = np.array(values, dtype=self.dtype).reshape(self.shape)
        return array[()] if self._indices and not self.shape else array

    def space(self) -> spaces.Space:
        """The Gymnasium space of this leaf's values."""
        for labels in filter(None, self.labels):
            if not isinstance(labels[0], int) or labels != list(range(labels[0], labels[0] + len(labels))):
                raise InputError(f"a Gymnasium space counts its categories, so it cannot hold {labels[:6]}")
        if not all(self.labels) or self.dtype == "bool":
            low, high = (_as_bound(bound, self.dtype).reshape(self.shape) for bound in (self.low, self.high))
            return spaces.Box(low, high, dtype=low.dtype.type)
        first, count = (np.reshape([part(own) for own in self.labels], self.shape) for part in (min, len))
        if not self.shape:
            return spaces.Discrete(int(count), start=int(first))
        if self.dtype == "int8" and all(own == [0, 1] for own in self.labels):
            return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)
        return spaces.MultiDiscrete(count, self.dtype, start=first)


Tree = Leaf | dict[str, "Tree"] | tuple["Tree", ...]
Path = tuple[str | int, ...]


class Codec:
    """Turns the values of one space into flat rows, and back.

    Args:
        tree: The leaves, nested in dicts and tuples as the values are. A row has their columns in order.
        name: What errors call a value, such as "observation".

    Attributes:
        width: The number of columns.
        levels: For each column, its number of categories, or 0 if it is continuous.
        labels: For each column, the values of its categories.
        low: The least value of each column in a row.
        high: The greatest value of each column in a row.
    """

    def __init__(self, tree: Tree, name: str = "value") -> None:
        self.tree, self.name = tree, name
        self.leaves = list(_walk(tree, ()))
        self._names = [".".join(map(str, (name, *path))) for path, _ in self.leaves]
        columns = [c for _, leaf in self.leaves for c in zip(leaf.labels, leaf.low, leaf.high, strict=True)]
        self.width, self.labels = len(columns), [labels for labels, _, _ in columns]
        self.levels = np.array([len(labels) for labels, _, _ in columns], dtype=np.int64)
        self.low = np.array([0 if labels else low for labels, low, _ in columns], dtype=float)
        self.high = np.array([len(labels) - 1 if labels else top for labels, _, top in columns], dtype=float)

    @classmethod
    def from_space(cls, space: spaces.Space, name: str = "value") -> Self:
        """The codec of a Gymnasium `space`, whose values errors call `name`."""
        return cls(_from_space(space, name), name)

    def space(self) -> spaces.Space:
        """A space with this codec's values."""
        return _to_space(self.tree)

    def encode(self, value: Any) -> np.ndarray:
        """`value` as a new float64 row, so that an environment may change it in place afterwards."""
        row: list[float] = []
        for (path, leaf), label in zip(self.leaves, self._names, strict=True):
            part = value
            try:
                for key in path:
                    part = part[key]
            except (KeyError, IndexError, TypeError):
                raise InputError(f"{label} is missing") from None
            row += leaf.encode(part, label)
        encoded = np.array(row, dtype=float)
        if not all(map(isfinite, encoded.tolist())):
            raise InputError(f"{self.name} is NaN or infinite in column {np.isfinite(encoded).argmin()}")
        return encoded

    def encode_batch(self, values: Any) -> np.ndarray:
        """Rows, [..., columns], from numeric `values` with any leading axes. They are not checked."""
        parts = [(np.asarray(reduce(getitem, path, values), float), leaf.shape) for path, leaf in self.leaves]
        return (
            np.concatenate([a.reshape(*a.shape[: a.ndim - len(own)], -1) for a, own in parts], -1)
            - self.offsets
        )

    def decode(self, row: np.ndarray) -> Any:
        """The value that `row` stands for, clipped into the bounds."""
        row = np.minimum(np.maximum(row, self.low), self.high)  # np.clip takes five times as long
        if isinstance(self.tree, Leaf):
            return self.tree.decode(row)
        return self.build(lambda leaf, columns: leaf.decode(row[columns]))

    def admitting(self, rows: np.ndarray) -> Self:
        """This codec without the bounds that `rows` break, and in double precision where they need it."""

        def widened(leaf: Leaf, columns: slice) -> Leaf:
            own, low, high = rows[:, columns], self.low[columns], self.high[columns]
            slack = 1e-6 * np.abs(own)
            broken = ((own + slack < low) | (own - slack > high)).any(0)
            dtype = "float64" if leaf.dtype == "float32" and not is_single(own) else leaf.dtype
            low, high = np.where(broken, -np.inf, leaf.low), np.where(broken, np.inf, leaf.high)
            return replace(leaf, dtype=dtype, low=low.tolist(), high=high.tolist())

        return type(self)(self.build(widened), self.name)

    @cached_property
    def offsets(self) -> np.ndarray:
        """What to add to a row to get a space's own numbers, where categories do not count from 0."""
        firsts = [labels[0] if labels else 0 for labels in self.labels]
        return np.array([first if isinstance(first, int) else 0 for first in firsts], dtype=float)

    def build(self, make: Callable[[Leaf, slice], Any]) -> Any:
        """The tree, with `make(leaf, its columns)` in place of each leaf."""
        start = 0

        def build(tree: Tree) -> Any:
            nonlocal start
            if isinstance(tree, dict):
                return {key: build(branch) for key, branch in tree.items()}
            if isinstance(tree, tuple):
                return tuple(map(build, tree))
            start += len(tree.labels)
            return make(tree, slice(start - len(tree.labels), start))

        return build(self.tree)

    def groups(self, prefix: str) -> dict[str, list[int]]:
        """The columns of the default factors, by name.

        A Dict key is one factor. So is each entry of a bare array, which is named by `prefix` and its index.
        """
        if isinstance(self.tree, Leaf):
            return {f"{prefix}{column}": [column] for column in range(self.width)}
        groups, start = {}, 0
        for path, leaf in self.leaves:
            name = ".".join(map(str, path))
            groups[name if isinstance(path[0], str) else prefix + name] = [
                *range(start, start + len(leaf.labels))
            ]
            start += len(leaf.labels)
        return groups

    def to_plain(self) -> dict[str, Any]:
        """This codec as built-in types, for a checkpoint."""
        return {"name": self.name, "tree": _to_plain(self.tree)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        """The codec that `to_plain` turned into `plain`."""
        return cls(_from_plain(plain["tree"]), plain["name"])


def is_single(values: np.ndarray) -> bool:
    """Whether single precision holds all of `values` exactly."""
    with np.errstate(over="ignore"):
        return bool((values.astype(np.float32) == values).all())


def fold_label(label: Any) -> Any:
    """What the spellings of a label share. Case tells symbols apart, such as a and A, or mW and MW."""
    if not isinstance(label, str):
        return label
    text = " ".join(normalize("NFKC", label).split())
    word = text.casefold().removesuffix(".")
    is_short = sum(map(str.isalpha, word)) <= 2 and word not in SHORT_WORDS
    return text if is_short or re.search("[a-z][A-Z]", text) else word


def builtin(value: Any) -> Any:
    """`value` as a Python scalar if it is a NumPy one, which a checkpoint cannot hold; else unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def _as_bound(bound: list[float], dtype: str) -> np.ndarray:
    if np.dtype(dtype).kind not in "iu":
        return np.array(bound, dtype)
    limits = np.iinfo(dtype)  # as floats, the widest integers' own limits round to beyond them
    return np.array([int(min(max(value, limits.min), limits.max)) for value in bound], dtype)


def _walk(tree: Tree, path: Path) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(tree, Leaf):
        yield path, tree
    else:
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _walk(branch, (*path, key))


def _to_plain(tree: Tree) -> dict[str, Any]:
    if isinstance(tree, dict):
        return {"dict": {key: _to_plain(branch) for key, branch in tree.items()}}
    return {"tuple": list(map(_to_plain, tree))} if isinstance(tree, tuple) else asdict(tree)


def _from_plain(plain: Mapping[str, Any]) -> Tree:
    if "dict" in plain:
        return {key: _from_plain(branch) for key, branch in plain["dict"].items()}
    return tuple(map(_from_plain, plain["tuple"])) if "tuple" in plain else Leaf(**plain)


def _to_space(tree: Tree) -> spaces.Space:
    if isinstance(tree, dict):  # from a list, since Gymnasium would sort a dict's keys
        return spaces.Dict([(key, _to_space(branch)) for key, branch in tree.items()])
    return spaces.Tuple(map(_to_space, tree)) if isinstance(tree, tuple) else tree.space()


def _from_space(space: spaces.Space, name: str) -> Tree:
    if isinstance(space, spaces.Dict):
        return {builtin(key): _from_space(part, f"{name}.{key}") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_from_space(part, f"{name}.{index}") for index, part in enumerate(space))
    low: Any
    high: Any
    if isinstance(space, spaces.Discrete):
        low, high = space.start, space.start + space.n - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        low, high = space.low, space.high
    else:
        raise InputError(
            f"{name} is a {type(space).__name__} space, but factors must be numbers or categories: "
            "wrap the environment so that it gives Box, Discrete, MultiDiscrete or MultiBinary values"
        )
    shape, dtype, is_box = list(np.shape(low)), np.dtype(space.dtype), isinstance(space, spaces.Box)
    is_pixels = len(shape) >= 2 and dtype == np.uint8 and np.max(high) == 255
    if is_box and (is_pixels or (len(shape) >= 3 and prod(shape) >= SMALLEST_IMAGE)):
        raise InputError(f"{name} looks like an image {tuple(shape)}: wrap the environment to give variables")
    if prod(shape) > MAX_COLUMNS:
        raise InputError(f"{name} has {prod(shape):,} columns; the limit is {MAX_COLUMNS:,}")
    low, high = np.ravel(low).astype(float), np.ravel(high).astype(float)
    counts = high - low + 1
    if not is_box and counts.max() > MAX_LEVELS:
        raise InputError(f"{name} has {int(counts.max()):,} categories; the limit is {MAX_LEVELS:,}")
    categorical = (dtype.kind in "iub") & (counts <= (FEW_VALUES if is_box else MAX_LEVELS))
    labels = [
        list(range(int(first), int(last) + 1)) if few else []
        for first, last, few in zip(low, high, categorical, strict=True)
    ]
    return Leaf(shape, dtype.name, labels, low.tolist(), high.tolist())
