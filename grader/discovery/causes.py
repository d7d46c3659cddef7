"""The causes' columns, prepared once for every effect."""

from functools import cached_property
from itertools import combinations

import numpy as np
import torch

from grader.transitions import Transitions

BINS = 64
MAX_RELATIONS = 64
BLOCK = 2**13  # values that fit in the cache


def renumber(ids: np.ndarray) -> np.ndarray:
    """Whole numbers from 0, in the same order but with no gaps."""
    if ids.max() > 8 * len(ids):
        return np.unique(ids, return_inverse=True)[1]
    occurring = np.bincount(ids).astype(bool).nonzero()[0]
    numbers = np.empty(occurring[-1] + 1, dtype=np.int64)
    numbers[occurring] = np.arange(len(occurring))
    return numbers.take(ids)


def row_ids(columns: np.ndarray) -> np.ndarray:
    """For each row, a number from 0 that it shares with exactly the rows equal to it."""
    ids, count = np.zeros(len(columns), dtype=np.int64), 1
    for column in columns.T:
        whole = column.dtype.kind in "iub" and column.min() >= 0 and column.max() < len(column)
        codes = column if whole else np.unique(column, return_inverse=True)[1]
        levels = int(codes.max()) + 1
        ids, count = ids * levels + codes, count * levels
        if count > 2**31:  # before the next column can overflow
            ids = renumber(ids)
            count = int(ids.max()) + 1
            if count == len(ids):
                return ids
    return renumber(ids)


def rounding(values: np.ndarray) -> np.ndarray:
    """How far each value may be off. Doubles too are trusted to single precision, but not of their offset."""
    with np.errstate(over="ignore"):
        single = (values[:64].astype(np.float32) == values[:64]).all()
    return 2.5e-7 * (np.abs(values) if single else np.abs(values - values.mean()) + values.std())


def by_frequency(categories: np.ndarray, limit: int) -> np.ndarray:
    """Categories renumbered from the commonest down, so that their own numbers mean nothing."""
    _, first, ids, counts = np.unique(categories, return_index=True, return_inverse=True, return_counts=True)
    return np.minimum(np.lexsort((first, -counts)).argsort(), limit - 1)[ids]


def quantile_bins(values: np.ndarray, bins: int) -> np.ndarray:
    """Ordered bins of about equal size, as bytes. A value that fills a bin gets one of its own."""
    ordered = np.sort(values)
    rises = ordered[1:] > ordered[:-1]
    if np.count_nonzero(rises) < bins:
        edges = ordered[1:][rises]
    else:
        edges = ordered[np.arange(1, bins) * len(values) // bins]
        repeated = np.r_[False, edges[1:] == edges[:-1]]
        edges = np.unique(np.where(repeated, np.nextafter(edges, np.inf), edges))
        edges = edges[edges > ordered[0]]
    # With so few edges, comparing with each is several times faster than a binary search.
    blocks = np.array_split(np.ascontiguousarray(values), len(values) // BLOCK + 1)
    return np.concatenate([(block >= edges[:, None]).view(np.uint8).sum(0, np.uint8) for block in blocks])


class Causes:
    """The columns that vary. Sets of factors are Boolean masks over all the causes."""

    def __init__(self, data: Transitions, device: torch.device) -> None:
        side = data.factors.causes
        self.device, self.side, self.inputs = device, side, data.inputs
        self.next_states = data.targets[:, : data.factors.state_width]
        self.columns = np.flatnonzero((data.inputs != data.inputs[0]).any(0))
        self.categorical = side.levels > 0
        self.uses = np.eye(len(side.names), dtype=bool)[side.owner]  # [columns, factors]
        self.varies = self.uses[self.columns].any(0)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    @cached_property
    def codes(self) -> dict[int, np.ndarray]:
        """Each column as bytes: its quantile bins, or its categories, of which the rarest share the last."""
        codes = {}
        for column in self.columns.tolist():
            values = self.inputs[:, column]
            numbered = by_frequency(values, 256) if self.categorical[column] else quantile_bins(values, BINS)
            codes[column] = numbered.astype(np.uint8)
        return codes

    def projections(self) -> list[tuple[list[int], np.ndarray]]:
        """Columns and weights that give a next value exactly, such as x + v dt. Events often hang on one."""
        numeric = self.columns[~self.categorical[self.columns]]
        rows = slice(None, None, len(self.inputs) // 512 + 1)
        inputs, after = self.inputs[rows, numeric].astype(float), self.next_states[rows].astype(float)
        if not 1 < len(numeric) <= min(MAX_RELATIONS, len(inputs) // 4):
            return []
        inputs, after, scale = inputs - inputs.mean(0), after - after.mean(0), inputs.std(0) + 1e-300
        weights = np.linalg.lstsq(inputs / scale, after, rcond=1e-6)[0]
        exact = (after - inputs / scale @ weights).std(0) < 1e-5 * after.std(0)
        used = np.abs(weights) > 1e-4 * after.std(0)
        chosen = np.flatnonzero(exact & (used.sum(0) > 1))
        return [(numeric[used[:, c]].tolist(), (weights[:, c] / scale)[used[:, c]]) for c in chosen]

    def relations(self) -> list[tuple[int, int]]:
        """Pairs of like columns, such as two bodies' x: what matters is often how they compare."""
        side, inputs = self.side, self.inputs[:: len(self.inputs) // 1024 + 1]
        place = {column: index for columns in side.columns for index, column in enumerate(columns.tolist())}
        low, high = inputs.min(0).astype(float), inputs.max(0).astype(float)

        def alike(first: int, second: int) -> bool:
            few, many = sorted(side.levels[[first, second]].tolist())
            if many:
                return few > 2 and many - few <= 1
            overlap = min(high[first], high[second]) - max(low[first], low[second])
            span = max(high[first], high[second]) - min(low[first], low[second])
            return place[first] == place[second] and 4 * overlap > span

        if len(self.columns) > MAX_RELATIONS:
            return []
        pairs = [
            (a, b)
            for a, b in combinations(self.columns.tolist(), 2)
            if side.owner[a] != side.owner[b] and alike(a, b)
        ]
        pairs.sort(key=lambda pair: -min(len(side.columns[side.owner[column]]) for column in pair))
        return pairs[:MAX_RELATIONS]
