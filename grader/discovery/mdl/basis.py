"""Basis functions of one column each. A regression's terms are products of them."""

from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
import torch

from grader.discovery.mdl.causes import Causes

Term = tuple[int, ...]  # a product of basis functions, by their sorted indices; () is the intercept
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles at which a column may bend or jump
SMOOTH_COSTS, KNOT_COST = (1.5, 2.0, 2.0, 3.5), 3.5  # nats to name a curve
WIDE = 64  # with more continuous columns than this, curves have no knots and fits are regrown less
PRODUCT_COST = 1.5  # nats to say that a term has one more function
OUTLYING = 3.0  # in units of half the central 90% range
MAX_LEVELS = 64
MAX_MONOMIALS = 240


def median_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Measure a centre and a scale that a heavy tail does not inflate.

    Args:
        values: [..., rows].

    Returns:
        The median, and half the range of the central 90%, both along the last axis.
    """
    ordered = np.sort(values)
    low, median, high = (ordered[..., int(q * (values.shape[-1] - 1) + 0.5)] for q in (0.05, 0.5, 0.95))
    scale = np.where(high > low, high - low, ordered[..., -1] - ordered[..., 0]) / 2
    return median, np.where(scale > 0, scale, 1.0)


class TermValues(NamedTuple):
    """Terms with their values on the sample, in single precision, for screening.

    Attributes:
        terms: The terms.
        functions: The same terms, as `padded` gives them.
        values: [terms, rows].
        squares: The squares of those values.
    """

    terms: list[Term]
    functions: np.ndarray
    values: torch.Tensor
    squares: torch.Tensor

    @classmethod
    def of(cls, values: torch.Tensor, terms: list[Term]) -> Self:
        """Evaluate some terms.

        Args:
            values: The values of the basis functions, [functions + 1, rows].
            terms: The terms to evaluate.

        Returns:
            The terms with their values.
        """
        functions = padded(terms, len(values) - 1)
        values = products(values, functions)
        return cls(terms, functions, values, values.square())


class BasisFunctions:
    """The functions of single columns that a regression builds its terms from.

    The linear ones come first: each continuous column itself, and an indicator for each category. Then come
    the curves: four smooth ones, and a hinge and a step at each knot. The last function is the constant 1.

    Args:
        causes: The causes.
        sample: The indices of the rows on which the functions' shapes are set, and their values kept.
        sceptical: Whether regressions guard against misfit, as in the setting of that name.
        max_terms: The most terms in a regression.

    Attributes:
        linear: The number of linear functions.
        ones: The index of the constant function.
        cost: The nats that it takes to name each function.
        uses: The factor of each function, as a mask of shape [functions + 1, causes].
        values: The functions on the sample, [functions + 1, rows]. `values32` has them in single precision.
        weights: The weight of each row of the sample.
    """

    def __init__(self, causes: Causes, sample: np.ndarray, sceptical: bool, max_terms: int) -> None:
        self.causes, self.sample, self.sceptical, self.max_terms = causes, sample, sceptical, max_terms
        inputs = causes.inputs[sample].T
        self.numeric = causes.columns[~causes.categorical[causes.columns]]
        self.levels = [
            (column, level)
            for column in causes.columns[causes.categorical[causes.columns]].tolist()
            for level in _common_levels(inputs[column])
        ]
        numbers = inputs[self.numeric].astype(np.float64)
        self.median, self.scale = (value[:, None] for value in median_and_scale(numbers))
        self.wide = len(self.numeric) > WIDE
        places = [] if self.wide else [int(q * len(sample)) for q in KNOTS]
        knots = (np.sort(numbers)[:, places] - self.median) / self.scale
        self.knots = causes.tensor(knots.clip(-OUTLYING, OUTLYING)[..., None])
        self.low, self.high = (
            causes.tensor(((end[:, None] - self.median) / self.scale)[..., None])
            for end in (numbers.min(1), numbers.max(1))
        )
        self.centres: torch.Tensor | None = None
        self.slopes: torch.Tensor | None = None
        self.values, self.weights = self.evaluate(causes.inputs[sample])
        self.values32 = self.values.float()

        curve_costs = [*SMOOTH_COSTS, *[KNOT_COST] * 2 * len(places)]
        discrete = np.array([column for column, _ in self.levels], dtype=np.int64)
        columns = np.r_[self.numeric, discrete, np.repeat(self.numeric, len(curve_costs))]
        self.linear, self.ones = len(self.numeric) + len(discrete), len(columns)
        owner = causes.side.owner[columns]
        which = np.log(np.bincount(owner[: self.linear], minlength=len(causes.varies)).clip(1))[owner]
        shape = np.r_[np.zeros(self.linear), np.tile(curve_costs, len(self.numeric))]
        self.cost = np.r_[PRODUCT_COST + which + shape, 0]
        self.uses = np.vstack([causes.uses[columns], np.zeros_like(causes.varies)])

    def evaluate(self, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Evaluate every function. The first call, on the sample, fixes how they are centred.

        Args:
            rows: Values of the causes, [rows, columns].

        Returns:
            The functions' values, [functions + 1, rows], and row weights that are small for outlying inputs.
        """
        causes = self.causes
        inputs = rows.T
        line = causes.tensor((inputs[self.numeric] - self.median) / self.scale)[:, None]
        ones = line.new_ones(1, len(rows))
        weights = 1 / torch.cat([line[:, 0].abs() / OUTLYING, ones]).amax(0)
        flags = np.array([inputs[column] == level for column, level in self.levels]).reshape(-1, len(rows))
        held = line.clamp(-OUTLYING, OUTLYING)
        smooth = torch.tanh(held / 1.5).square(), torch.tanh(2 * held), torch.sin(4 * held)
        # The arcsine over a column's range turns a cosine back into its angle.
        angle = torch.asin(((2 * held - self.low - self.high) / (self.high - self.low + 1e-300)).clamp(-1, 1))
        curves = torch.cat([*smooth, angle, (held - self.knots).abs(), held > self.knots], 1)
        # A curve keeps only what its column's line lacks, so that its correlation is a fair guide.
        if self.slopes is None:
            centred = (held - held.mean(2, keepdim=True)).mT
            self.slopes = curves @ centred / centred.square().sum(1, keepdim=True).clamp(min=1e-12)
        curves.addcmul_(self.slopes, line, value=-1)
        values = torch.cat([line[:, 0], causes.tensor(flags), curves.flatten(0, 1), ones])
        if self.centres is None:
            self.centres = (values @ weights.square() / weights.square().sum())[:, None]
            self.centres[-1] = 0
        return values.sub_(self.centres), weights

    def at(self, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Evaluate every function on rows of the data, or look them up if they are kept.

        Args:
            rows: The indices of the rows.

        Returns:
            The same as `evaluate`.
        """
        if len(self.sample) < len(self.causes.inputs):
            return self.evaluate(self.causes.inputs[rows])
        index = self.causes.tensor(rows)
        return self.values.index_select(1, index), self.weights[index]

    def linear_gram(self, weights: torch.Tensor) -> torch.Tensor:
        """Compute the Gram matrix of the linear functions.

        Most rows keep their usual weight, so only the others are read.

        Args:
            weights: The squared weight of each row of the sample.

        Returns:
            [linear functions, linear functions].
        """
        altered = torch.nonzero(weights != self.weights.square())[:, 0]
        if 2 * len(altered) > len(weights):
            return self._gram(torch.nonzero(weights)[:, 0], weights)
        return self._usual_gram + self._gram(altered, weights - self.weights.square())

    def _gram(self, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        values = self.values[: self.linear].index_select(1, rows)
        return (values * weights[rows]) @ values.T

    @cached_property
    def _usual_gram(self) -> torch.Tensor:
        return self._gram(torch.nonzero(self.weights)[:, 0], self.weights.square())

    def term_values(self, wanted: np.ndarray) -> TermValues:
        """Get single functions as terms, without a copy where most are wanted.

        Args:
            wanted: A mask over the functions.

        Returns:
            At least the wanted functions, and perhaps more.
        """
        if not wanted[self.linear :].any() and 2 * wanted.sum() > self.linear:
            terms, functions, values, squares = self._all
            return TermValues(
                terms[: self.linear], functions[: self.linear], values[: self.linear], squares[: self.linear]
            )
        return self._all if 2 * wanted.sum() > self.ones else TermValues.of(self.values32, singles(wanted))

    @cached_property
    def _all(self) -> TermValues:
        every = np.arange(self.ones)
        return TermValues(
            singles(every >= 0), every[:, None], self.values32[:-1], self.values32[:-1].square()
        )

    @cached_property
    def monomials(self) -> TermValues:
        """The linear functions and, if they are few, their products in pairs.

        Two of these make any product of up to four.
        """
        terms: list[Term] = [(), *((function,) for function in range(self.linear))]
        if self.linear * (self.linear + 3) // 2 < MAX_MONOMIALS:
            terms += combinations_with_replacement(range(self.linear), 2)
        return TermValues.of(self.values32, terms)


def singles(functions: np.ndarray) -> list[Term]:
    """Make terms of one function each.

    Args:
        functions: A mask over the basis functions.

    Returns:
        A term for each marked function.
    """
    return [(function,) for function in np.flatnonzero(functions).tolist()]


def padded(terms: list[Term], ones: int) -> np.ndarray:
    """Lay out terms as an array, filling up short ones with the constant function.

    Args:
        terms: The terms.
        ones: The index of the constant function.

    Returns:
        The indices of the functions, [terms, highest order].
    """
    order = max(1, *map(len, terms))
    return np.array([term + (ones,) * (order - len(term)) for term in terms])


def products(values: torch.Tensor, index: np.ndarray) -> torch.Tensor:
    """Evaluate terms.

    Args:
        values: The values of the basis functions, [functions + 1, rows].
        index: The terms, as `padded` gives them.

    Returns:
        [terms, rows].
    """
    first, *rest = torch.from_numpy(index.T.copy()).to(values.device)
    result = values.index_select(0, first)
    for functions in rest:
        result *= values.index_select(0, functions)
    return result


def _common_levels(column: np.ndarray) -> list[float]:
    levels, counts = np.unique(column, return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[: MAX_LEVELS if len(levels) > 2 else 1]].tolist()
