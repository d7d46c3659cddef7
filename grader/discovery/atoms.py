"""Functions of one column each. A regression's terms are products of them."""

from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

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


class Bank(NamedTuple):
    """Terms with their values on the sample, in single precision, for screening."""

    terms: list[Term]
    atoms: np.ndarray
    values: torch.Tensor
    squares: torch.Tensor

    @classmethod
    def of(cls, values: torch.Tensor, terms: list[Term]) -> "Bank":
        atoms = padded(terms, len(values) - 1)
        values = products(values, atoms)
        return cls(terms, atoms, values, values.square())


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
        owner = causes.side.owner[columns]
        among = np.log(np.bincount(owner[: self.plain], minlength=len(causes.varies)).clip(1))
        kind = np.r_[np.zeros(self.plain), np.tile(CURVE_COSTS, len(self.numeric))]
        self.ones = len(columns)
        self.cost = np.r_[PRODUCT_COST + among[owner] + kind, 0]
        self.uses = np.vstack([causes.uses[columns], np.zeros_like(causes.varies)])
        self.bank = lru_cache(4)(self._bank)

    def _bank(self, atoms: tuple[int, ...]) -> Bank:
        return Bank.of(self.rough, [(atom,) for atom in atoms])

    @cached_property
    def monomials(self) -> Bank:
        """The plain atoms and, if they are few, their pairs. Two of these make any product of up to four."""
        terms: list[Term] = [(), *((atom,) for atom in range(self.plain))]
        if self.plain * (self.plain + 3) // 2 < MAX_MONOMIALS:
            terms += combinations_with_replacement(range(self.plain), 2)
        return Bank.of(self.rough, terms)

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


def padded(terms: list[Term], ones: int) -> np.ndarray:
    """[order, terms]: atom numbers, with short terms filled up by the atom that is all ones."""
    order = max(1, *map(len, terms))
    return np.array([term + (ones,) * (order - len(term)) for term in terms]).T.copy()


def products(values: torch.Tensor, index: np.ndarray) -> torch.Tensor:
    """[terms, rows], from the atoms' values and padded terms."""
    first, *rest = torch.from_numpy(index).to(values.device)
    result = values.index_select(0, first)
    for atoms in rest:
        result *= values.index_select(0, atoms)
    return result


def _common_levels(column: np.ndarray) -> list[float]:
    levels, counts = np.unique(column, return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[: MAX_LEVELS if len(levels) > 2 else 1]].tolist()
