"""Evidence about the parents of a categorical outcome. Of three codes, the shortest speaks."""

from functools import cached_property

import numpy as np

from grader.discovery import softmax
from grader.discovery.causes import row_ids
from grader.discovery.counts import CountCode
from grader.discovery.table import Indicators, Table
from grader.discovery.tree import SPLIT_COST, Questions, Tree

MAX_CLASSES = 32
IDLE_SPLIT = SPLIT_COST + np.log(4)


class Labels:
    def __init__(
        self,
        questions: Questions,
        indicators: Indicators,
        features: softmax.Features,
        rows: np.ndarray,
        labels: np.ndarray,
    ) -> None:
        labels = row_ids(labels.astype(np.int64)[:, None])
        # Numbered by frequency, so that their own numbers mean nothing; the rarest share the last one.
        rank = np.argsort(-np.bincount(labels), kind="stable").argsort()
        self.rows, self.labels = rows, np.minimum(rank, MAX_CLASSES - 1)[labels]
        self.indicators, self.features = indicators, features
        self.counts = CountCode(len(rows), int(self.labels.max()) + 1)
        self.tree = Tree(questions, rows, self.labels, self.counts)
        self.softmax: softmax.Softmax | None = None

    @cached_property
    def table(self) -> Table:
        return Table(self.indicators, self.rows, self.labels, self.counts)

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> np.ndarray:
        wanted, unexplained = self.tree.propose(parents, candidates, price)
        if unexplained < 0.05 or self.table.determines(wanted):
            return wanted
        wanted = self.table.propose(wanted, candidates, price)
        if len(self.features.owner) <= softmax.MAX_FEATURES and len(self.rows) <= softmax.MAX_ROWS:
            self.softmax = softmax.Softmax(self.features, self.rows, self.labels)
            wanted = self.softmax.propose(wanted, candidates, price)
        return wanted

    def _lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        return np.min(
            [code.lengths(parent_sets) for code in (self.tree, self.table, self.softmax) if code], axis=0
        )

    def length(self, parents: np.ndarray) -> float:
        return self._lengths(parents[None])[0]

    def evidence(self, parents: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        neighbours = parents ^ np.eye(len(parents), dtype=bool)[candidates]
        lengths = self._lengths(np.vstack([parents, neighbours]))
        saved = np.where(parents[candidates], 1, -1) * (lengths[1:] - lengths[0])
        # Where the best code has no use for a factor, the cheapest way to make it a parent is an idle split.
        saved[np.abs(saved) < 1e-9] = -IDLE_SPLIT
        evidence = np.zeros(len(parents))
        evidence[candidates] = saved + [
            self.table.witnesses(parents & other, parents | other) for other in neighbours
        ]
        return evidence
