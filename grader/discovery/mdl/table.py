"""A table with a cell for each joint value of the parents: it finds parity and other pure interactions."""

from typing import NamedTuple

import numpy as np
import torch

from grader.discovery.discrete import COARSE_BINS, coarse_factors, renumber
from grader.discovery.mdl.causes import Causes
from grader.discovery.mdl.counts import MultinomialCode

MAX_INDICATORS, FEW_INDICATORS = 256, 64
SCREEN_ROWS = 2**14
FACTOR_COST = 1.0  # nats for each parent of a table or a softmax
MATCHING_COST = 3.0  # nats that matching must show before it counts
CHANGE_RATE = 0.1  # how often changing a true parent alone is expected to change the label


class Indicators:
    """Each factor as one variable with few values, and a 0/1 column for each value.

    If there are too many values, only the factors with the fewest get such columns.

    Args:
        causes: The causes.

    Attributes:
        values: [causes, rows].
        levels: The number of values of each cause.
        owner: For each 0/1 column, the index of its factor.
        starts: The first 0/1 column of each factor that has them.
    """

    def __init__(self, causes: Causes) -> None:
        self.causes = causes
        self.values = coarse_factors(causes.variables, COARSE_BINS)
        self.levels = self.values.max(1).astype(int) + 1
        order = np.argsort(self.levels, kind="stable")
        order = order[self.levels[order] > 1]
        small = np.sort(order[self.levels[order].cumsum() <= MAX_INDICATORS])
        self.owner = np.repeat(small, self.levels[small])
        self.starts = self.levels[small].cumsum() - self.levels[small]

    def matrix(self, rows: np.ndarray) -> torch.Tensor:
        """Build the one-hot matrix.

        Args:
            rows: The indices of the rows.

        Returns:
            [rows, 0/1 columns].
        """
        positions = self.causes.tensor(self.values[self.owner[self.starts], rows[:, None]] + self.starts)
        return torch.zeros(len(rows), len(self.owner), device=positions.device).scatter_(1, positions, 1.0)


class TableSummary(NamedTuple):
    """What the table of one parent set shows.

    Attributes:
        length: The length of the labels in nats.
        cells: The number of cells that hold rows.
        conflicts: The number of distinct labels beyond the first in each cell, summed over the cells.
        eventful: The number of cells that hold a label other than the commonest.
    """

    length: float
    cells: int
    conflicts: int
    eventful: int


class ContingencyTable:
    """Labels, coded separately for each joint value of the parents.

    Args:
        indicators: The causes as variables with few values.
        rows: The indices of the rows.
        labels: The class of each of those rows, from 0.
        code: The code for the labels in one group of rows.
    """

    def __init__(
        self, indicators: Indicators, rows: np.ndarray, labels: np.ndarray, code: MultinomialCode
    ) -> None:
        self.indicators, self.rows, self.labels, self.code = indicators, rows, labels, code
        self.classes = int(labels.max()) + 1
        self.summaries: dict[bytes, TableSummary] = {}
        self.path: list[tuple[int, np.ndarray]] = [(-1, np.zeros(len(rows), dtype=np.int64))]

    def _cells(self, parents: np.ndarray) -> np.ndarray:
        """Each row's cell. Neighbouring sets share their first factors, so the last path is kept."""
        for depth, factor in enumerate(np.flatnonzero(parents).tolist(), 1):
            if depth == len(self.path) or self.path[depth][0] != factor:
                cells = self.path[depth - 1][1]
                if cells.max() + 1 < len(cells):  # or else every row has a cell to itself already
                    values = self.indicators.values[factor].take(self.rows)
                    cells = renumber(cells * self.indicators.levels[factor] + values)
                self.path[depth:] = [(factor, cells)]
        return self.path[parents.sum()][1]

    def _summary(self, parents: np.ndarray) -> TableSummary:
        key = parents.tobytes()
        if key not in self.summaries:
            cells = self._cells(parents)
            size = int(cells.max()) + 1
            counts = np.bincount(self.labels * size + cells, minlength=self.classes * size).reshape(-1, size)
            conflicts, eventful = np.count_nonzero(counts) - size, np.count_nonzero(counts[1:].any(0))
            # A table with about a row in each cell explains nothing, yet costs no more than guessing.
            # It must not win on that account.
            is_sparse = 2 * size > len(cells)
            length = np.inf if is_sparse else self.code(counts).sum() + FACTOR_COST * parents.sum()
            self.summaries[key] = TableSummary(length, size, int(conflicts), int(eventful))
        return self.summaries[key]

    def lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        """Measure the labels.

        Args:
            parent_sets: Masks over the causes, [sets, causes].

        Returns:
            The length in nats given each set. It is infinite where the cells hold under two rows on average.
        """
        return np.array([self._summary(parents).length for parents in parent_sets])

    def determines(self, parents: np.ndarray) -> bool:
        """Test for a deterministic law.

        Args:
            parents: The parents so far, as a mask over the causes.

        Returns:
            Whether the labels follow from the parents, with many repeats that could have shown otherwise.
        """
        summary = self._summary(parents)
        return not summary.conflicts and summary.eventful < 0.75 * int(np.count_nonzero(self.labels))

    def matching_evidence(self, without: np.ndarray, with_: np.ndarray) -> float:
        """Weigh a cause by exact matching: compare rows that agree on all the other parents.

        Noise would give such rows different labels whether or not they differ in the cause. A parent does so
        only where they differ in it.

        Args:
            without: The parents without the cause.
            with_: The parents with it.

        Returns:
            Nats for the cause, or against it if negative. They are 0 unless the labels follow from `with_`.
        """
        coarse, fine = self._summary(without), self._summary(with_)
        if fine.conflicts:
            return 0.0
        if not coarse.conflicts:
            return -CHANGE_RATE * (fine.eventful - coarse.eventful)
        surprise = coarse.conflicts * np.log((len(self.rows) - coarse.cells) / (fine.cells - coarse.cells))
        return max(0.0, surprise - MATCHING_COST)

    def propose(self, parents: np.ndarray, candidates: np.ndarray, edge_cost: float) -> np.ndarray:
        """Screen for causes that matter only together.

        It looks for the pair whose joint table best beats the tables of its two members. Failing that, it
        tries again given each binary cause.

        Args:
            parents: The parents so far, as a mask over the causes.
            candidates: The causes that may be parents, as a mask.
            edge_cost: The nats that a new parent costs.

        Returns:
            The parents, with the pair or the triple if it pays for its edges.
        """
        indicators, wanted = self.indicators, parents.copy()
        if len(indicators.starts) < 2:
            return wanted
        rows, labels = self.rows[:SCREEN_ROWS], self.labels[:SCREEN_ROWS]
        matrix, tensor = indicators.matrix(rows), indicators.causes.tensor
        factors = indicators.owner[indicators.starts]
        free, taken = candidates[factors], parents[factors]
        open_ = np.outer(free, free) & ~np.outer(taken, taken)
        switches = np.flatnonzero(candidates & (indicators.levels == 2)).tolist()
        for third in [[], *([switch] for switch in switches if len(indicators.owner) <= FEW_INDICATORS)]:
            groups = 2 * labels + indicators.values[third][:, rows].sum(0) if third else labels
            blocks = (matrix[tensor(groups == group)] for group in range(self.classes << len(third)))
            counts = torch.stack([block.T @ block for block in blocks]).long().cpu().numpy()
            lengths = self.code(counts.reshape(self.classes, -1, *counts.shape[1:])).sum(0)
            lengths = np.add.reduceat(np.add.reduceat(lengths, indicators.starts), indicators.starts, 1)
            alone = np.minimum(lengths.diagonal(), self.code(np.bincount(labels)))
            joint = (np.minimum(alone[:, None], alone) - lengths) * open_
            if joint.max() > (2 + len(third)) * edge_cost:
                wanted[[*third, *factors[list(np.unravel_index(joint.argmax(), joint.shape))]]] = True
                break
        return wanted
