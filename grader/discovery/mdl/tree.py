"""A decision tree as a code for labels: it finds thresholds, conjunctions and rare events."""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import gammaln

from grader.discovery.discrete import quantile_bins
from grader.discovery.mdl.causes import BINS, Causes
from grader.discovery.mdl.counts import MultinomialCode

SPLIT_COST = 1.5  # nats to say that a node splits, and on which of the parents' columns
RELATION_COST = 1.0  # nats more for a question on several columns
# No single split of a conjunction pays by itself. So a run of splits may lose up to PATIENCE nats, if each
# sets aside rows of one class that make up at least the share PEEL of its node.
PEEL, PATIENCE = 0.2, 4.0
SMALL_TREE = 20  # splits
CHUNK = 2**19


class Question(NamedTuple):
    """What a node of a tree asks about: one column, or a weighted sum of columns.

    Of numbers it asks whether the sum is below a threshold. Of categories it asks which one it is, or whether
    two are the same.

    Attributes:
        columns: The indices of the columns.
        weights: The weight of each.
    """

    columns: list[int]
    weights: np.ndarray

    def values(self, inputs: np.ndarray) -> np.ndarray:
        """Compute the sum.

        Args:
            inputs: Values of the causes, [rows, columns].

        Returns:
            [rows].
        """
        return (inputs[:, self.columns] * self.weights).sum(1)


class Questions:
    """All that a node can ask, with each row's answers.

    A cell is one answer to one question. Cells are numbered question by question.

    Args:
        causes: The causes.
        asked: The questions, with those on categories first.
        answers: The category or the bin of each row, as bytes of shape [questions, rows].

    Attributes:
        unordered: The number of questions on categories.
        uses: The factors in each question, as a mask of shape [questions, causes].
    """

    def __init__(self, causes: Causes, asked: list[Question], answers: np.ndarray) -> None:
        self.causes, self.asked, self.answers = causes, asked, answers
        self.unordered = sum(causes.categorical[columns[0]] for columns, _ in asked)
        self.uses = np.array([causes.uses[columns].any(0) for columns, _ in asked])
        self.cost = np.array([SPLIT_COST + RELATION_COST * (len(columns) > 1) for columns, _ in asked])
        widths = answers.max(1).astype(int) + 1
        self.first_cell, self.question_of = widths.cumsum() - widths, np.repeat(np.arange(len(asked)), widths)
        self.by_row, self.offsets = causes.tensor(answers.T), causes.tensor(self.first_cell.astype(np.int32))
        self.log_factorial = gammaln(np.arange(widths.max() + 1) + 1)

    @classmethod
    def of(cls, causes: Causes) -> Self:
        """Ask about each column, each pair of like columns, and each exact linear step.

        Args:
            causes: The causes.

        Returns:
            Those questions.
        """

        def answers(question: Question) -> np.ndarray:
            if len(question.columns) == 1:
                return causes.codes[question.columns[0]]
            values = question.values(causes.inputs)
            if causes.categorical[question.columns[0]]:
                return (values == 0).astype(np.uint8)
            return quantile_bins(values, BINS)

        asked = [Question([column], np.ones(1)) for column in causes.codes]
        asked += [Question(list(pair), np.array([1.0, -1.0])) for pair in causes.relations()]
        asked += [Question(*projection) for projection in causes.projections()]
        asked.sort(key=lambda question: not causes.categorical[question.columns[0]])
        return cls(causes, asked, np.array([answers(question) for question in asked]))

    def about(self, factors: np.ndarray) -> Self:
        """Narrow down the questions.

        Args:
            factors: A mask over the causes.

        Returns:
            The questions that use only these factors, and the very first, so that there is always one.
        """
        kept = np.union1d([0], np.flatnonzero(~(self.uses @ ~factors)))
        return type(self)(self.causes, [self.asked[question] for question in kept], self.answers[kept])


class Counts(NamedTuple):
    """How many rows of each class fall in each cell.

    Attributes:
        classes: The classes that are counted.
        cells: The cells that are counted.
        table: [classes, cells].
    """

    classes: np.ndarray
    cells: np.ndarray
    table: np.ndarray


class LabelCounter:
    """The labels of some rows, and how to count them. All nodes of a tree share one.

    Args:
        questions: The splits that a tree may use.
        rows: The indices of the rows.
        labels: The class of each of those rows, from 0.
        code: The code for the labels in one group of rows.
    """

    def __init__(
        self, questions: Questions, rows: np.ndarray, labels: np.ndarray, code: MultinomialCode
    ) -> None:
        self.questions, self.code, self.classes = questions, code, int(labels.max()) + 1
        self.labels = np.zeros(len(questions.by_row), dtype=np.int32)
        self.labels[rows] = labels

    def count(self, rows: np.ndarray, classes: np.ndarray, cells: np.ndarray) -> Counts:
        """Build the histogram of some rows.

        Args:
            rows: The indices of the rows.
            classes: The classes to count. The rows have no others.
            cells: The cells to count.

        Returns:
            The counts.
        """
        questions, tensor = self.questions, self.questions.causes.tensor
        size, step = len(questions.question_of), CHUNK // len(questions.asked)
        starts = np.zeros(self.classes, dtype=np.int32)
        starts[classes] = size * np.arange(len(classes))
        table = np.zeros((len(classes), len(cells)), dtype=np.int64)
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            hits = questions.by_row.index_select(0, tensor(chunk)).int().add_(questions.offsets)
            hits += tensor(starts.take(self.labels.take(chunk))[:, None])
            counts = torch.bincount(hits.view(-1), minlength=len(classes) * size).cpu().numpy()
            table += counts.reshape(-1, size).take(cells, 1)
        return Counts(classes, cells, table)


class DecisionTree:
    """Greedy decision trees, pruned by description length, as in Quinlan and Rivest (1989).

    The trees of all parent sets share every node on which they agree, so each further set costs little.

    Args:
        questions: The splits that a tree may use.
        rows: The indices of the rows.
        labels: The class of each of those rows, from 0.
        code: The code for the labels in one group of rows.
        max_forks: The most splits on one path that leave both sides mixed. This bounds the size of a tree.
    """

    def __init__(
        self,
        questions: Questions,
        rows: np.ndarray,
        labels: np.ndarray,
        code: MultinomialCode,
        max_forks: int,
    ) -> None:
        counter = LabelCounter(questions, rows, labels, code)
        counts = counter.count(rows, np.arange(counter.classes), np.arange(len(questions.question_of)))
        self.questions = questions
        self.root = TreeNode(counter, rows, counts, np.bincount(labels), max_forks, PATIENCE)

    def lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        """Measure the labels.

        Args:
            parent_sets: Masks over the causes, [sets, causes].

        Returns:
            [sets, 2]: the length under each set's tree, and the part of that in leaves of mixed labels.
        """
        return self.root.lengths(self._bias(parent_sets))

    def _bias(self, parents: np.ndarray) -> np.ndarray:
        return np.where(~parents @ self.questions.uses.T, -np.inf, 0.0)

    def regrown(self, parents: np.ndarray) -> tuple[float, float]:
        """Improve a small tree by banning, one at a time, the questions that lead greedy growth astray.

        Args:
            parents: The parents so far, as a mask over the causes.

        Returns:
            The same two lengths as in `lengths`.
        """
        bias = self._bias(parents)
        best = self.root.grow(bias)
        while 0 < len(best[2]) <= SMALL_TREE:
            trials = [
                np.where(np.arange(len(bias)) == question, -np.inf, bias) for question in sorted(set(best[2]))
            ]
            tree, bias = min(
                ((self.root.grow(trial), trial) for trial in trials), key=lambda pair: pair[0][0]
            )
            if tree[0] >= best[0]:
                break
            best = tree
        return best[:2]

    def propose(
        self, parents: np.ndarray, candidates: np.ndarray, edge_cost: float
    ) -> tuple[np.ndarray, float]:
        """Grow a tree in which a question pays for each new parent that it uses.

        Args:
            parents: The parents so far, as a mask over the causes.
            candidates: The causes that may be parents, as a mask.
            edge_cost: The nats that a new parent costs.

        Returns:
            The causes that the tree asks about, and the share of the labels' nats that it leaves unexplained.
        """
        uses = self.questions.uses
        bias = np.where(uses @ ~candidates, -np.inf, -edge_cost * (uses & ~parents).sum(1))
        _, mixed, asked = self.root.grow(bias)
        return np.logical_or.reduce(uses[asked]), mixed / self.root.length


class TreeNode:
    """A node of a tree. Its children are made when a question is first asked of it.

    Args:
        counter: The labels.
        rows: The indices of the rows that reach this node.
        counts: Their histogram.
        totals: The number of rows in each class of `counts`.
        max_forks: How many more splits on a path may leave both sides mixed.
        patience: How many nats a split that sets aside a pure part may lose, in the hope of later gains.

    Attributes:
        length: The length of its labels if it is a leaf.
        mixed: The same, or 0 if the labels are all alike.
        final: Whether it is never split.
    """

    def __init__(
        self,
        counter: LabelCounter,
        rows: np.ndarray,
        counts: Counts,
        totals: np.ndarray,
        max_forks: float,
        patience: float,
    ) -> None:
        self.counter, self.rows, self.max_forks, self.patience = counter, rows, max_forks, patience
        self.children: dict[int, tuple[TreeNode, TreeNode]] = {}
        self.length = counter.code.single(totals.tolist())
        present = totals.nonzero()[0]
        self.mixed = self.length if len(present) > 1 else 0.0
        self.final = self.mixed < 2 * SPLIT_COST or max_forks <= 0
        if not self.final:
            self.totals = totals[present]
            self.counts = self._occupied(counts.classes[present], counts.cells, counts.table[present])
            self._score_cuts()

    def _occupied(self, classes: np.ndarray, cells: np.ndarray, table: np.ndarray) -> Counts:
        """Only the cells that hold rows, which deep in a tree are few, in the order in which they are cut.

        Numbers keep their order. Categories are ranked by their share of the commonest label.
        """
        questions, sizes = self.counter.questions, table.sum(0)
        kept = sizes.nonzero()[0]
        asked = questions.question_of[cells[kept]]
        if count := asked.searchsorted(questions.unordered):
            unranked = kept[:count]
            share = table[self.totals.argmax()][unranked] / sizes[unranked]
            kept[:count] = unranked[np.lexsort((cells[unranked], share, asked[:count]))]
        return Counts(classes, cells[kept], table.take(kept, 1))

    def _score_cuts(self) -> None:
        """For each question, the best cut of its answers into two groups, and the nats that it saves.

        A cut is named by the last cell that goes left, as a column of the counts.
        """
        questions, totals, (_, cells, table) = self.counter.questions, self.totals[:, None], self.counts
        asked = questions.question_of[cells]
        answers = np.bincount(asked)
        ends = answers.cumsum()
        self.first = first = ends - answers
        # Every question counts each row once, so taking off the totals starts the sums afresh.
        steps = table.copy()
        steps[:, first[1:]] -= totals
        sides = np.empty((len(table), 2, len(cells)), dtype=np.int64)
        np.subtract(totals, steps.cumsum(1, out=sides[:, 0]), out=sides[:, 1])

        naming = np.zeros(len(cells))  # nats to say which categories go left
        if questions.unordered:
            named = asked[: ends[questions.unordered - 1]]
            ways = questions.log_factorial
            few = np.arange(1, len(named) + 1) - first[named]
            many = answers[named]
            naming[: len(named)] = ways[many] - ways[few] - ways[many - few] - np.log(2)
        lengths = self.counter.code(sides).sum(0) + naming
        lengths[ends - 1] = np.inf  # nothing would go right
        shortest = np.minimum.reduceat(lengths, first)
        ties = (lengths == shortest[asked]).nonzero()[0]
        self.cut = ties[ties.searchsorted(first)]

        cost = questions.cost + np.log(np.maximum(answers - 1, 1))
        self.cost, self.gain = cost + naming[self.cut], self.length - shortest - cost
        chosen = sides.take(self.cut, 2)
        largest = chosen.max(0)
        peels = ((largest == chosen.sum(0)) & (largest >= PEEL * len(self.rows))).any(0)
        self.gain[self.gain < -self.patience * peels] = -np.inf

    def split(self, question: int) -> tuple["TreeNode", "TreeNode"]:
        """Split at the best cut of a question's answers.

        Only the smaller child is counted, and the larger one's histogram follows by subtraction.

        Args:
            question: The index of the question.

        Returns:
            The smaller child, and the larger.
        """
        if question not in self.children:
            counter, (classes, cells, table) = self.counter, self.counts
            goes_left = self._goes_left(question)
            few, many = sorted((self.rows[goes_left], self.rows[~goes_left]), key=len)
            counts = counter.count(few, classes, cells)
            totals = np.bincount(counter.labels.take(few), minlength=counter.classes)[classes]
            others, other_totals = Counts(classes, cells, table - counts.table), self.totals - totals
            forked = min(np.count_nonzero(totals), np.count_nonzero(other_totals)) > 1
            rest = (
                self.max_forks - (1 if forked else 1 / 8),
                min(PATIENCE, self.patience + self.gain[question]),
            )
            self.children[question] = (
                TreeNode(counter, few, counts, totals, *rest),
                TreeNode(counter, many, others, other_totals, *rest),
            )
        return self.children[question]

    def _goes_left(self, question: int) -> np.ndarray:
        questions, cut = self.counter.questions, self.cut[question]
        answers = questions.answers[question].take(self.rows)
        # The answers that go left, and then the first that goes right.
        ranked = (self.counts.cells[self.first[question] : cut + 2] - questions.first_cell[question]).tolist()
        if question < questions.unordered:
            is_left = np.zeros(256, dtype=bool)
            is_left[ranked[:-1]] = True
            return is_left.take(answers)
        goes_left = answers <= ranked[-2]
        near = ((answers >= ranked[-2]) & (answers <= ranked[-1])).nonzero()[0]
        self._sharpen(question, goes_left, near)
        return goes_left

    def _sharpen(self, question: int, goes_left: np.ndarray, near: np.ndarray) -> None:
        """Move the cut from the edge of a bin to the best value in the two bins `near` it, if that pays."""
        counter, cut, (classes, _, table) = self.counter, self.cut[question], self.counts
        rows = self.rows[near]
        values = counter.questions.asked[question].values(counter.questions.causes.inputs.take(rows, 0))
        order = values.argsort()
        values = values[order]
        steps = (values[1:] > values[:-1]).nonzero()[0]
        if len(steps) == 1:  # the edge itself
            return
        passed = (counter.labels[rows[order]] == classes[:, None]).cumsum(1).take(steps, 1)
        left = np.concatenate([table[:, cut, None], passed], 1)
        left += table[:, self.first[question] : cut].sum(1, keepdims=True)
        lengths = counter.code(np.stack([left, self.totals[:, None] - left], 1)).sum(0)
        lengths[1:] += (precision := np.log(len(steps) + 1))
        if best := lengths.argmin():
            goes_left[near[order]] = np.arange(len(near)) <= steps[best - 1]
            self.cost[question] += precision

    def lengths(self, bias: np.ndarray) -> np.ndarray:
        """Grow and prune the subtrees of many parent sets.

        Args:
            bias: For each set, nats added to each question's gain, [sets, questions]. It is -inf for a barred
                question.

        Returns:
            [sets, 2], as in `DecisionTree.lengths`.
        """
        lengths = np.empty((len(bias), 2))
        if len(bias) == 1 or self.final:
            lengths[:] = self.grow(bias[0])[:2]
            return lengths
        lengths[:] = self.length, self.mixed
        merit = self.gain + bias
        best = np.where(merit.max(1) > -np.inf, merit.argmax(1), -1)
        for question in set(best.tolist()) - {-1}:
            these = np.flatnonzero(best == question)
            split = np.add(*(child.lengths(bias[these]) for child in self.split(question)))
            split[:, 0] += self.cost[question]
            pays = split[:, 0] < self.length
            lengths[these[pays]] = split[pays]
        return lengths

    def grow(self, bias: np.ndarray) -> tuple[float, float, list[int]]:
        """Grow and prune one subtree.

        Args:
            bias: Nats added to each question's gain. It is -inf for a barred question.

        Returns:
            Its length, the part of that in leaves of mixed labels, and the questions that it asks.
        """
        if not self.final and (merit := self.gain + bias)[question := int(merit.argmax())] > -np.inf:
            few, many = (child.grow(bias) for child in self.split(question))
            if (length := few[0] + many[0] + self.cost[question]) < self.length:
                return length, few[1] + many[1], [question, *few[2], *many[2]]
        return self.length, self.mixed, []
