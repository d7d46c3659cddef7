"""A growing pool of regression terms and their Gram matrix. Choosing among them reads no rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpstrf, dtrtri

from grader.discovery.mdl.basis import (
    OUTLYING,
    PRODUCT_COST,
    BasisFunctions,
    Term,
    median_and_scale,
    padded,
    products,
)
from grader.discovery.mdl.causes import rounding

MANY_PARENTS = 12
MANY_ROWS = 400
CHUNK = 2**11


def _weight_cost(rows: int) -> float:
    """BIC's cost, and more with many rows, as under a prior that gives no mass to weights next to zero."""
    return np.log(rows) / 2 + max(0, np.log(rows / MANY_ROWS) / 2)


class Fit(NamedTuple):
    terms: list[int]  # members of the pool
    used: np.ndarray  # the factors in them
    weights: np.ndarray
    error: float  # the sum of squared residuals, never below rounding
    cost: float  # nats to state the terms and their weights
    length: float  # that, and the nats for the residuals
    gains: np.ndarray  # nats saved by adding each member of the pool, before its cost
    losses: np.ndarray  # nats lost by dropping each of `terms`

    @property
    def dense(self) -> bool:
        return int(np.count_nonzero(self.used)) > MANY_PARENTS

    @property
    def nonlinear(self) -> bool:
        return len(self.terms) > int(np.count_nonzero(self.used)) + 1


class TermPool:
    """Its members are the plain atoms, the intercept, the target, and then the terms that were grown.

    Rows with outlying values get small weights, which tames heavy tails and keeps exact laws exact.
    """

    def __init__(self, basis: BasisFunctions, target: np.ndarray, keep: np.ndarray, surcharge: float) -> None:
        self.basis, self.keep, self.frozen = basis, keep, False
        self.median, self.scale = median_and_scale(target[keep])
        self.scaled = (target - self.median) / self.scale
        self.rows = self.sampled = int(keep[basis.sample].sum())
        self.rounding = max(1e-11, (1.6 * rounding(target[keep]).mean() / self.scale) ** 2)
        self.weight_cost = _weight_cost(self.rows) + surcharge
        self.weights = self._weights(basis.sample) * basis.weights
        self.intercept, self.target = basis.linear, basis.linear + 1

        self.terms: list[Term] = [(function,) for function in range(basis.linear)]
        self.known = set(self.terms)
        self.uses = basis.uses[: basis.linear]
        self.cost = basis.cost[: basis.linear] - PRODUCT_COST + self.weight_cost
        self.gram = basis.linear_gram(self.weights.square()).cpu().numpy()
        self.grown = basis.values.new_empty(0, len(basis.sample))  # the values of all but the plain atoms
        self._append(
            [(), ()], basis.causes.tensor(np.stack([np.ones(len(basis.sample)), self.scaled[basis.sample]]))
        )
        self.cost[self.intercept :] = 0
        self.vanishing = 1e-13 * self.gram[self.intercept, self.intercept]

    def _weights(self, rows: np.ndarray) -> torch.Tensor:
        return self.basis.causes.tensor(self.keep[rows] / np.maximum(1, np.abs(self.scaled[rows]) / OUTLYING))

    def extend(self, terms: list[Term]) -> None:
        self._append(terms, products(self.basis.values, padded(terms, self.basis.ones)))

    def add_proxies(self, values: torch.Tensor, uses: np.ndarray) -> None:
        """Members that only `overfit` may use, as functions of the factors under `uses`."""
        self._append([()] * len(values), values)
        self.uses[-len(values) :], self.cost[-len(values) :] = uses, np.inf

    def _append(self, terms: list[Term], values: torch.Tensor) -> None:
        basis, old = self.basis, len(self.terms)
        self.terms += terms
        self.known.update(terms)
        start, end = old - basis.linear, len(self.terms) - basis.linear
        if end > len(self.grown):  # with room to spare, so that the rows are seldom copied
            self.grown, full = values.new_empty(2 * end + 30, values.shape[1]), self.grown
            self.grown[:start] = full[:start]
        self.grown[start:end] = values
        values *= self.weights.square()
        gram = np.empty((len(self.terms),) * 2)
        gram[:old, :old] = self.gram
        gram[old:, : basis.linear] = (values @ basis.values[: basis.linear].T).cpu().numpy()
        gram[old:, basis.linear :] = (values @ self.grown[:end].T).cpu().numpy()
        gram[:old, old:] = gram[old:, :old].T
        index = padded(terms, basis.ones)
        self.gram, self.uses = gram, np.concatenate([self.uses, basis.uses[index].any(1)])
        self.cost = np.concatenate([self.cost, basis.cost[index].sum(1) - PRODUCT_COST + self.weight_cost])

    def values(self, members: np.ndarray, stride: int = 1) -> torch.Tensor:
        """[members, rows of the sample], unweighted, for members in rising order."""
        basis, index = self.basis, self.basis.causes.tensor(members)
        split = int(np.searchsorted(members, basis.linear))
        linear = basis.values[:, ::stride].index_select(0, index[:split])
        return torch.cat([linear, self.grown[:, ::stride].index_select(0, index[split:] - basis.linear)])

    def is_exact(self, fit: Fit) -> bool:
        return fit.error < 3 * self.rows * self.rounding

    def limit(self, fit: Fit) -> int:
        """The most terms that a fit may have."""
        return min(self.basis.max_terms * (1 + fit.dense), self.rows // 2)

    def solve(self, terms: list[int]) -> Fit:
        cross, size = self.gram.take(terms, 0), self.gram.diagonal()
        whiten = dtrtri(dpotrf(cross.take(terms, 1), lower=1)[0], lower=1)[0]
        explained = whiten @ cross
        left = size - (explained * explained).sum(0)
        shared = self.gram[self.target] - explained[:, self.target] @ explained
        floor = self.rows * self.rounding
        error, half = max(left[self.target], 0) + floor, max(self.rows - len(terms) - 1, 0) / 2
        left[left <= 1e-8 * size + self.vanishing] = left[self.target] = np.inf
        gains = half * np.log(error / np.maximum(error - shared * shared / left, floor))
        weights = explained[:, self.target] @ whiten
        losses = (half + 0.5) * np.log1p(weights * weights / (whiten * whiten).sum(0) / error)
        cost = self.cost.take(terms).sum()
        used = np.logical_or.reduce(self.uses.take(terms, 0))
        return Fit(terms, used, weights, error, cost, cost + self.rows / 2 * np.log(error), gains, losses)

    def select(self, start: Fit, parents: np.ndarray, candidates: np.ndarray, edge_cost: float) -> Fit:
        """Add and drop terms while that shortens the description. A new parent costs `price`."""
        barred = self.uses @ ~candidates
        terms = [term for term in start.terms if not barred[term]]
        cost = np.where(barred, np.inf, self.cost)
        fit = start
        for _ in range(4 * self.basis.max_terms):
            if terms != fit.terms or len(fit.gains) < len(cost):
                fit = self.solve(terms)
            slack = cost.take(terms) - fit.losses
            if slack[idle := slack.argmax()] > 0:
                terms = terms[:idle] + terms[idle + 1 :]
                continue
            merit = fit.gains - cost
            if edge_cost:
                new = self.uses @ (edge_cost * ~(parents | fit.used))
                merit = np.where(new > 0, (merit - new) / 2, merit)  # the parents at hand go first
            if merit[best := merit.argmax()] <= 1e-6 or len(terms) >= self.limit(fit):
                break
            terms = [*terms, int(best)]
        return fit

    def saving(self, worse: Fit, better: Fit) -> float:
        return (self.rows - len(better.terms)) / 2 * np.log(worse.error / better.error)

    def can_saturate(self, fit: Fit, parents: np.ndarray) -> bool:
        return fit.nonlinear and not fit.dense and 8 * (~(self.uses @ ~parents)).sum().item() < self.rows

    def saturated(self, parents: np.ndarray, also: Sequence[int] = ()) -> Fit:
        """The fit on every term of the parents, paid for or not: what it leaves is not their misfit."""
        within = ~(self.uses @ ~parents)
        within[list(also)], within[self.target] = True, False
        # The shared Gram matrix leaves rounding where a term is zero on the rows that count.
        members = np.flatnonzero(within & (self.gram.diagonal() > self.vanishing))
        gram = self.gram[np.ix_(members, members)]
        unit = gram.diagonal() ** -0.5
        _, order, rank, _ = dpstrf(gram * unit * unit[:, None], tol=1e-8)
        return self.solve(members[order[:rank] - 1].tolist())

    def residuals(self, fits: list[Fit]) -> torch.Tensor:
        """[fits, rows of the sample], weighted."""
        weights = np.zeros((len(fits), len(self.terms)))
        for row, fit in zip(weights, fits, strict=True):
            row[self.target], row[fit.terms] = 1, -fit.weights
        members = np.flatnonzero(weights.any(0))
        return (self.basis.causes.tensor(weights[:, members]) @ self.values(members)).mul_(self.weights)

    def _chunks(
        self, members: list[int], rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, torch.Tensor, torch.Tensor]]:
        """A few rows at a time: their numbers, the members' values, and the inputs' weights."""
        basis = self.basis
        terms = padded([self.terms[member] for member in members], basis.ones)
        for chunk in np.array_split(rows, len(rows) // CHUNK + 1):
            values, weights = basis.at(chunk)
            yield chunk, products(values, terms), weights

    def predict(self, fit: Fit, rows: np.ndarray) -> np.ndarray:
        weights = self.basis.causes.tensor(fit.weights)
        fitted = torch.cat([weights @ values for _, values, _ in self._chunks(fit.terms, rows)])
        return self.median + self.scale * fitted.cpu().numpy()

    def take_all_rows(self, parents: np.ndarray) -> None:
        """Swap the sample's Gram matrix for that of all rows, in the plain terms and the parents' terms."""
        within = np.flatnonzero(~(self.uses @ ~parents) & np.isfinite(self.cost))
        members = np.union1d(np.arange(self.target + 1), within).tolist()
        gram = self.grown.new_zeros(len(members), len(members))
        for rows, values, input_weights in self._chunks(members, np.flatnonzero(self.keep)):
            values[self.target] = self.basis.causes.tensor(self.scaled[rows])
            values *= self._weights(rows) * input_weights
            gram.addmm_(values, values.T)
        self.gram = np.zeros_like(self.gram)
        self.gram[np.ix_(members, members)] = gram.cpu().numpy()
        self.rows, self.frozen = int(self.keep.sum()), True
        self.cost[self.cost > 0] += _weight_cost(self.rows) - _weight_cost(self.sampled)
