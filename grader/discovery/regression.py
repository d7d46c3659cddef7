"""Evidence about the parents of a continuous column, from a sparse regression that grows its own terms.

More terms in the parents at hand are cheap and a new parent is dear, so misfit is not blamed on bystanders.
"""

import numpy as np
import torch

from grader.discovery.atoms import PRODUCT_COST, Atoms, Bank, Term
from grader.discovery.pool import INTERCEPT, MAX_TERMS, Fit, Pool

MAX_ORDER = 6
ROUNDS = 10
SHORTLIST = 16
PROBE_ROWS = 256
MANY_PARENTS = 12
ENTRY = 3.0
QUIET = 1e-3
NEAR_MISS = 3.0
MANY_ATOMS = 600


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
        fit = self._grow(fit, parents, parents, 0, ROUNDS * (fit is not self.fit))
        gains = (
            np.minimum(fit.gains, pool.overfit(parents).gains)
            if pool.can_overfit(fit, parents)
            else fit.gains
        )
        net = np.where(
            (pool.uses & ~parents).sum(1) <= 1, gains * (not pool.is_exact(fit)) - pool.cost, -np.inf
        )
        net = np.where(pool.uses, net[:, None], -pool.cost.max())
        evidence = net.max(0)
        for parent in np.flatnonzero(parents & ~fit.used & (evidence > 0)):  # kept out by the limit on terms
            if fit.gains[term := int(net[:, parent].argmax())] > 0:
                fit = pool.solve([*fit.terms, term])
        self.fit, self.rivals = fit, {}
        for parent in np.flatnonzero(fit.used):
            evidence[parent] = self._defend(parent, _without(parents, parent))
        return evidence

    def _defend(self, parent: int, others: np.ndarray) -> float:
        """The evidence for a parent in use: what is lost when the fit is made again from the others."""
        pool, fit = self.pool, self.fit
        rival = pool.select(fit, others, others, 0)
        close = fit.curved and rival.error < (1e3 if self.exact else 2) * fit.error
        if close and fit.used.sum() <= MANY_PARENTS and fit.error < QUIET * pool.rows:
            rival = self._grow(rival, others, others, 0, 3)
        self.rivals[others.tobytes()] = rival
        spent, saved = fit.cost - rival.cost, pool.saving(rival, fit)
        if self.exact:  # so near to rounding, only a large difference is real
            return saved - spent if rival.error > 10 * fit.error else min(-spent, -pool.weight_cost)
        structure = 1.0
        if close and pool.can_overfit(fit, others):
            own = [term for term in fit.terms if pool.uses[term, parent]]
            rich = pool.overfit(others, own)
            beyond = pool.saving(pool.overfit(others), rich)
            # Where any term at all would save many nats, residuals are misfit, and that is the yardstick.
            structure = max(1.0, pool.saving(fit, rich) / max(len(rich.terms) - len(fit.terms), 1))
            if beyond - pool.cost[own].sum() < saved - spent:
                spent, saved = pool.cost[own].sum(), beyond
        if saved < spent:
            return saved - spent
        entry = min(spent, pool.weight_cost + ENTRY)  # this much of the cost is owed in full
        return (saved - spent + entry) / (structure * self._inflation(fit, rival)) - entry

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
        plain = np.arange(atoms.ones + 1) < atoms.plain
        allowed = atoms.uses @ candidates
        fit = pool.select(fit, parents, candidates, price)
        for _ in range(rounds if allowed.any() and not pool.frozen else 0):
            if pool.is_exact(fit):
                break
            paid = atoms.uses @ (parents | fit.used)
            cost = np.where(allowed, atoms.cost + price * ~paid, np.inf)
            cost[atoms.ones] = 0
            stems = [pool.terms[term] for term in fit.terms]
            stems += [(atom,) for atom in np.flatnonzero(plain & paid)[:MANY_PARENTS].tolist()]
            left = Bank.of(atoms.rough, list(dict.fromkeys(stems)))
            right = atoms.bank(
                tuple(np.flatnonzero(allowed & (plain | paid | (atoms.ones < MANY_ATOMS))).tolist())
            )
            residual = (pool.residual(fit) * pool.weights / (fit.error / pool.rows) ** 0.5).float()
            novelty = (
                self._novelty(fit, left, right) if fit.curved and fit.used.sum() <= MANY_PARENTS else 1.0
            )
            terms = self._shortlist(residual, left, right, cost, novelty)
            if screen:  # for parents that act only together
                terms += self._shortlist(residual, atoms.monomials, atoms.monomials, cost, 1.0)
                screen = False
            if not terms:
                break
            pool.extend(list(dict.fromkeys(terms)))
            before, fit = fit, pool.select(fit, parents, candidates, price)
            if fit.terms == before.terms:
                break
        return fit

    def _shortlist(
        self, residual: torch.Tensor, left: Bank, right: Bank, cost: np.ndarray, novelty: torch.Tensor | float
    ) -> list[Term]:
        """The products of a left and a right term that best match the residual."""
        match = (left.values * residual) @ right.values.T
        # A sandwich variance, so that a term cannot shine by matching a few large residuals.
        variance = (left.squares * residual.square()) @ right.squares.T
        merit = match.square_().div_(variance.mul_(2 * novelty).add_(1e-20)).cpu().numpy()
        merit = (merit - cost[left.atoms].sum(0)[:, None] - cost[right.atoms].sum(0)).ravel()
        best = np.flatnonzero(merit > self.pool.weight_cost - PRODUCT_COST - NEAR_MISS)
        best = best[np.argsort(-merit[best])[: 6 * SHORTLIST]]
        pairs = (divmod(index, len(right.terms)) for index in best.tolist())
        terms = dict.fromkeys(tuple(sorted(left.terms[i] + right.terms[j])) for i, j in pairs)
        return [term for term in terms if term not in self.pool.known and len(term) <= MAX_ORDER][:SHORTLIST]

    def _novelty(self, fit: Fit, left: Bank, right: Bank) -> torch.Tensor:
        """For each product, the share of it that the fit's terms lack, judged on a few rows."""
        stride = max(1, self.pool.rows // PROBE_ROWS)
        first = left.values[:, ::stride] * self.pool.weights[::stride].float()
        second = right.values[:, ::stride].contiguous().T
        basis = torch.linalg.qr(self.pool.values[fit.terms, ::stride].T).Q.T.float()
        shared = ((basis[:, None] * first).flatten(0, 1) @ second).square_().view(len(basis), len(first), -1)
        return (1 - shared.sum(0) / (first.square() @ second.square() + 1e-20)).clamp_(min=1e-4)

    def _inflation(self, fit: Fit, rival: Fit) -> float:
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
        unfitted = (pool.rows / pool.sampled) ** 0.5 if fit.curved else 1.0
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
