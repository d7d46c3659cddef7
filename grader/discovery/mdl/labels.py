"""Evidence about the parents of a categorical outcome, from whichever of three models codes it best."""

from functools import cached_property

import numpy as np

from grader.discovery.discrete import by_frequency
from grader.discovery.mdl.counts import MultinomialCode
from grader.discovery.mdl.softmax import SoftmaxFeatures, SoftmaxRegression
from grader.discovery.mdl.table import ContingencyTable, Indicators
from grader.discovery.mdl.tree import SPLIT_COST, DecisionTree, Questions

MAX_CLASSES = 32
WIDE = 48  # with more factors than this, only those that a first small tree asks about are weighed
GREEDY_NOISE, SURE_SIZE = 1.2, 30.0  # a tree's margin is the first times the root of its nats past the second
SLIGHT = 15.0  # nats of evidence that call for a second look
IDLE_SPLIT = SPLIT_COST + np.log(4)  # nats for a split that explains nothing


class LabelModel:
    """A categorical outcome, coded by the shortest of a decision tree, a table and a softmax regression.

    Args:
        questions: The splits that a tree may use.
        features: The causes as inputs of the softmax regression.
        indicators: The causes as variables with few values.
        rows: The indices of the rows.
        labels: The class of each of those rows, from 0.
        noise_free: Whether the data seems free of noise, which makes pure groups of labels cheaper.

    Attributes:
        focus: The causes that are weighed. Where there are many, these are the ones that a first tree uses.
        determined: Whether the proposed parents leave next to no doubt about a label.
    """

    def __init__(
        self,
        questions: Questions,
        features: SoftmaxFeatures,
        indicators: Indicators,
        rows: np.ndarray,
        labels: np.ndarray,
        noise_free: bool,
    ) -> None:
        self.rows, self.labels = rows, by_frequency(labels, MAX_CLASSES)
        self.indicators, self.features = indicators, features
        self.counts = MultinomialCode(
            len(rows), int(self.labels.max()) + 1, alike=0.95 if noise_free else 0.5
        )
        self.wide = np.count_nonzero(questions.uses.any(0)) > WIDE
        self.tree = self._tree(questions)
        self.softmax: SoftmaxRegression | None = None

        self.focus = np.ones(questions.uses.shape[1], dtype=bool)
        self.determined = False  # whether the proposed parents leave next to no doubt about a label

    def _tree(self, questions: Questions) -> DecisionTree:
        return DecisionTree(questions, self.rows, self.labels, self.counts, max_forks=3 if self.wide else 12)

    @cached_property
    def table(self) -> ContingencyTable:
        """The contingency table, which is not always needed."""
        return ContingencyTable(self.indicators, self.rows, self.labels, self.counts)

    def propose(self, parents: np.ndarray, candidates: np.ndarray, edge_cost: float) -> np.ndarray:
        """Ask the tree for parents, and then the other two models if doubt remains.

        Args:
            parents: The parents so far, as a mask over the causes.
            candidates: The causes that may be parents, as a mask.
            edge_cost: The nats that a new parent costs.

        Returns:
            The parents, with the causes that any of the models asks for.
        """
        asked, unexplained = self.tree.propose(parents, candidates, edge_cost)
        wanted = parents | asked
        if self.wide:
            self.focus = asked if asked.any() else self.table.propose(asked, candidates, edge_cost)
            self.tree = self._tree(self.tree.questions.about(self.focus))
            self.determined = unexplained < 0.05
            return wanted | self.focus
        self.determined = unexplained < 0.05 or self.table.determines(wanted)
        if self.determined:
            return wanted
        wanted = self.table.propose(wanted, candidates, edge_cost)
        if self.features.can_fit(self.labels):
            self.softmax = SoftmaxRegression(self.features, self.rows, self.labels)
            wanted = self.softmax.propose(wanted, candidates, edge_cost)
        self.determined = min(unexplained, self.length(wanted) / self.tree.root.length) < 0.15
        return wanted

    def _other_lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        return np.min([code.lengths(parent_sets) for code in (self.table, self.softmax) if code], axis=0)

    def length(self, parents: np.ndarray) -> float:
        """Measure the labels given some parents.

        Args:
            parents: The parents so far, as a mask over the causes.

        Returns:
            The shortest length under the three models, in nats.
        """
        parents = parents & self.focus
        return min(self.tree.lengths(parents[None])[0, 0], self._other_lengths(parents[None])[0])

    def evidence(self, parents: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Compare the lengths with and without each cause, given the other parents.

        Args:
            parents: The parents so far, as a mask over the causes.
            candidates: The causes that may be parents, as a mask.

        Returns:
            The nats that each cause saves.
        """
        parents, candidates = parents & self.focus, candidates & self.focus
        sets = np.vstack([parents, parents ^ np.eye(len(parents), dtype=bool)[candidates]])
        inside, own = parents[candidates], np.arange(1, len(sets))
        larger, smaller = np.where(inside, 0, own), np.where(inside, own, 0)
        trees, other = self.tree.lengths(sets), self._other_lengths(sets)
        if self.tree.questions.unordered < len(self.tree.questions.asked) and not self.wide:
            gaps, greedy = trees[1:, 0] - trees[0, 0], trees[0].copy()
            if (inside & (np.abs(gaps - SLIGHT) < SLIGHT)).any():
                # The trees with and without a doubtful parent get the same second chance.
                for index in [0, *own[inside & (gaps < 2 * SLIGHT)]]:
                    trees[index] = self.tree.regrown(sets[index])
                trees[own[~inside]] += trees[0] - greedy
        # Greedy growth is partly luck, the more so the larger the tree. So a factor must save more in a
        # large tree, and gets little credit for making a tree smaller without making it purer.
        tree, size = trees[:, 0], trees[:, 0] - trees[:, 1]
        margin = GREEDY_NOISE * np.maximum(size[larger] - SURE_SIZE, 0) ** 0.5
        margin += 0.75 * np.maximum(size[smaller] - size[larger], 0)
        saved = np.minimum(tree, other)[smaller] - np.minimum(tree[larger] + margin, other[larger])
        # Parents that only help together must not each take the credit for it.
        if (slight := inside & (saved > 0) & (saved < SLIGHT)).sum() > 1:
            together = self.length(sets[own[slight]].all(0)) - min(tree[0], other[0])
            saved[slight] = np.minimum(saved[slight], together / slight.sum())
        # Where the best code has no use for a factor, the cheapest way to make it a parent is an idle split.
        saved[np.abs(saved) < 1e-9] = -IDLE_SPLIT
        evidence = np.full(len(parents), -IDLE_SPLIT)
        evidence[candidates] = saved + list(map(self.table.matching_evidence, sets[smaller], sets[larger]))
        return evidence
