"""Growing a regression: by turns, pool the products that match the residual, and select from the pool."""

import numpy as np
import torch

from grader.discovery.atoms import PRODUCT_COST, Bank, Term, singles
from grader.discovery.pool import MANY_PARENTS, Fit, Pool

ROUNDS = 10
MAX_ORDER = 6  # atoms in one term
SHORTLIST = 16  # terms pooled from one screening
NEAR_MISS = 3.0  # a term may fall so many nats short in screening, which understates its gain
STALLED = 2.0  # a round that saves fewer nats is the last
MANY_ATOMS = 600
PROBE_ROWS = 256


def grow(
    pool: Pool,
    fit: Fit,
    parents: np.ndarray,
    candidates: np.ndarray,
    price: float,
    rounds: int = ROUNDS,
    *,
    survey: bool = False,
) -> Fit:
    """A factor outside `parents` costs `price`. A survey also tries products of factors that are all new."""
    allowed = pool.atoms.uses @ candidates
    fit = pool.select(fit, parents, candidates, price)
    for done in range(rounds if allowed.any() and not pool.frozen else 0):
        if pool.is_exact(fit) or (fit.crowded and (done > 1 or len(fit.terms) >= pool.limit(fit))):
            break
        paid = pool.atoms.uses @ (parents | fit.used)
        terms = _propose(pool, fit, allowed, paid, price, survey and not done and not fit.crowded)
        if not terms:
            break
        pool.extend(list(dict.fromkeys(terms)))
        before, fit = fit, pool.select(fit, parents, candidates, price)
        if before.length - fit.length < STALLED:
            break
    return fit


def _propose(
    pool: Pool, fit: Fit, allowed: np.ndarray, paid: np.ndarray, price: float, survey: bool
) -> list[Term]:
    """Terms of the fit, each times one more atom. `allowed` and `paid` are masks over the atoms."""
    atoms = pool.atoms
    plain = np.arange(len(allowed)) < atoms.plain
    cost = np.where(allowed, atoms.cost + price * ~paid, np.inf)
    cost[atoms.ones] = 0
    strongest = np.argsort(-fit.losses)[: MANY_PARENTS if fit.crowded else None]
    stems = [(), *(pool.terms[fit.terms[index]] for index in strongest)]
    stems += [] if fit.crowded else singles(plain & paid)[:MANY_PARENTS]
    left = Bank.of(atoms.rough, list(dict.fromkeys(stems)))
    residual = (pool.residuals([fit])[0] * pool.weights / (fit.error / pool.rows) ** 0.5).float()

    groups = [allowed]
    if atoms.ones > MANY_ATOMS and not survey:  # then only a survey looks at the curves of outsiders
        groups = [allowed & plain, allowed & paid & ~plain & (not fit.crowded)]
    # A close fit gains most from products that it nearly holds already, whose correlations look small.
    close = fit.curved and not fit.crowded and (fit.error < 0.01 * pool.rows or pool.rows > 4 * PROBE_ROWS)
    terms = []
    for right in (atoms.bank(group) for group in groups if group.any()):
        novelty = _novelty(pool, fit, left, right) if close and len(right.terms) <= MANY_ATOMS else 1.0
        terms += _shortlist(pool, residual, left, right, cost, novelty)
    if survey:
        terms += _shortlist(pool, residual, atoms.monomials, atoms.monomials, cost, 1.0)
    return terms


def _shortlist(
    pool: Pool,
    residual: torch.Tensor,
    left: Bank,
    right: Bank,
    cost: np.ndarray,
    novelty: torch.Tensor | float,
) -> list[Term]:
    """The products of a left and a right term that best match the residual."""
    match = (left.values * residual) @ right.values.T
    # A sandwich variance, so that a term cannot shine by matching a few large residuals.
    variance = (left.squares * residual.square()) @ right.squares.T
    merit = match.square_().div_(variance.mul_(2 * novelty).add_(1e-20)).cpu().numpy()
    merit = (merit - cost[left.atoms].sum(1)[:, None] - cost[right.atoms].sum(1)).ravel()
    best = np.flatnonzero(merit > pool.weight_cost - PRODUCT_COST - NEAR_MISS)
    best = best[np.argsort(-merit[best])[: 6 * SHORTLIST]]
    pairs = (divmod(index, len(right.terms)) for index in best.tolist())
    terms = dict.fromkeys(tuple(sorted(left.terms[i] + right.terms[j])) for i, j in pairs)
    return [term for term in terms if term not in pool.known and len(term) <= MAX_ORDER][:SHORTLIST]


def _novelty(pool: Pool, fit: Fit, left: Bank, right: Bank) -> torch.Tensor:
    """For each product, the share of it that the fit's terms lack, judged on a few rows."""
    stride = max(1, pool.rows // PROBE_ROWS)
    weights = pool.weights[::stride]
    first, second = left.values[:, ::stride] * weights.float(), right.values[:, ::stride].contiguous().T
    basis = torch.linalg.qr((pool.values(np.sort(fit.terms), stride) * weights).T).Q.T.float()
    shared = ((basis[:, None] * first).flatten(0, 1) @ second).square_().view(len(basis), len(first), -1)
    return (1 - shared.sum(0) / (first.square() @ second.square() + 1e-20)).clamp_(min=1e-4)
