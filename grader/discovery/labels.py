"""Evidence about the parents of a categorical outcome. Of three codes, the shortest speaks."""

from functools import cached_property

import numpy as np

from grader.discovery import softmax
from grader.discovery.causes import Causes, row_ids
from grader.discovery.counts import CountCode
from grader.discovery.table import Indicators, Table
from grader.discovery.tree import SPLIT_COST, Questions, Tree

MAX_CLASSES = 32
EXPLAINED = 0.1  # a tree that leaves less than this share of the nats needs no rival
IDLE_SPLIT = SPLIT_COST + np.log(4)


class Encodings:
    """The causes as each code reads them, built when first needed."""

    def __init__(self, causes: Causes) -> None:
        self.causes = causes

    @cached_property
    def questions(self) -> Questions:
        return Questions(self.causes)

    @cached_property
    def indicators(self) -> Indicators:
        return Indicators(self.causes)

    @cached_property
    def features(self) -> softmax.Features:
        return softmax.Features(self.causes)


class Labels:
    def __init__(self, encodings: Encodings, rows: np.ndarray, labels: np.ndarray) -> None:
        labels = row_ids(labels[:, None])
        # Numbered by frequency, so that their own numbers mean nothing; the rarest share the last one.
        rank = np.argsort(-np.bincount(labels), kind="stable").argsort()
        self.encodings, self.rows, self.labels = encodings, rows, np.minimum(rank, MAX_CLASSES - 1)[labels]
        self.counts = CountCode(len(rows), int(self.labels.max()) + 1)
        self.tree = Tree(encodings.questions, rows, self.labels, self.counts)
        self.table = Table(encodings.indicators, rows, self.labels, self.counts)
        self.codes: list[Tree | Table | softmax.Softmax] = [self.tree, self.table]

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> np.ndarray:
        wanted = self.tree.propose(parents, candidates, price)
        if self.tree.lengths(wanted[None])[0] < EXPLAINED * self.tree.root.length:
            return wanted
        features = self.encodings.features
        if len(features.owner) <= softmax.MAX_FEATURES and len(self.rows) <= softmax.MAX_ROWS:
            self.codes[2:] = [softmax.Softmax(features, self.rows, self.labels)]
        for code in self.codes[1:]:
            wanted = code.propose(wanted, candidates, price)
        return wanted

    def length(self, parents: np.ndarray) -> float:
        return min(code.lengths(parents[None])[0] for code in self.codes)

    def evidence(self, parents: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        flips = np.eye(len(parents), dtype=bool)[candidates]
        lengths = np.min([code.lengths(np.vstack([parents, parents ^ flips])) for code in self.codes], axis=0)
        saved = np.where(parents[candidates], 1, -1) * (lengths[1:] - lengths[0])
        evidence = np.zeros(len(parents))
        # Where the best code has no use for a factor, the cheapest way to make it a parent is an idle split.
        evidence[candidates] = np.where(np.abs(saved) < 1e-9, -IDLE_SPLIT, saved)
        return evidence
