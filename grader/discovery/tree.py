"""A decision tree as a code for labels: it finds thresholds, conjunctions and rare events."""

import numpy as np
import torch
from scipy.special import gammaln

from grader.discovery.causes import BINS, Causes, quantile_bins
from grader.discovery.counts import CountCode

SPLIT_COST = 1.5  # nats to say that a node splits, and on which of the parents' columns
RELATION_COST = 1.0
PATIENCE = 4.0  # a split that sets a pure part aside may lose this much, if later ones win it back
MAX_DEPTH = 24


class Questions:
    """What a node can ask about: each column, and how two like columns compare."""

    def __init__(self, causes: Causes) -> None:
        inputs, categorical = causes.inputs, causes.categorical
        asked = [(codes, [column]) for column, codes in causes.codes.items()]
        for first, second in causes.relations:
            gap = inputs[:, first] - inputs[:, second]
            asked.append((gap == 0 if categorical[first] else quantile_bins(gap, BINS), [first, second]))
        asked.sort(key=lambda question: not categorical[question[1][0]])
        self.unordered = sum(categorical[columns[0]] for _, columns in asked)  # these come first
        self.uses = np.array([causes.uses[columns].any(0) for _, columns in asked])
        self.cost = np.array([SPLIT_COST + RELATION_COST * (len(columns) - 1) for _, columns in asked])
        self.answers = np.array([np.minimum(codes, 2 * BINS - 1) for codes, _ in asked], dtype=np.uint8)
        self.width = max(2, int(self.answers.max()) + 1)
        self.by_row = causes.tensor(self.answers.T)
        self.offsets = causes.tensor(np.arange(len(asked), dtype=np.int32) * self.width)
        self.inputs, self.columns = inputs, [columns for _, columns in asked]
        self.log_factorial = gammaln(np.arange(self.width + 1) + 1)

    def exact(self, question: int, rows: np.ndarray) -> np.ndarray:
        """The values that an ordered question's answers are the bins of."""
        first, *second = (self.inputs[rows, column] for column in self.columns[question])
        return first - sum(second)


class Tree:
    """Greedy trees for many parent sets at once. They share every node on which they agree."""

    def __init__(self, questions: Questions, rows: np.ndarray, labels: np.ndarray, code: CountCode) -> None:
        self.questions, self.code, self.classes = questions, code, int(labels.max()) + 1
        self.labels = np.zeros(len(questions.by_row), dtype=np.int32)
        self.labels[rows] = labels
        self.root = Node(self, rows, self.histogram(rows), 0)

    def histogram(self, rows: np.ndarray) -> np.ndarray:
        """Counts, [classes, questions, answers]."""
        questions = self.questions
        size, device = len(questions.offsets) * questions.width, questions.by_row.device
        counts = 0
        for start in range(0, len(rows), 2**15):
            chunk = rows[start : start + 2**15]
            cells = questions.by_row.index_select(0, torch.from_numpy(chunk).to(device)) + questions.offsets
            cells += torch.from_numpy(self.labels[chunk, None] * size).to(device)
            counts += torch.bincount(cells.view(-1), minlength=self.classes * size).cpu().numpy()
        return np.reshape(counts, (self.classes, -1, questions.width))

    def lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        """[sets, 2]: each tree's length, and the part of it in mixed leaves."""
        allowed = ~(~parent_sets @ self.questions.uses.T)
        return self.root.lengths(np.where(allowed, 0.0, -np.inf))

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> tuple[np.ndarray, float]:
        """The parents that a tree asks for when new ones are dear, and the share of nats left in its leaves."""
        uses = self.questions.uses
        bias = np.where(uses @ ~candidates, -np.inf, -price * (uses & ~parents).sum(1))
        _, impurity, asked = self.root.grow(bias)
        return parents | uses[asked].any(0), impurity / self.root.length


class Node:
    def __init__(self, tree: Tree, rows: np.ndarray, counts: np.ndarray, depth: int) -> None:
        self.tree, self.rows, self.depth = tree, rows, depth
        self.children: dict[int, tuple[Node, Node]] = {}
        totals = counts[:, 0].sum(1)
        self.length = float(tree.code(totals))
        self.mixed = self.length * (totals.max() < len(rows))
        self.final = self.mixed < 2 * SPLIT_COST or depth == MAX_DEPTH
        if not self.final:
            self.counts = counts
            self._score_splits(counts, totals)

    def _score_splits(self, counts: np.ndarray, totals: np.ndarray) -> None:
        """For each question, the best cut of its answers into two groups, and the nats that it saves."""
        questions, code = self.tree.questions, self.tree.code
        sizes, unordered = counts.sum(0), questions.unordered
        # Categories are ranked by their share of the commonest label, so their numbers mean nothing.
        share = counts[totals.argmax(), :unordered] / np.maximum(sizes[:unordered], 1)
        self.order = np.argsort(share, axis=1, kind="stable")
        index = np.arange(len(sizes))
        left = counts.copy()
        left[:, :unordered] = counts[:, index[:unordered, None], self.order]
        seen = (left.sum(0) > 0).cumsum(1)
        left = left.cumsum(2)
        right, answers = totals[:, None, None] - left, seen[:, -1:]
        length = code(left) + code(right)
        ways = questions.log_factorial
        subset = ways[answers[:unordered]] - ways[seen[:unordered]] - ways[(answers - seen)[:unordered]]
        length[:unordered] += np.where(answers[:unordered] > 2, subset - np.log(2), 0)
        length[(seen == 0) | (seen == answers)] = np.inf
        self.cut = length.argmin(1)
        self.cost = questions.cost + np.log(np.maximum(answers[:, 0] - 1, 1))
        self.cost[:unordered] += np.maximum(subset[index[:unordered], self.cut[:unordered]] - np.log(2), 0)
        left, right = left[:, index, self.cut], right[:, index, self.cut]
        self.gain = self.length - code(left) - code(right) - self.cost
        pure = ((left > 0).sum(0) == 1) | ((right > 0).sum(0) == 1)
        self.gain[(answers[:, 0] < 2) | (self.gain < np.where(pure, -PATIENCE, 0))] = -np.inf

    def split(self, question: int) -> tuple["Node", "Node"]:
        if question not in self.children:
            tree, questions = self.tree, self.tree.questions
            answers = questions.answers[question, self.rows]
            if question < questions.unordered:
                goes_left = (self.order[question].argsort() <= self.cut[question])[answers]
            else:
                goes_left = self._sharpen(question, answers)
            few, many = sorted((self.rows[goes_left], self.rows[~goes_left]), key=len)
            counts, depth = tree.histogram(few), self.depth + 1
            self.children[question] = (
                Node(tree, few, counts, depth),
                Node(tree, many, self.counts - counts, depth),
            )
        return self.children[question]

    def _sharpen(self, question: int, answers: np.ndarray) -> np.ndarray:
        """Move the cut from the edge of a bin to the best value in the two bins beside it, if that pays."""
        tree, cut, counts = self.tree, self.cut[question], self.counts[:, question]
        goes_left = answers <= cut
        near = np.flatnonzero((answers == cut) | (answers == answers[~goes_left].min()))
        values = tree.questions.exact(question, self.rows[near])
        order = np.argsort(values)
        near, steps = near[order], np.flatnonzero(np.diff(values[order]) > 0)
        passed = (tree.labels[self.rows[near]] == np.arange(tree.classes)[:, None]).cumsum(1)[:, steps]
        left = np.c_[counts[:, : cut + 1].sum(1), counts[:, :cut].sum(1, keepdims=True) + passed]
        extra = np.r_[0, np.full(len(steps), np.log(len(steps) + 1))]
        best = (tree.code(left) + tree.code(counts.sum(1, keepdims=True) - left) + extra).argmin()
        if best:
            goes_left[near] = np.arange(len(near)) <= steps[best - 1]
            self.cost[question] += extra[best]
        return goes_left

    def lengths(self, bias: np.ndarray) -> np.ndarray:
        """The pruned subtree's two lengths for each row of `bias`, which is -inf for questions not allowed."""
        lengths = np.empty((len(bias), 2))
        lengths[:] = self.length, self.mixed
        if not self.final:
            merit = self.gain + bias
            best = np.where(merit.max(1) > -np.inf, merit.argmax(1), -1)
            for question in set(best.tolist()) - {-1}:
                these = np.flatnonzero(best == question)
                few, many = (child.lengths(bias[these]) for child in self.split(question))
                split = few + many + (self.cost[question], 0)
                pays = split[:, 0] < self.length
                lengths[these[pays]] = split[pays]
        return lengths

    def grow(self, bias: np.ndarray) -> tuple[float, float, list[int]]:
        """The same for one bias, and the questions asked."""
        if not self.final and (merit := self.gain + bias).max() > -np.inf:
            question = int(merit.argmax())
            few, many = (child.grow(bias) for child in self.split(question))
            if (length := self.cost[question] + few[0] + many[0]) < self.length:
                return length, few[1] + many[1], [question, *few[2], *many[2]]
        return self.length, self.mixed, []
