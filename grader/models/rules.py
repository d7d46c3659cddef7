"""Conjunctions of threshold conditions on a step, which decision trees find.

They state contexts in the sense of context-specific independence (Boutilier et al., 1996).
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from grader.core.factors import Factors, Side
from grader.core.objects import comparable

# A question is a kind and its numbers: "value" and a column; "gap" and two; "distance" and several pairs;
# "is", a column and a category; or "touches", two pairs, a column, their two gaps and its category. The last
# three are answered by a squared distance. A condition says whether the answer lies above a threshold.
Question = tuple[str, tuple[int, ...]]
Condition = tuple[Question, float, bool]
Rule = list[Condition]

SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1))
MOST_PAIRS = 28
MOST_CATEGORIES = 64


def like_columns(side: Side, factors: Sequence[int]) -> list[list[tuple[int, int]]]:
    """For each two of these `factors` of `side`, the pairs of columns that are `comparable`."""
    found = []
    for first, second in combinations([side.columns[factor] for factor in factors], 2):
        if shared := comparable(side.levels[first].tolist(), side.levels[second].tolist()):
            found.append(list(zip(first[:shared].tolist(), second[:shared].tolist(), strict=True)))
    # Among many single columns, most pairs would compare unlike things.
    return found if len(found) <= MOST_PAIRS else [pairs for pairs in found if len(pairs) > 1][:MOST_PAIRS]


def questions_about(factors: Factors, causes: Sequence[int]) -> list[Question]:
    """All that a rule may ask of these `causes` among `factors`."""
    side = factors.causes
    columns = [column for cause in causes for column in side.columns[cause].tolist()]
    asked: list[Question] = [("value", (column,)) for column in columns]
    for column in columns:
        if 2 < (levels := int(side.levels[column])) <= MOST_CATEGORIES:
            asked += [("is", (column, category)) for category in range(1, levels - 1)]
    for pairs in like_columns(side, [cause for cause in causes if cause < len(factors.state)]):
        asked += [(kind, pair) for pair in pairs for kind in ("gap", "distance")]
        asked += [("distance", sum(pairs[:count], ())) for count in range(2, min(3, len(pairs)) + 1)]
        if len(pairs) == 2 and side.levels[pairs[0][0]]:
            # Whether one faces the other shows in neither its heading nor their offset alone.
            further = [
                column for first in pairs[0] for column in side.columns[side.owner[first]][2:].tolist()
            ]
            values = [(column, value) for column in further for value in range(min(side.levels[column], 8))]
            asked += [
                ("touches", (*pairs[0], *pairs[1], c, *offset, v)) for offset in SIDES for c, v in values
            ]
    return asked


def columns_in(question: Question) -> tuple[int, ...]:
    """The columns that a `question` reads."""
    return question[1][: {"is": 1, "touches": 5}.get(question[0])]


class Answers:
    """Answers some `questions` for batches of steps on a `device`."""

    def __init__(self, questions: Sequence[Question], device: torch.device | str = "cpu") -> None:
        # Every answer is a sum of differences, some of them squared, so one pass gives them all.
        terms: list[tuple[int, ...]] = []
        for index, (kind, columns) in enumerate(questions):
            if kind in ("value", "is"):
                terms.append((index, columns[0], 0, 0, columns[-1] * (kind == "is"), kind == "is"))
            elif kind == "touches":
                terms += [(index, *columns[at : at + 2], 1, columns[5 + at // 2], True) for at in (0, 2)]
                terms.append((index, columns[4], 0, 0, columns[7], True))
            else:
                pairs = zip(columns[::2], columns[1::2], strict=True)
                terms += [(index, first, second, 1, 0, kind == "distance") for first, second in pairs]
        self.owner, self.first, self.second, *rest = torch.tensor(terms, device=device).T
        self.relative, self.category, self.squared = (part[:, None] for part in rest)
        self.count = len(questions)

    def __call__(self, inputs: Tensor) -> Tensor:
        """From [cause columns, rows] to [questions, rows]. Distances are squared."""
        gaps = inputs.index_select(0, self.first) - self.relative * inputs.index_select(0, self.second)
        gaps = (gaps - self.category).square().where(self.squared > 0, gaps)
        return gaps.new_zeros(self.count, gaps.shape[1]).index_add_(0, self.owner, gaps)


class RuleSets:
    """For each of several `sets` of rules, tells whether any of its rules holds. It runs on a `device`."""

    def __init__(self, sets: Sequence[Sequence[Rule]], device: torch.device) -> None:
        rules = [(index, rule) for index, own in enumerate(sets) for rule in own]
        tests = list(dict.fromkeys(condition[:2] for _, rule in rules for condition in rule))
        questions = list(dict.fromkeys([("value", (0,)), *(question for question, _ in tests)]))
        self.answers = Answers(questions, device)
        self.asked = torch.tensor([questions.index(question) for question, _ in tests], device=device).long()
        self.thresholds = torch.tensor([[at] for _, at in tests], dtype=torch.float64, device=device).view(
            -1, 1
        )
        signs, members = np.zeros((len(rules), len(tests))), np.zeros((len(sets), len(rules)))
        for row, (index, rule) in enumerate(rules):
            members[index, row] = 1
            for question, threshold, above in rule:
                signs[row, tests.index((question, threshold))] = 1 if above else -1
        self.signs, self.members = (torch.tensor(part, device=device).float() for part in (signs, members))
        self.needed = self.signs.clamp(min=0).sum(1, keepdim=True) - 0.5

    def __call__(self, inputs: Tensor) -> Tensor:
        """From [cause columns, rows] to Booleans, [sets, rows]."""
        above = self.answers(inputs).index_select(0, self.asked) > self.thresholds.to(inputs.dtype)
        return self.members @ (self.signs @ above.float() > self.needed).float() > 0


def grow_leaves(
    questions: Sequence[Question],
    answers: np.ndarray,
    labels: np.ndarray,
    cost: float,
    weights: np.ndarray | None = None,
    tries: int = 3,
) -> list[tuple[Rule, np.ndarray]]:
    """Part some steps by a decision tree.

    Args:
        questions: What the tree may ask.
        answers: Their answers, [steps, questions].
        labels: What it should tell apart, as a class for each step.
        cost: The nats that a split must save.
        weights: How often each step was seen.
        tries: How many trees are grown, of which the smallest is kept.

    Returns:
        For each leaf, its rule and the indices of its steps.
    """
    from sklearn.tree import DecisionTreeClassifier  # slow to import, and acting does not need it

    # The library works in single precision, and takes values within 1e-7 of each other as equal.
    centre, unit = np.median(answers, 0), np.ptp(answers, axis=0) / 1024 + 1e-300
    scaled, bits = np.float32((answers - centre) / unit), cost / np.log(2)
    alpha = bits / (len(labels) if weights is None else weights.sum())
    trees: Iterator[DecisionTreeClassifier] = (
        DecisionTreeClassifier(
            criterion="entropy",
            max_features=0.7 if seed else None,
            max_leaf_nodes=64,
            min_impurity_decrease=alpha / 4,
            ccp_alpha=alpha,
            random_state=seed,
        ).fit(scaled, labels, weights)
        for seed in range(tries)
    )

    def length(tree: DecisionTreeClassifier) -> float:
        nodes, leaf = tree.tree_, tree.tree_.children_left < 0
        return (nodes.impurity * nodes.weighted_n_node_samples + max(bits, 1))[leaf].sum()

    best = min(trees, key=length)
    nodes, reached = best.tree_, best.apply(scaled)

    def leaves(node: int, rule: Rule) -> Iterator[tuple[Rule, np.ndarray]]:
        if nodes.children_left[node] < 0:
            yield rule, np.flatnonzero(reached == node)
            return
        asked = nodes.feature[node]
        threshold = float(centre[asked] + unit[asked] * nodes.threshold[node])
        for above, child in ((False, nodes.children_left[node]), (True, nodes.children_right[node])):
            yield from leaves(child, [*rule, (questions[asked], threshold, above)])

    return list(leaves(0, []))
