"""A growing pool of regression terms and their Gram matrix. Choosing among them reads no rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpstrf, dtrtri

from grader.discovery.atoms import OUTLYING, Atoms, Term, PRODUCT_COST, middle_and_reach, padded, products

MAX_TERMS = 40
CHUNK = 2**11
TARGET, INTERCEPT = 0, 1  # the first two members of the pool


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
    def curved(self) -> bool:
        return len(self.terms) > np.count_nonzero(self.used) + 1


class Pool:
    """Rows with outlying values get small weights, which tames heavy tails and keeps exact laws exact."""

    def __init__(self, atoms: Atoms, target: np.ndarray, keep: np.ndarray, surcharge: float) -> None:
        self.atoms, self.keep, self.surcharge, self.frozen = atoms, keep, surcharge, False
        self.middle, self.reach = middle_and_reach(target[keep])
        self.target = (target - self.middle) / self.reach
        self.rows = self.sampled = int(keep[atoms.sample].sum())
        self.rounding = max(1e-11, (4e-7 * np.abs(target[keep]).mean() / self.reach) ** 2)
        self.weight_cost = np.log(self.rows) / 2 + surcharge
        self.values = self._first_members(atoms.sample, atoms.weights)
        self.weights, self.gram = self.values[INTERCEPT], (self.values @ self.values.T).cpu().numpy()
        self.terms: list[Term] = [(), ()]
        self.known: set[Term] = {()}
        self.uses, self.cost = np.zeros((2, atoms.uses.shape[1]), dtype=bool), np.zeros(2)
        self.extend([(atom,) for atom in range(atoms.plain)])

    def _first_members(self, rows: np.ndarray, input_weights: torch.Tensor) -> torch.Tensor:
        weights = self.keep[rows] / np.maximum(1, np.abs(self.target[rows]) / OUTLYING)
        return self.atoms.causes.tensor(np.stack([self.target[rows] * weights, weights])) * input_weights

    def extend(self, terms: list[Term]) -> None:
        old, atoms = len(self.terms), self.atoms
        self.terms += terms
        self.known.update(terms)
        if len(self.terms) > len(self.values):  # room to grow, so that the rows are seldom copied
            self.values = torch.cat(
                [self.values[:old], self.values.new_empty(len(self.terms) + 32, len(self.weights))]
            )
        index = padded(terms, atoms.ones)
        fresh = torch.mul(products(atoms.values, index), self.weights, out=self.values[old : len(self.terms)])
        gram = np.empty((len(self.terms),) * 2)
        gram[:old, :old], gram[old:] = self.gram, (fresh @ self.values[: len(gram)].T).cpu().numpy()
        gram[:old, old:] = gram[old:, :old].T
        self.gram, self.uses = gram, np.concatenate([self.uses, atoms.uses[index].any(0)])
        self.cost = np.concatenate([self.cost, atoms.cost[index].sum(0) - PRODUCT_COST + self.weight_cost])

    def is_exact(self, fit: Fit) -> bool:
        return fit.error < 3 * self.rows * self.rounding

    def solve(self, terms: list[int]) -> Fit:
        cross, size = self.gram.take(terms, 0), self.gram.diagonal()
        whiten = dtrtri(dpotrf(cross.take(terms, 1), lower=1)[0], lower=1)[0]
        explained = whiten @ cross
        left = size - (explained * explained).sum(0)
        shared = self.gram[TARGET] - explained[:, TARGET] @ explained
        floor = self.rows * self.rounding
        error, half = max(left[TARGET], 0) + floor, max(self.rows - len(terms) - 1, 0) / 2
        left[left <= 1e-8 * size] = left[TARGET] = np.inf
        gains = half * np.log(error / np.maximum(error - shared * shared / left, floor))
        weights = explained[:, TARGET] @ whiten
        losses = (half + 0.5) * np.log1p(weights * weights / (whiten * whiten).sum(0) / error)
        cost = self.cost.take(terms).sum()
        used = self.uses.take(terms, 0).any(0)
        return Fit(terms, used, weights, error, cost, cost + self.rows / 2 * np.log(error), gains, losses)

    def select(self, start: Fit, parents: np.ndarray, candidates: np.ndarray, price: float) -> Fit:
        """Add and drop terms while that shortens the description. A factor outside `parents` costs `price`."""
        barred = self.uses @ ~candidates
        terms = [term for term in start.terms if not barred[term]]
        cost = np.where(barred, np.inf, self.cost)
        for _ in range(4 * MAX_TERMS):
            fit = self.solve(terms)
            slack = cost.take(terms) - fit.losses
            if slack[idle := slack.argmax()] > 0:
                terms = terms[:idle] + terms[idle + 1 :]
                continue
            merit = fit.gains - cost
            if price:
                new = self.uses @ (price * ~(parents | fit.used))
                merit = np.where(new > 0, (merit - new) / 2, merit)  # the parents at hand go first
            if merit[best := merit.argmax()] <= 1e-6 or len(terms) >= min(MAX_TERMS, self.rows // 2):
                break
            terms = [*terms, int(best)]
        return fit

    def saving(self, worse: Fit, better: Fit) -> float:
        return (self.rows - len(better.terms)) / 2 * np.log(worse.error / better.error)

    def can_overfit(self, fit: Fit, parents: np.ndarray) -> bool:
        return fit.curved and 8 * np.count_nonzero(~(self.uses @ ~parents)) < self.rows

    def overfit(self, parents: np.ndarray, also: Sequence[int] = ()) -> Fit:
        """The fit on every term of the parents, paid for or not: what it leaves is not their misfit."""
        members = np.r_[
            np.flatnonzero(~(self.uses @ ~parents) & (self.gram.diagonal() > 0))[1:], also
        ].astype(int)
        gram = self.gram[np.ix_(members, members)]
        scale = gram.diagonal() ** -0.5
        _, order, rank, _ = dpstrf(gram * scale * scale[:, None], tol=1e-8)
        return self.solve(members[order[:rank] - 1].tolist())

    def residual(self, fit: Fit) -> torch.Tensor:
        """Weighted, on the sample."""
        tensor = self.atoms.causes.tensor
        return tensor(np.append(-fit.weights, 1)) @ self.values.index_select(
            0, tensor(np.array([*fit.terms, TARGET]))
        )

    def _chunks(self, members: list[int]) -> Iterator[tuple[np.ndarray, torch.Tensor, torch.Tensor]]:
        """All the rows, a few at a time: their numbers, the members' values, and the inputs' weights."""
        terms, atoms = padded([self.terms[member] for member in members], self.atoms.ones), self.atoms
        if len(atoms.sample) == len(self.target):
            yield atoms.sample, products(atoms.values, terms), atoms.weights
            return
        for start in range(0, len(self.target), CHUNK):
            rows = np.arange(start, min(start + CHUNK, len(self.target)))
            values, weights = atoms.evaluate(rows)
            yield rows, products(values, terms), weights

    def predict(self, fit: Fit) -> tuple[np.ndarray, float]:
        weights = self.atoms.causes.tensor(fit.weights)
        fitted = torch.cat([weights @ values for _, values, _ in self._chunks(fit.terms)]).cpu().numpy()
        return self.middle + self.reach * fitted, float(5 * self.reach * (fit.error / self.rows) ** 0.5)

    def take_all_rows(self, fits: list[Fit]) -> bool:
        """Replace the sample's Gram matrix by that of all rows, for the plain terms and those of `fits`."""
        if len(self.atoms.sample) == len(self.target):
            return False
        members = sorted({*range(2 + self.atoms.plain), *(term for fit in fits for term in fit.terms)})
        gram = self.values.new_zeros(len(members), len(members))
        for rows, values, input_weights in self._chunks(members):
            first = self._first_members(rows, input_weights)
            values *= first[INTERCEPT]
            values[TARGET] = first[TARGET]
            gram.addmm_(values, values.T)
        self.gram = np.zeros_like(self.gram)
        self.gram[np.ix_(members, members)] = gram.cpu().numpy()
        self.rows, self.frozen = int(self.keep.sum()), True
        self.cost[2:] += np.log(self.rows / self.sampled) / 2
        return True
