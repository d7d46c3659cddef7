"""A table with a cell for each joint value of the parents: it finds parity and other pure interactions."""

import numpy as np
import torch

from grader.discovery.causes import Causes
from grader.discovery.counts import CountCode

MAX_INDICATORS = 256
COARSE_BINS = 4


class Indicators:
    """Each factor as one variable with few values, and a 0/1 column for each value."""

    def __init__(self, causes: Causes) -> None:
        self.values = np.zeros((causes.uses.shape[1], len(causes.inputs)), dtype=np.int64)
        for column, codes in causes.codes.items():
            coarse = codes if causes.categorical[column] else codes * COARSE_BINS // (codes.max() + 1)
            factor = causes.side.owner[column]
            self.values[factor] = _renumber(self.values[factor] * (coarse.max() + 1) + coarse)
        self.levels = self.values.max(1) + 1
        order = np.argsort(self.levels, kind="stable")
        order = order[self.levels[order] > 1]
        small = np.sort(order[self.levels[order].cumsum() <= MAX_INDICATORS])
        self.owner = np.repeat(small, self.levels[small])
        self.starts = self.levels[small].cumsum() - self.levels[small]
        self.positions = causes.tensor((self.values[small] + self.starts[:, None]).T)

    def matrix(self, rows: np.ndarray) -> torch.Tensor:
        positions = self.positions[torch.from_numpy(rows)]
        return torch.zeros(len(rows), len(self.owner), device=positions.device).scatter_(1, positions, 1.0)


class Table:
    def __init__(self, indicators: Indicators, rows: np.ndarray, labels: np.ndarray, code: CountCode) -> None:
        self.indicators, self.rows, self.labels, self.code = indicators, rows, labels, code
        self.values, self.classes = indicators.values[:, rows], int(labels.max()) + 1
        self.cells: dict[tuple[int, ...], np.ndarray] = {(): np.zeros(len(rows), dtype=np.int64)}

    def _cells(self, parents: tuple[int, ...]) -> np.ndarray:
        if parents not in self.cells:
            *rest, last = parents
            self.cells[parents] = _renumber(
                self._cells(tuple(rest)) * self.indicators.levels[last] + self.values[last]
            )
        return self.cells[parents]

    def _length(self, parents: np.ndarray) -> float:
        cells = self._cells(tuple(np.flatnonzero(parents).tolist()))
        size = int(cells.max()) + 1
        counts = np.bincount(self.labels * size + cells, minlength=self.classes * size)
        return float(self.code(counts.reshape(self.classes, size)).sum())

    def lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        lengths = np.array([self._length(parents) for parents in parent_sets])
        self.cells = {(): self.cells[()]}
        return lengths

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> np.ndarray:
        """Add the pair whose joint table is the shortest, if it beats both of its members."""
        indicators = self.indicators
        if len(indicators.starts) < 2:
            return parents
        rows, labels = self.rows[: 2**14], self.labels[: 2**14]
        groups = (indicators.matrix(rows[labels == label]) for label in range(self.classes))
        counts = torch.stack([group.T @ group for group in groups]).long().cpu().numpy()
        lengths = np.add.reduceat(np.add.reduceat(self.code(counts), indicators.starts), indicators.starts, 1)
        factors, alone = indicators.owner[indicators.starts], lengths.diagonal()
        base = self.code(np.bincount(labels))
        joint = np.minimum(base, np.minimum(alone[:, None], alone)) - lengths
        joint[~np.outer(candidates[factors], candidates[factors])] = 0
        joint[np.outer(parents[factors], parents[factors])] = 0
        pair = np.unravel_index(joint.argmax(), joint.shape)
        wanted = parents.copy()
        wanted[factors[list(pair)]] |= joint[pair] > 2 * price
        return wanted


def _renumber(ids: np.ndarray) -> np.ndarray:
    if ids.max() > 8 * len(ids):
        return np.unique(ids, return_inverse=True)[1]
    return ((np.bincount(ids) > 0).cumsum() - 1)[ids]
