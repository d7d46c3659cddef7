"""A decision tree as a code for labels: it finds thresholds, conjunctions and rare events."""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import gammaln

from grader.discovery.causes import BINS, Causes, quantile_bins
from grader.discovery.counts import CountCode

SPLIT_COST = 1.5  # nats to say that a node splits, and on which of the parents' columns
RELATION_COST = 1.0
# Splits that each set aside a pure part of this share may lose so many nats before one wins them back.
PEEL, PATIENCE = 0.2, 4.0
SMALL_TREE = 20  # splits
CHUNK = 2**19


class Question(NamedTuple):
    """A weighted sum of columns. Of categories it asks which one it is, or whether two are the same."""

    columns: list[int]
    weights: np.ndarray

    def values(self, inputs: np.ndarray) -> np.ndarray:
        return (inputs[:, self.columns] * self.weights.astype(float)).sum(1)


class Questions:
    """What a node can ask, with each row's answers as bytes. Questions on categories come first."""

    def __init__(self, causes: Causes, asked: list[Question], answers: np.ndarray) -> None:
        self.causes, self.asked, self.answers = causes, asked, answers
        self.unordered = sum(causes.categorical[columns[0]] for columns, _ in asked)
        self.uses = np.array([causes.uses[columns].any(0) for columns, _ in asked])
        self.cost = np.array([SPLIT_COST + RELATION_COST * (len(columns) > 1) for columns, _ in asked])
        self.width = max(2, int(answers.max()) + 1)
        self.by_row = causes.tensor(answers.T)
        self.offsets = causes.tensor(np.arange(len(asked), dtype=np.int32) * self.width)
        self.log_factorial = gammaln(np.arange(self.width + 1) + 1)

    @classmethod
    def of(cls, causes: Causes) -> Self:
        def answers(question: Question) -> np.ndarray:
            if len(question.columns) == 1:
                return causes.codes[question.columns[0]]
            values = question.values(causes.inputs)
            return (
                values == 0 if causes.categorical[question.columns[0]] else quantile_bins(values, BINS)
            ).astype(np.uint8)

        asked = [Question([column], np.ones(1)) for column in causes.codes]
        asked += [Question(list(pair), np.array([1, -1])) for pair in causes.relations()]
        asked += [Question(*projection) for projection in causes.projections()]
        asked.sort(key=lambda question: not causes.categorical[question.columns[0]])
        return cls(causes, asked, np.array([answers(question) for question in asked]))

    def about(self, factors: np.ndarray) -> Self:
        """Only the questions on these factors, and the first, so that there is one."""
        kept = np.union1d([0], np.flatnonzero(~(self.uses @ ~factors)))
        return type(self)(self.causes, [self.asked[question] for question in kept], self.answers[kept])


class Sample:
    """The labels of some rows, and how to count them."""

    def __init__(self, questions: Questions, rows: np.ndarray, labels: np.ndarray, code: CountCode) -> None:
        self.questions, self.code, self.classes = questions, code, int(labels.max()) + 1
        self.labels = np.zeros(len(questions.by_row), dtype=np.int32)
        self.labels[rows] = labels

    def histogram(self, rows: np.ndarray) -> np.ndarray:
        """Counts, [classes, questions, answers]."""
        questions, tensor = self.questions, self.questions.causes.tensor
        size, step = len(questions.offsets) * questions.width, CHUNK // len(questions.offsets)
        counts = np.zeros(self.classes * size, dtype=np.int64)
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            cells = questions.by_row.index_select(0, tensor(chunk)) + questions.offsets
            cells += tensor(self.labels[chunk, None] * size)
            counts += torch.bincount(cells.view(-1), minlength=len(counts)).cpu().numpy()
        return counts.reshape(self.classes, -1, questions.width)


class Tree:
    """Greedy trees for many parent sets at once. They share every node on which they agree.

    `forks` bounds the splits on one path that leave both sides mixed, and so the size of a tree.
    """

    def __init__(
        self, questions: Questions, rows: np.ndarray, labels: np.ndarray, code: CountCode, forks: int
    ) -> None:
        sample = Sample(questions, rows, labels, code)
        self.questions, self.root = questions, Node(sample, rows, sample.histogram(rows), forks, PATIENCE)

    def lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        """[sets, 2]: each tree's length, and the part of it in mixed leaves."""
        return self.root.lengths(self._bias(parent_sets))

    def _bias(self, parents: np.ndarray) -> np.ndarray:
        return np.where(~parents @ self.questions.uses.T, -np.inf, 0.0)

    def polished(self, parents: np.ndarray) -> tuple[float, float]:
        """The two lengths of a small tree, after banning the questions that lead greedy growth astray."""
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

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> tuple[np.ndarray, float]:
        """The factors that a tree asks about when new ones are dear, and the share of nats left in doubt."""
        uses = self.questions.uses
        bias = np.where(uses @ ~candidates, -np.inf, -price * (uses & ~parents).sum(1))
        _, mixed, asked = self.root.grow(bias)
        return np.logical_or.reduce(uses[asked]), mixed / self.root.length


class Node:
    def __init__(
        self, sample: Sample, rows: np.ndarray, counts: np.ndarray, forks: float, patience: float
    ) -> None:
        self.sample, self.rows, self.forks, self.patience = sample, rows, forks, patience
        self.children: dict[int, tuple[Node, Node]] = {}
        totals = counts[:, 0].sum(1)
        self.length = sample.code.of_one(totals.tolist())
        self.mixed = self.length if np.count_nonzero(totals) > 1 else 0.0
        self.final = self.mixed < 2 * SPLIT_COST or forks <= 0
        if not self.final:
            self.counts = counts
            self._score_cuts(totals)

    def _score_cuts(self, totals: np.ndarray) -> None:
        """For each question, the best cut of its answers into two groups, and the nats that it saves."""
        questions, code = self.sample.questions, self.sample.code
        present = np.flatnonzero(totals)
        counts, totals, unordered = self.counts[present], totals[present], questions.unordered
        sizes, index = counts.sum(0), np.arange(counts.shape[1])
        if unordered:  # categories are ranked by their share of the commonest label
            share = counts[totals.argmax(), :unordered] / np.maximum(sizes[:unordered], 1)
            self.order = share.argsort(1, kind="stable")
            counts[:, :unordered] = counts[:, index[:unordered, None], self.order]
            sizes = counts.sum(0)
        seen, left = (sizes > 0).cumsum(1), counts.cumsum(2)
        answers, sides = seen[:, -1:], np.stack([left, totals[:, None, None] - left], 1)
        naming = np.zeros(seen.shape)
        if unordered:  # which categories go left
            ways, few, many = questions.log_factorial, seen[:unordered], answers[:unordered]
            naming[:unordered] = ways[many] - ways[few] - ways[many - few] - np.log(2)
        lengths = np.where((seen > 0) & (seen < answers), code(sides).sum(0) + naming, np.inf)
        self.cut = lengths.argmin(1)
        cost = questions.cost + np.log(np.maximum(answers[:, 0] - 1, 1))
        self.cost, self.gain = cost + naming[index, self.cut], self.length - lengths[index, self.cut] - cost
        chosen = sides[:, :, index, self.cut]
        largest = chosen.max(0)
        peels = ((largest == chosen.sum(0)) & (largest >= PEEL * len(self.rows))).any(0)
        self.gain[self.gain < -self.patience * peels] = -np.inf

    def split(self, question: int) -> tuple["Node", "Node"]:
        if question not in self.children:
            sample, questions = self.sample, self.sample.questions
            answers = questions.answers[question].take(self.rows)
            if question < questions.unordered:
                goes_left = (self.order[question].argsort() <= self.cut[question]).take(answers)
            else:
                goes_left = self._sharpen(question, answers)
            few, many = sorted((self.rows[goes_left], self.rows[~goes_left]), key=len)
            first = sample.histogram(few)
            second = self.counts - first
            forked = min(np.count_nonzero(counts[:, 0].sum(1)) for counts in (first, second)) > 1
            rest = self.forks - (1 if forked else 1 / 8), min(PATIENCE, self.patience + self.gain[question])
            self.children[question] = Node(sample, few, first, *rest), Node(sample, many, second, *rest)
        return self.children[question]

    def _sharpen(self, question: int, answers: np.ndarray) -> np.ndarray:
        """Move the cut from the edge of a bin to the best value in the two bins beside it, if that pays."""
        sample, cut, counts = self.sample, self.cut[question], self.counts[:, question]
        goes_left = answers <= cut
        near = np.flatnonzero((answers == cut) | (answers == answers[~goes_left].min()))
        values = sample.questions.asked[question].values(sample.questions.causes.inputs[self.rows[near]])
        order = np.argsort(values)
        near, steps = near[order], np.flatnonzero(np.diff(values[order]) > 0)
        passed = (sample.labels[self.rows[near]] == np.arange(sample.classes)[:, None]).cumsum(1)[:, steps]
        below = counts[:, :cut].sum(1, keepdims=True)
        left = np.hstack([below + counts[:, cut, None], below + passed])
        lengths = sample.code(np.stack([left, counts.sum(1, keepdims=True) - left], 1)).sum(0)
        lengths[1:] += (precision := np.log(len(steps) + 1))
        if best := lengths.argmin():
            goes_left[near] = np.arange(len(near)) <= steps[best - 1]
            self.cost[question] += precision
        return goes_left

    def lengths(self, bias: np.ndarray) -> np.ndarray:
        """The pruned subtree's two lengths for each row of `bias`, which is -inf for barred questions."""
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
        """The same for one bias, and the questions asked."""
        if not self.final and (merit := self.gain + bias)[question := int(merit.argmax())] > -np.inf:
            few, many = (child.grow(bias) for child in self.split(question))
            if (length := few[0] + many[0] + self.cost[question]) < self.length:
                return length, few[1] + many[1], [question, *few[2], *many[2]]
        return self.length, self.mixed, []
