"""Evidence about the parents of a continuous column, from a sparse regression that grows its own terms.

More terms in the parents at hand are cheap and a new parent is dear, so misfit is not blamed on bystanders.
"""

import numpy as np
import torch

from grader.discovery.atoms import PRODUCT_COST, Atoms, Bank, Term, padded, products, singles
from grader.discovery.pool import MANY_PARENTS, MAX_TERMS, Fit, Pool

MAX_ORDER = 6
ROUNDS = 10
SHORTLIST = 16
PROBE_ROWS = 256
ENTRY = 3.0
TOLL = 0.15
QUIET = 1e-3
NEAR_MISS = 3.0
MANY_ATOMS = 600
CROWD = 20
PROXY_ROWS = 1000
PREDICTABLE = 0.7


class Regression:
    """`target` has a value for every row; only those under `keep` count."""

    def __init__(self, atoms: Atoms, target: np.ndarray, keep: np.ndarray, surcharge: float = 0.0) -> None:
        self.atoms, self.pool, self.is_spread = atoms, Pool(atoms, target, keep, surcharge), surcharge > 0
        self.fit = self.flat = self.pool.solve([self.pool.intercept])
        self.full = False  # so many parents that the weaker ones get no term
        self.impersonated: set[int] = set()
        self.rivals: dict[bytes, Fit] = {}

    @property
    def exact(self) -> bool:
        return self.pool.is_exact(self.fit)

    @property
    def determined(self) -> bool:
        return self.fit.error < 1e-3 * self.flat.error

    @property
    def noisy(self) -> bool:
        """Whether the residuals are noise, and not rounding or what the terms could not reach."""
        return not self.exact and not self.fit.crowded and len(self.fit.terms) < 0.75 * MAX_TERMS

    def is_linear(self, candidates: np.ndarray) -> bool:
        """Whether the target is exactly linear. To be asked before any term is grown."""
        return self.pool.is_exact(self.pool.overfit(candidates))

    def predict(self) -> tuple[np.ndarray, float]:
        """The fitted value for every row, and how far from it a row may lie."""
        return self.pool.predict(self.fit)

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> np.ndarray:
        pool = self.pool

        def total(fit: Fit) -> float:
            return fit.length + price * (fit.used & ~parents).sum()

        fit = self._grow(self.fit, parents, candidates, price, ROUNDS, screen=not self.is_spread)
        # An early choice may be a stand-in for factors that it kept out.
        for parent in np.flatnonzero(fit.used & ~parents) if not fit.crowded else ():
            others = _without(candidates, parent)
            rival = pool.select(fit, parents, others, price)
            if (rival.used & ~fit.used).any():
                rival = self._grow(rival, parents, others, price, 3)
            if total(rival) < total(fit):
                fit = self._grow(rival, parents, candidates, price, ROUNDS)
        self.fit, self.full = fit, fit.used.sum() > CROWD
        return parents | fit.used

    def evidence(self, parents: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        pool = self.pool
        fit = self.rivals.get(parents.tobytes(), self.fit)
        fit = self._grow(fit, parents, parents, 0, ROUNDS * (fit is not self.fit and not fit.crowded))
        gains = (
            np.minimum(fit.gains, pool.overfit(parents).gains)
            if pool.can_overfit(fit, parents)
            else fit.gains
        )
        gains = gains * (not pool.is_exact(fit) and not self.full)
        new = pool.uses & ~parents  # a term speaks for a factor in it, if it needs no other new one
        net = np.where(
            pool.uses & (new.sum(1, keepdims=True) == new),
            (gains - pool.cost)[:, None],
            -2 * pool.weight_cost - PRODUCT_COST,
        )
        evidence = net.max(0)
        for parent in np.flatnonzero(parents & ~fit.used & (evidence > 0)):  # kept out by the limit on terms
            if fit.gains[term := int(net[:, parent].argmax())] > 0:
                fit = pool.solve([*fit.terms, term])
        self.fit, self.rivals = fit, {}
        if used := np.flatnonzero(fit.used).tolist():
            saved, spent, structure = np.array([self._defend(parent, parents) for parent in used]).T
            entry = np.minimum(spent, pool.weight_cost + ENTRY)  # this much of the cost is owed in full
            doubt = 1.0 if self.exact else structure * self._inflation(list(self.rivals.values()))
            evidence[used] = np.minimum(saved - spent, (saved - spent + entry) / doubt - entry)
        return evidence

    def _defend(self, parent: int, parents: np.ndarray) -> tuple[float, float, float]:
        """Fit again without a parent. Returns the nats it saves, those it costs, and a yardstick for them."""
        pool, fit, others = self.pool, self.fit, _without(parents, parent)
        own = [term for term in fit.terms if pool.uses[term, parent]]
        if fit.crowded:
            rival = pool.solve([term for term in fit.terms if term not in own])
        else:
            rival = pool.select(fit, others, others, 0)
        close = (
            fit.curved
            and not fit.crowded
            and rival.error < (1e3 if len(fit.terms) > MAX_TERMS / 2 or self.exact else 2) * fit.error
        )
        quiet = fit.error < QUIET * pool.rows
        if close and quiet:
            rival = self._grow(rival, others, others, 0, 3)
        self.rivals[others.tobytes()] = rival
        if (
            close
            and pool.rows >= PROXY_ROWS
            and not (self.exact or pool.frozen or parent in self.impersonated)
        ):
            self._impersonate(parent, others & fit.used, own)
        saved, spent, structure = pool.saving(rival, fit), fit.cost - rival.cost, 1.0
        if self.exact:  # so near to rounding, only a large difference is real
            return (saved, spent, 1) if rival.error > 10 * fit.error else (0, pool.weight_cost, 1)
        if close and pool.can_overfit(fit, others):
            rich = pool.overfit(others, own)
            beyond = pool.saving(pool.overfit(others), rich), pool.cost[own].sum()
            saved, spent = min((saved, spent), beyond, key=lambda pair: pair[0] - pair[1])
            # Where any term at all would save many nats, the residuals are misfit, and set the scale.
            structure = max(1.0, pool.saving(fit, rich) / max(1.5 * (len(rich.terms) - len(fit.terms)), 1))
        if quiet and not self.noisy:
            saved -= TOLL * pool.rows / 2
        return saved, spent, structure

    def _impersonate(self, parent: int, others: np.ndarray, own: list[int]) -> None:
        """Give the pool the parent's terms, made from what the others predict of it: a bystander adds no more."""
        atoms, pool, causes = self.atoms, self.pool, self.atoms.causes
        self.impersonated.add(parent)
        inputs, everywhere = causes.inputs[atoms.sample].astype(np.float64), np.ones_like(pool.keep)
        columns, predictable = causes.side.columns[parent], False
        for column in np.intersect1d(columns, atoms.numeric):
            model = Regression(atoms, causes.inputs[:, column].astype(np.float64), everywhere)
            model.fit = model._grow(model.fit, others, others, 0, 3)
            if model.fit.error < PREDICTABLE * model.flat.error:
                inputs[:, column], predictable = model.pool.fitted(model.fit), True
        if predictable:
            terms = [pool.terms[term] for term in own] + singles(atoms.uses[:, parent])
            pool.add_proxies(products(atoms.evaluate(inputs)[0], padded(terms, atoms.ones)), others)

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
        for done in range(rounds if allowed.any() and not pool.frozen else 0):
            if pool.is_exact(fit) or pool.is_full(fit) or (done > 1 and fit.crowded):
                break
            paid = atoms.uses @ (parents | fit.used)
            cost = np.where(allowed, atoms.cost + price * ~paid, np.inf)
            cost[atoms.ones] = 0
            strongest = np.argsort(-fit.losses)[: MANY_PARENTS if fit.crowded else None]
            stems = [(), *(pool.terms[fit.terms[index]] for index in strongest)]
            stems += [] if fit.crowded else singles(plain & paid)[:MANY_PARENTS]
            left = Bank.of(atoms.rough, list(dict.fromkeys(stems)))
            residual = (pool.residuals([fit])[0] * pool.weights / (fit.error / pool.rows) ** 0.5).float()
            groups = [allowed]
            if atoms.ones > MANY_ATOMS and (
                fit.crowded or not screen
            ):  # outsiders' curves get one look at most
                groups = [allowed & plain, allowed & paid & ~plain & (not fit.crowded)]
            terms = []
            for right in (atoms.bank(group) for group in groups if group.any()):
                exacting = fit.curved and not fit.crowded and len(right.terms) <= MANY_ATOMS
                terms += self._shortlist(
                    residual, left, right, cost, self._novelty(fit, left, right) if exacting else 1.0
                )
            if screen and not fit.crowded:  # for parents that act only together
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
        merit = (merit - cost[left.atoms].sum(1)[:, None] - cost[right.atoms].sum(1)).ravel()
        best = np.flatnonzero(merit > self.pool.weight_cost - PRODUCT_COST - NEAR_MISS)
        best = best[np.argsort(-merit[best])[: 6 * SHORTLIST]]
        pairs = (divmod(index, len(right.terms)) for index in best.tolist())
        terms = dict.fromkeys(tuple(sorted(left.terms[i] + right.terms[j])) for i, j in pairs)
        return [term for term in terms if term not in self.pool.known and len(term) <= MAX_ORDER][:SHORTLIST]

    def _novelty(self, fit: Fit, left: Bank, right: Bank) -> torch.Tensor:
        """For each product, the share of it that the fit's terms lack, judged on a few rows."""
        stride = max(1, self.pool.rows // PROBE_ROWS)
        weights = self.pool.weights[::stride]
        first, second = left.values[:, ::stride] * weights.float(), right.values[:, ::stride].contiguous().T
        basis = torch.linalg.qr((self.pool.values(np.sort(fit.terms), stride) * weights).T).Q.T.float()
        shared = ((basis[:, None] * first).flatten(0, 1) @ second).square_().view(len(basis), len(first), -1)
        return (1 - shared.sum(0) / (first.square() @ second.square() + 1e-20)).clamp_(min=1e-4)

    def _inflation(self, rivals: list[Fit]) -> np.ndarray:
        """How far each gain overstates its case, by resting on a few rows or on rows that are alike."""
        pool, residuals = self.pool, self.pool.residuals([self.fit, *rivals])
        change = residuals[1:] - residuals[0]
        before, change_size, score = residuals[1:].square(), change.square(), residuals[0] * change
        uneven = pool.sampled * (before * change_size).sum(1) / (before.sum(1) * change_size.sum(1) + 1e-300)
        memory = (score[:, 1:] * score[:, :-1]).sum(1) / (score.square().sum(1) + 1e-300)
        memory = (memory - 2 / pool.sampled**0.5).clamp(0, 0.9)
        # Terms were grown on the sample alone, so the other rows show misfit as well as weak edges.
        unfitted = (pool.rows / pool.sampled) ** 0.5 if self.fit.curved else 1.0
        return (uneven.clamp(min=1) * (1 + memory) / (1 - memory)).cpu().numpy() * unfitted

    def confirm(self) -> bool:
        """Weigh the terms found on the sample on all the rows, if there are more."""
        if self.pool.take_all_rows([self.fit, *self.rivals.values()]):
            self.rivals = {}
        return self.pool.frozen

    def spread(self) -> "Regression":
        """The same search for the size of the residuals."""
        pool, sample = self.pool, self.atoms.sample
        size, keep = np.zeros(len(pool.keep)), np.zeros_like(pool.keep)
        size[sample] = (pool.residuals([self.fit])[0].abs() / pool.weights.clamp(min=1e-30)).cpu().numpy()
        keep[sample] = pool.keep[sample]
        ceiling = np.sort(size[keep])[int(0.98 * pool.sampled)]
        return Regression(self.atoms, np.minimum(size, ceiling), keep, surcharge=2.0)


def _without(factors: np.ndarray, factor: int) -> np.ndarray:
    return factors & (np.arange(len(factors)) != factor)
