"""Evidence about the parents of a continuous column, from a sparse regression that grows its own terms.

Rows are read only to propose terms and to extend their Gram matrix; all selection happens on that matrix.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dtrtri

from grader.discovery.atoms import OUTLYING, PRODUCT_COST, Atoms, Term, middle_and_reach, products

MAX_TERMS = 40
MAX_ORDER = 5
ROUNDS = 10
SHORTLIST = 16
CHUNK = 2**12
TARGET, INTERCEPT = 0, 1  # the first two rows of the pool


@dataclass(frozen=True)
class Fit:
    terms: list[int]  # rows of the pool
    weights: np.ndarray
    error: float  # the sum of squared residuals, never below rounding
    gains: np.ndarray  # nats saved by adding each term of the pool, before its cost
    losses: np.ndarray  # nats lost by dropping each of `terms`


class Regression:
    """`target` has a value for every row; only those under `keep` count."""

    def __init__(self, atoms: Atoms, target: np.ndarray, keep: np.ndarray, surcharge: float = 0.0) -> None:
        self.atoms, self.keep, self.surcharge = atoms, keep, surcharge
        sampled = keep[atoms.sample]
        middle, reach = middle_and_reach(target[keep])
        self.target = (target - middle) / reach
        self.rows = int(sampled.sum())
        self.weights = atoms.weights * self._weights(atoms.sample)
        self.values = torch.stack(
            [atoms.causes.tensor(self.target[atoms.sample]) * self.weights, self.weights]
        )
        self.gram = (self.values @ self.values.T).cpu().numpy()
        self.rounding = max(1e-11, (4e-7 * np.abs(target[keep]).mean() / reach) ** 2)
        self.pool: dict[Term, int] = {(-1,): TARGET, (): INTERCEPT}
        self.uses, self.cost = np.zeros((2, atoms.uses.shape[1]), dtype=bool), np.zeros(2)
        self._extend([(atom,) for atom in range(atoms.plain)])
        self.fit = self._solve([INTERCEPT])
        self.confirmed = False

    def _weights(self, rows: np.ndarray) -> torch.Tensor:
        return self.atoms.causes.tensor(self.keep[rows] / np.maximum(1, np.abs(self.target[rows]) / OUTLYING))

    @property
    def exact(self) -> bool:
        return self.fit.error < 3 * self.rows * self.rounding

    @property
    def saturated(self) -> bool:
        return len(self.fit.terms) > MAX_TERMS - 4

    def _extend(self, terms: list[Term]) -> None:
        old = len(self.pool)
        self.pool |= {term: old + index for index, term in enumerate(terms)}
        fresh = products(self.atoms.values, terms).mul_(self.weights)
        self.values = torch.cat([self.values, fresh])
        gram = np.empty((len(self.pool),) * 2)
        gram[:old, :old], gram[old:] = self.gram, (fresh @ self.values.T).cpu().numpy()
        gram[:old, old:] = gram[old:, :old].T
        uses = np.zeros((len(terms), self.uses.shape[1]), dtype=bool)
        for row, term in zip(uses, terms, strict=True):
            row[self.atoms.owner[list(term)]] = True
        self.gram, self.uses = gram, np.vstack([self.uses, uses])
        self.cost = np.append(self.cost, [self.atoms.term_cost(term) for term in terms])

    @property
    def _weight_cost(self) -> float:
        return np.log(self.rows) / 2 + self.surcharge

    def _solve(self, terms: list[int]) -> Fit:
        cross, size = self.gram[terms], self.gram.diagonal()
        whiten = dtrtri(dpotrf(cross[:, terms], lower=1)[0], lower=1)[0]
        explained = whiten @ cross
        left = size - np.einsum("ij,ij->j", explained, explained)
        shared = self.gram[TARGET] - explained[:, TARGET] @ explained
        floor = self.rows * self.rounding
        error, half = max(left[TARGET], 0) + floor, max(self.rows - len(terms) - 1, 0) / 2
        fresh = left > 1e-8 * size
        fresh[TARGET] = False
        drop = shared**2 / np.where(fresh, left, np.inf)
        gains = half * np.log(error / np.maximum(error - drop, floor))
        weights = explained[:, TARGET] @ whiten
        losses = (half + 0.5) * np.log1p(weights**2 / np.einsum("ij,ij->j", whiten, whiten) / error)
        return Fit(terms, weights, error, gains, losses)

    def _select(self, terms: list[int], parents: np.ndarray, candidates: np.ndarray, price: float) -> Fit:
        """Add and drop terms of the pool while that shortens the description."""
        barred = self.uses @ ~candidates
        terms = [term for term in terms if not barred[term]]
        cost = np.where(barred, np.inf, self.cost + self._weight_cost)
        cost[INTERCEPT] = -np.inf
        for _ in range(4 * MAX_TERMS):
            fit = self._solve(terms)
            if (slack := cost[terms] - fit.losses).max() > 0:
                terms = [term for term in terms if term != terms[slack.argmax()]]
                continue
            merit = fit.gains - cost
            if price:
                new = (self.uses & ~(parents | self.uses[terms].any(0))).sum(1)
                merit -= price * new
                merit[new > 0] /= 2  # while the parents at hand have something to add, they go first
            merit[terms] = 0
            if merit.max() <= 1e-6 or len(terms) >= min(MAX_TERMS, self.rows // 2):
                break
            terms = [*terms, int(merit.argmax())]
        return fit

    def _residual(self, fit: Fit) -> torch.Tensor:
        weights = np.zeros(len(self.values))
        weights[TARGET], weights[fit.terms] = 1, -fit.weights
        return self.atoms.causes.tensor(weights) @ self.values

    def _shortlist(self, fit: Fit, left: list[Term], right: list[Term], dear: np.ndarray) -> list[Term]:
        """The products of a left and a right term that best match the residual."""
        atoms = self.atoms
        residual = (self._residual(fit) * self.weights / (fit.error / self.rows) ** 0.5).float()
        first, second = products(atoms.rough, left).mul_(residual), products(atoms.rough, right)
        # A sandwich variance, so that a term cannot shine by matching a few large residuals.
        score = (first @ second.T).square_() / (first.square_() @ second.square_().T).add_(1e-20)
        costs = [np.array([sum(dear[atom] for atom in term) for term in side]) for side in (left, right)]
        merit = (score.cpu().numpy() / 2 - costs[0][:, None] - costs[1]).ravel()
        best = np.argpartition(-merit, min(4 * SHORTLIST, len(merit) - 1))[: 4 * SHORTLIST]
        best = best[merit[best] > self._weight_cost - PRODUCT_COST - 3]
        pairs = (
            divmod(index, len(right)) for index in best[np.argsort(-merit[best], kind="stable")].tolist()
        )
        terms = dict.fromkeys(tuple(sorted(left[i] + right[j])) for i, j in pairs)
        return [term for term in terms if term not in self.pool and len(term) <= MAX_ORDER][:SHORTLIST]

    def _grow(self, fit: Fit, parents: np.ndarray, candidates: np.ndarray, price: float, rounds: int) -> Fit:
        atoms = self.atoms
        fit = self._select(fit.terms, parents, candidates, price)
        for round_ in range(0 if self.confirmed else rounds):
            if fit.error < 3 * self.rows * self.rounding:
                break
            paid = (parents | self.uses[fit.terms].any(0))[atoms.owner]
            dear = np.where(candidates[atoms.owner], atoms.cost + PRODUCT_COST + price * ~paid, np.inf)
            known = list(self.pool)
            plain = np.arange(len(dear)) < atoms.plain
            stems = dict.fromkeys(
                [known[term] for term in fit.terms] + [(a,) for a in np.flatnonzero(plain & paid).tolist()]
            )
            wide = len(dear) > 600 and round_ > 0
            singles = [
                (atom,) for atom in np.flatnonzero(np.isfinite(dear) & (plain | paid | (not wide))).tolist()
            ]
            if not singles:
                break
            terms = self._shortlist(fit, list(stems), singles, dear)
            if price and round_ == 0 and not self.surcharge:
                terms += self._shortlist(fit, atoms.monomials, atoms.monomials, dear)
            if not terms:
                break
            self._extend(list(dict.fromkeys(terms)))
            before, fit = fit, self._select(fit.terms, parents, candidates, price)
            if fit.terms == before.terms:
                break
        return fit

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> np.ndarray:
        self.fit = self._grow(self.fit, parents, candidates, price, ROUNDS)
        return parents | self.uses[self.fit.terms].any(0)

    def evidence(self, parents: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        fit = self.fit = self._select(self.fit.terms, parents, parents, 0)
        new = self.uses & ~parents
        net = np.where(new.sum(1) <= 1, fit.gains - self.cost - self._weight_cost, -np.inf)
        evidence = np.where(self.uses, net[:, None], -self._weight_cost - 5).max(0)
        used = self.uses[fit.terms].any(0)
        curved = len(fit.terms) > used.sum() + 3 and used.sum() <= 12
        residual = self._residual(fit)
        for parent in np.flatnonzero(used):
            others = parents.copy()
            others[parent] = False
            rival = self._grow(fit, others, others, 0, 2 if curved else 0)
            gain = (self.rows - len(fit.terms)) / 2 * np.log(rival.error / fit.error)
            if gain > 0 and not self.exact:
                gain /= self._inflation(residual, self._residual(rival))
            spent = [self.cost[f.terms].sum() + len(f.terms) * self._weight_cost for f in (fit, rival)]
            evidence[parent] = gain - spent[0] + spent[1]
        return evidence

    def _inflation(self, residual: torch.Tensor, rival: torch.Tensor) -> float:
        """How far a gain overstates its case, by resting on a few rows."""
        change = rival - residual
        plain = float(rival @ rival) * float(change @ change) / self.rows
        return max(1.0, float((rival * change).square().sum()) / (plain + 1e-300))

    def spread(self) -> "Regression":
        """The same search for the size of the residuals."""
        size = np.zeros(len(self.target))
        size[self.atoms.sample] = self._residual(self.fit).abs().cpu().numpy()
        keep = np.zeros_like(self.keep)
        keep[self.atoms.sample] = self.keep[self.atoms.sample]
        size[self.atoms.sample] /= self.weights.clamp(min=1e-30).cpu().numpy()
        return Regression(self.atoms, np.minimum(size, np.quantile(size[keep], 0.98)), keep, surcharge=2.0)
