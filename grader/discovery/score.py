"""A greedy score-based search: BIC for linear-Gaussian columns, and BDeu for tables of counts."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from scipy.special import gammaln

from grader.discovery.base import Discovery
from grader.discovery.data import DiscoveryData, Effect
from grader.discovery.discrete import COARSE_BINS, MAX_BINS, coarse_values, renumber, row_ids
from grader.discovery.settings import checked_option

Lengths = Callable[[np.ndarray], np.ndarray]  # from masks of the inputs used, [sets, inputs], to their nats
FEW_COLUMNS = 16  # up to so many, a search also runs back from all of them, which finds conjunctions
BATCH_VALUES = 2**18  # the most entries in one batch of Gram matrices


class GreedyScore(Discovery):
    """Hill climbing over each effect's parents, one cause at a time.

    Continuous columns are scored by the BIC (Schwarz 1978) of a linear-Gaussian model, and each categorical
    one by BDeu (Buntine 1991; Heckerman et al. 1995).

    Args:
        bins: How many bins of equal size BDeu cuts a continuous cause into.
        equivalent_sample_size: The weight of BDeu's prior, in rows. It is spread over the cells that occur.
    """

    gives_evidence = True
    max_columns = 512

    def __init__(self, bins: int = COARSE_BINS, equivalent_sample_size: float = 1.0) -> None:
        self.bins = checked_option("bins", bins, least=2, most=MAX_BINS)
        self.equivalent_sample_size = checked_option(
            "equivalent_sample_size", equivalent_sample_size, least=1e-6, whole=False
        )

    def prepare(self, data: DiscoveryData) -> None:
        """Keep the causes, from which each score builds what it needs once.

        Args:
            data: The steps.
        """
        self._causes = data.causes

    def find_parents(self, data: DiscoveryData, effect: Effect) -> np.ndarray:
        """Climb to a local optimum for the continuous columns together, and for each categorical one.

        Args:
            data: The steps.
            effect: The effect, and its candidates.

        Returns:
            For each cause, the most nats that it saves in any of those searches, given the other parents.
        """
        edge_cost, found = data.settings.edge_cost, []
        if numbers := [column.after for column in effect.columns if not column.categorical]:
            found.append(
                _climb(self._bic(np.array(numbers).T), np.arange(len(effect.start)), effect, edge_cost)
            )
        owner = data.causes.owner[data.causes.varying_columns]
        for column in effect.columns:
            if column.categorical:
                lengths = self._bdeu(row_ids(column.after[:, None]))
                found.append(_climb(lengths, owner, effect, edge_cost, backwards=len(owner) <= FEW_COLUMNS))
        return np.max(found, 0)

    @cached_property
    def _gram(self) -> np.ndarray:
        """With a ridge, which keeps copies from making it singular."""
        features = self._causes.features
        return features.T @ features + 1e-9 * np.eye(features.shape[1])

    @cached_property
    def _codes(self) -> np.ndarray:
        """[columns that vary, rows]: each column with few values."""
        causes = self._causes
        return np.array(
            [
                coarse_values(causes.values[:, c], causes.categorical[c], self.bins)
                for c in causes.varying_columns
            ]
        )

    def _bic(self, targets: np.ndarray) -> Lengths:
        """The score of sets of causes. Sets with as many features are solved as one batch."""
        (rows, width), owner = targets.shape, self._causes.feature_owner
        cross = self._causes.features.T @ ((targets - targets.mean(0)) / targets.std(0))

        def lengths(parent_sets: np.ndarray) -> np.ndarray:
            features, misfit = parent_sets[:, owner], np.empty(len(parent_sets))
            sizes = features.sum(1)
            for size in set(sizes.tolist()):
                alike = np.flatnonzero(sizes == size)
                step = BATCH_VALUES // (size**2 + 1) + 1
                for batch in (alike[first : first + step] for first in range(0, len(alike), step)):
                    kept = features[batch].nonzero()[1].reshape(len(batch), size)
                    gram, shared = self._gram[kept[:, :, None], kept[:, None]], cross.take(kept, 0)
                    explained = (shared * np.linalg.solve(gram, shared)).sum(1)
                    misfit[batch] = rows / 2 * np.log(np.maximum(1 - explained / rows, 1e-9)).sum(1)
            return misfit + sizes * width * np.log(rows) / 2

        return lengths

    def _bdeu(self, labels: np.ndarray) -> Lengths:
        """The score of sets of columns, each of which is counted only once."""
        classes = labels.max() + 1

        @cache
        def length(used: bytes) -> float:
            cells = row_ids(self._codes[np.frombuffer(used, dtype=bool)].T)
            sizes, joint = np.bincount(cells), np.bincount(renumber(cells * classes + labels))
            cell = self.equivalent_sample_size / len(sizes)
            entry = cell / classes
            return (gammaln(sizes + cell) - gammaln(cell)).sum() - (
                gammaln(joint + entry) - gammaln(entry)
            ).sum()

        return lambda sets: np.array([length(used.tobytes()) for used in sets])


def _climb(
    lengths: Lengths, owner: np.ndarray, effect: Effect, edge_cost: float, backwards: bool = False
) -> np.ndarray:
    """Add or drop one input at a time. Input i belongs to the cause `owner[i]`, and evidence is by cause."""
    allowed = effect.candidates[owner]
    flips = np.eye(len(owner) + 1, len(owner), -1, dtype=bool) & allowed  # the first row changes nothing
    moves = np.flatnonzero(np.r_[True, allowed & ~effect.required[owner]])

    def descend(used: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """A local optimum's total, its inputs, and how much each flip would add to its length."""
        while True:
            neighbours = used ^ flips
            nats = lengths(neighbours)
            total = nats + edge_cost * neighbours.sum(1)
            if not total[best := moves[total[moves].argmin()]] < total[0] - 1e-9:
                return total[0], used, nats[1:] - nats[0]
            used = neighbours[best]

    starts = [effect.start[owner], allowed] if backwards else [effect.start[owner]]
    _, used, change = min(map(descend, starts), key=lambda optimum: optimum[0])
    evidence = np.full(len(effect.start), -np.inf)
    np.maximum.at(evidence, owner, np.where(used, change, -change))
    return evidence
