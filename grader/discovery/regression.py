"""Evidence about the parents of a continuous column, from a sparse regression that grows its own terms.

More terms in the parents at hand are cheap and a new parent is dear, so misfit is not blamed on bystanders.
"""

import numpy as np
import torch

from grader.discovery.atoms import PRODUCT_COST, Atoms, Term, products
from grader.discovery.pool import INTERCEPT, MAX_TERMS, Fit, Pool

MAX_ORDER = 6
ROUNDS = 10
SHORTLIST = 16
PROBE_ROWS = 256
MANY_PARENTS = 12


class Regression:
    """`target` has a value for every row; only those under `keep` count."""

    def __init__(self, atoms: Atoms, target: np.ndarray, keep: np.ndarray, surcharge: float = 0.0) -> None:
        self.atoms, self.pool = atoms, Pool(atoms, target, keep, surcharge)
        self.fit = self.pool.solve([INTERCEPT])
        self.rivals: dict[bytes, Fit] = {}

    @property
    def exact(self) -> bool:
        return self.pool.is_exact(self.fit)

    @property
    def determined(self) -> bool:
        return self.fit.error < 1e-3 * self.pool.solve([INTERCEPT]).error

    @property
    def noisy(self) -> bool:
        """Whether the residuals are noise, and not rounding or what the terms could not reach."""
        return not self.exact and len(self.fit.terms) < MAX_TERMS - 4

    def is_linear(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> bool:
        self.fit = self.pool.select(self.fit, parents, candidates, price)
        return self.exact

    def predict(self) -> tuple[np.ndarray, float]:
        """The fitted value for every row, and how far from it a row may lie."""
        return self.pool.predict(self.fit)

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> np.ndarray:
        pool = self.pool

        def total(fit: Fit) -> float:
            return fit.length + price * (fit.used & ~parents).sum()

        fit = self._grow(self.fit, parents, candidates, price, ROUNDS, screen=not pool.surcharge)
        # An early choice may be a stand-in for factors that it kept out.
        for parent in np.flatnonzero(fit.used & ~parents) if fit.used.sum() <= MANY_PARENTS else ():
            others = _without(candidates, parent)
            rival = pool.select(fit, parents, others, price)
            if (rival.used & ~fit.used).any():
                rival = self._grow(rival, parents, others, price, 3)
            if total(rival) < total(fit):
                fit = self._grow(rival, parents, candidates, price, ROUNDS)
        self.fit = fit
        return parents | fit.used

    def evidence(self, parents: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        pool = self.pool
        fit = self.rivals.get(parents.tobytes(), self.fit)
        fit = self.fit = self._grow(fit, parents, parents, 0, ROUNDS * (fit is not self.fit))
        curved = len(fit.terms) > fit.used.sum() + 1
        net = np.where((pool.uses & ~parents).sum(1) <= 1, fit.gains - pool.cost, -np.inf)
        evidence = np.where(pool.uses, net[:, None], -pool.cost.max()).max(0)
        self.rivals = {}
        for parent in np.flatnonzero(fit.used):
            others = _without(parents, parent)
            rival = pool.select(fit, others, others, 0)
            if curved and fit.used.sum() <= MANY_PARENTS and rival.error < 3 * fit.error:
                rival = self._grow(rival, others, others, 0, 3)
            self.rivals[others.tobytes()] = rival
            gain = (pool.rows - len(fit.terms)) / 2 * np.log(rival.error / fit.error)
            if gain > 0 and not self.exact:
                gain /= self._inflation(fit, rival, curved)
            evidence[parent] = gain - fit.cost + rival.cost
        return evidence

    def _grow(
        self,
        fit: Fit,
        parents: np.ndarray,
        candidates: np.ndarray,
        price: float,
        rounds: int,
        screen: bool = False,
    ) -> Fit:
        """By turns, add to the pool the products that match the residual, and select from it."""
        atoms, pool = self.atoms, self.pool
        plain = np.arange(len(atoms.owner)) < atoms.plain
        fit = pool.select(fit, parents, candidates, price)
        for _ in range(rounds if candidates.any() and not pool.frozen else 0):
            if pool.is_exact(fit):
                break
            paid = (parents | fit.used)[atoms.owner]
            cost = np.where(candidates[atoms.owner], atoms.cost + PRODUCT_COST + price * ~paid, np.inf)
            stems = [pool.terms[term] for term in fit.terms] + _singles(plain & paid)[:MANY_PARENTS]
            singles = _singles(candidates[atoms.owner] & (plain | paid | (len(plain) < 600)))
            terms = self._shortlist(
                fit, list(dict.fromkeys(stems)), singles, cost, fit.used.sum() <= MANY_PARENTS
            )
            if screen:  # parents that act only together
                terms, screen = (
                    terms + self._shortlist(fit, atoms.monomials, atoms.monomials, cost, False),
                    False,
                )
            if not terms:
                break
            pool.extend(list(dict.fromkeys(terms)))
            before, fit = fit, pool.select(fit, parents, candidates, price)
            if fit.terms == before.terms:
                break
        return fit

    def _shortlist(
        self, fit: Fit, left: list[Term], right: list[Term], cost: np.ndarray, project: bool
    ) -> list[Term]:
        """The products of a left and a right term that best match the residual."""
        atoms, pool = self.atoms, self.pool
        residual = (pool.residual(fit) / (fit.error / pool.rows) ** 0.5).float()
        first, second = products(atoms.rough, left).mul_(pool.weights.float()), products(atoms.rough, right)
        novelty = self._novelty(fit, first, second) if project else 1.0
        first *= residual
        # A sandwich variance, so that a term cannot shine by matching a few large residuals.
        score = (first @ second.T).square_() / (first.square_() @ second.square_().T).mul_(novelty).add_(
            1e-20
        )
        costs = [np.array([sum(cost[atom] for atom in term) for term in side]) for side in (left, right)]
        merit = (score.cpu().numpy() / 2 - costs[0][:, None] - costs[1]).ravel()
        best = np.flatnonzero(merit > pool.weight_cost - PRODUCT_COST - 3)
        pairs = (
            divmod(index, len(right)) for index in best[np.argsort(-merit[best])[: 6 * SHORTLIST]].tolist()
        )
        terms = dict.fromkeys(tuple(sorted(left[i] + right[j])) for i, j in pairs)
        return [term for term in terms if term not in pool.known and len(term) <= MAX_ORDER][:SHORTLIST]

    def _novelty(self, fit: Fit, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        """For each product, the share of it that the fit's terms lack, judged on a few rows."""
        stride = max(1, self.pool.rows // PROBE_ROWS)
        first, second = first[:, ::stride], second[:, ::stride].T.contiguous()
        basis = torch.linalg.qr(self.pool.values[fit.terms, ::stride].T).Q.T.float()
        shared = (
            ((basis[:, None] * first).flatten(0, 1) @ second)
            .square_()
            .view(len(basis), len(first), -1)
            .sum(0)
        )
        return (1 - shared / (first.square() @ second.square() + 1e-20)).clamp_(
            min=1e-4 if stride == 1 else 1e-3
        )

    def _inflation(self, fit: Fit, rival: Fit, curved: bool) -> float:
        """How far a gain overstates its case, by resting on a few rows or on rows that are alike."""
        pool = self.pool
        residual, before = pool.residual(fit), pool.residual(rival)
        change = before - residual
        uneven = float(
            (before * change).square().sum() * pool.sampled / (before @ before * (change @ change) + 1e-300)
        )
        score = residual * change
        memory = float(score[1:] @ score[:-1] / (score @ score + 1e-300)) - 2 / pool.sampled**0.5
        memory = min(max(memory, 0), 0.9)
        # Terms were grown on the sample alone, so the other rows show misfit as well as weak edges.
        unfitted = (pool.rows / pool.sampled) ** 0.5 if curved else 1.0
        return max(1.0, uneven) * (1 + memory) / (1 - memory) * unfitted

    def confirm(self) -> bool:
        """Weigh the terms found on the sample on all the rows, if there are more."""
        if self.pool.take_all_rows([self.fit, *self.rivals.values()]):
            self.rivals = {}
        return self.pool.frozen

    def spread(self) -> "Regression":
        """The same search for the size of the residuals."""
        pool, sample = self.pool, self.atoms.sample
        size, keep = np.zeros(len(pool.keep)), np.zeros_like(pool.keep)
        size[sample] = (pool.residual(self.fit).abs() / pool.weights.clamp(min=1e-30)).cpu().numpy()
        keep[sample] = pool.keep[sample]
        ceiling = np.sort(size[keep])[int(0.98 * pool.sampled)]
        return Regression(self.atoms, np.minimum(size, ceiling), keep, surcharge=2.0)


def _without(factors: np.ndarray, factor: int) -> np.ndarray:
    return factors & (np.arange(len(factors)) != factor)


def _singles(atoms: np.ndarray) -> list[Term]:
    return [(atom,) for atom in np.flatnonzero(atoms).tolist()]
