"""Functions of one column each. A regression's terms are products of them."""

from itertools import combinations_with_replacement

import numpy as np
import torch

from grader.discovery.causes import Causes

Term = tuple[int, ...]  # sorted atom numbers; () is the intercept
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
CURVE_COSTS = (1.5, 2.0, 2.0, *[3.5] * 2 * len(KNOTS))  # nats to name each curve of a column
PRODUCT_COST = 1.5
OUTLYING = 3.0  # in units of half the central 90% range
MAX_LEVELS = 64
MAX_MONOMIALS = 240


def middle_and_reach(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along the last axis: the median, and a scale that a heavy tail does not inflate."""
    ordered = np.sort(values)
    low, middle, high = (ordered[..., int(q * (values.shape[-1] - 1) + 0.5)] for q in (0.05, 0.5, 0.95))
    return middle, np.where(high > low, (high - low) / 2, (ordered[..., -1] - ordered[..., 0]) / 2 + 1e-300)


class Atoms:
    """First the plain atoms (each column itself, or an indicator for each category), then the curves.

    Their shapes are set on the `sample` rows, whose values are kept.
    """

    def __init__(self, causes: Causes, sample: np.ndarray) -> None:
        self.causes, self.sample = causes, sample
        inputs = causes.inputs[sample].T
        self.numeric = causes.columns[~causes.categorical[causes.columns]]
        self.levels = [
            (column, level)
            for column in causes.columns[causes.categorical[causes.columns]].tolist()
            for level in _common_levels(inputs[column])
        ]
        numbers = inputs[self.numeric].astype(np.float64)
        middle, reach = middle_and_reach(numbers)
        self.reach = reach[:, None]
        self.middle = middle[:, None]
        scaled = np.sort((numbers - self.middle) / self.reach).clip(-OUTLYING, OUTLYING)
        self.knots = causes.tensor(scaled[:, [int(q * len(sample)) for q in KNOTS], None])
        self.centres: torch.Tensor | None = None
        self.slopes: torch.Tensor | None = None
        self.values, self.weights = self.evaluate(sample)
        self.rough = self.values.float()

        discrete = np.array([column for column, _ in self.levels], dtype=np.int64)
        columns = np.r_[self.numeric, discrete, np.repeat(self.numeric, len(CURVE_COSTS))]
        self.plain = len(self.numeric) + len(discrete)
        self.uses, self.owner = causes.uses[columns], causes.side.owner[columns]
        among = np.log(np.bincount(self.owner[: self.plain], minlength=self.uses.shape[1]).clip(1))
        self.cost = among[self.owner] + np.r_[np.zeros(self.plain), np.tile(CURVE_COSTS, len(self.numeric))]
        self.monomials: list[Term] = [(), *((atom,) for atom in range(self.plain))]
        if self.plain * (self.plain + 3) // 2 < MAX_MONOMIALS:
            self.monomials += combinations_with_replacement(range(self.plain), 2)

    def evaluate(self, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The atoms, [atoms + 1, rows] with ones last, and row weights that tame outlying inputs."""
        causes = self.causes
        inputs = causes.inputs[rows].T
        line = causes.tensor((inputs[self.numeric] - self.middle) / self.reach)[:, None]
        ones = line.new_ones(1, len(rows))
        weights = 1 / torch.cat([line[:, 0].abs() / OUTLYING, ones]).amax(0)
        flags = np.array([inputs[column] == level for column, level in self.levels]).reshape(-1, len(rows))
        held = line.clamp(-OUTLYING, OUTLYING)
        soft = torch.tanh(held / 1.5)
        curves = [
            soft.square(),
            torch.tanh(2 * held),
            torch.sin(4 * held),
            (held - self.knots).abs(),
            held > self.knots,
        ]
        bent = torch.cat(curves, 1)
        # A curve keeps only what its column's line lacks, so that its correlation is a fair guide to its worth.
        if self.slopes is None:
            centred = (held - held.mean(2, keepdim=True)).mT
            self.slopes = bent @ centred / centred.square().sum(1, keepdim=True).clamp(min=1e-12)
        bent -= self.slopes * line
        values = torch.cat([line[:, 0], causes.tensor(flags), bent.flatten(0, 1), ones])
        if self.centres is None:
            self.centres = (values @ weights.square() / weights.square().sum())[:, None]
            self.centres[-1] = 0
        return values.sub_(self.centres), weights

    def term_cost(self, term: Term) -> float:
        return sum(self.cost[atom] + PRODUCT_COST for atom in term) - PRODUCT_COST


def products(values: torch.Tensor, terms: list[Term]) -> torch.Tensor:
    """[terms, rows], from atoms with ones last."""
    order, ones = max(1, *map(len, terms)), len(values) - 1
    atoms = torch.tensor([term + (ones,) * (order - len(term)) for term in terms], device=values.device).T
    result = values.index_select(0, atoms[0])
    for factor in atoms[1:]:
        result *= values.index_select(0, factor)
    return result


def _common_levels(column: np.ndarray) -> list[float]:
    levels, counts = np.unique(column, return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[: MAX_LEVELS if len(levels) > 2 else 1]].tolist()
