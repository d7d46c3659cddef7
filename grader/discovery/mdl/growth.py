"""Growing a regression by forward selection of products, much as MARS does (Friedman 1991)."""

import numpy as np
import torch

from grader.discovery.mdl.basis import PRODUCT_COST, Term, TermValues, singles
from grader.discovery.mdl.pool import MANY_PARENTS, Fit, TermPool

ROUNDS = 10
MAX_ORDER = 6  # basis functions in one term
SHORTLIST = 16  # terms pooled from one screening
NEAR_MISS = 3.0  # a term may fall so many nats short in screening, which understates its gain
STALLED = 2.0  # a round that saves fewer nats is the last
MANY_FUNCTIONS = 600
PROBE_ROWS = 256


def grow(
    pool: TermPool,
    fit: Fit,
    parents: np.ndarray,
    candidates: np.ndarray,
    edge_cost: float,
    rounds: int = ROUNDS,
    *,
    interactions: bool = False,
) -> Fit:
    """Improve a fit by turns of screening new terms into the pool and selecting from it.

    Args:
        pool: The terms to choose from, which this adds to.
        fit: The fit to begin from.
        parents: The parents so far, as a mask over the causes.
        candidates: The causes that may be parents, as a mask.
        edge_cost: The nats that a factor outside `parents` costs.
        rounds: The most turns.
        interactions: Whether the first turn also screens products of factors that are all new. This finds
            parents that have no effect alone.

    Returns:
        The fit with the shortest description that was found.
    """
    allowed = pool.basis.uses @ candidates
    fit = pool.select(fit, parents, candidates, edge_cost)
    for done in range(rounds if allowed.any() and not pool.frozen else 0):
        if pool.is_exact(fit) or (fit.dense and (done > 1 or len(fit.terms) >= pool.limit(fit))):
            break
        paid = pool.basis.uses @ (parents | fit.used)
        terms = _propose(pool, fit, allowed, paid, edge_cost, interactions and not done and not fit.dense)
        if not terms:
            break
        pool.extend(list(dict.fromkeys(terms)))
        before, fit = fit, pool.select(fit, parents, candidates, edge_cost)
        if before.length - fit.length < STALLED:
            break
    return fit


def _propose(
    pool: TermPool, fit: Fit, allowed: np.ndarray, paid: np.ndarray, edge_cost: float, interactions: bool
) -> list[Term]:
    """Promising new terms, each of which is a term of the fit times one more basis function.

    `allowed` marks the functions of the candidates, and `paid` those of the causes that are parents already.
    """
    basis = pool.basis
    linear = np.arange(len(allowed)) < basis.linear
    cost = np.where(allowed, basis.cost + edge_cost * ~paid, np.inf)
    cost[basis.ones] = 0
    strongest = np.argsort(-fit.losses)[: MANY_PARENTS if fit.dense else None]
    stems = [(), *(pool.terms[fit.terms[index]] for index in strongest)]
    stems += [] if fit.dense else singles(linear & paid)[:MANY_PARENTS]
    left = TermValues.of(basis.values32, list(dict.fromkeys(stems)))
    residual = (pool.residuals([fit])[0] * pool.weights / (fit.error / pool.rows) ** 0.5).float()

    groups = [allowed]
    if basis.ones > MANY_FUNCTIONS and not interactions:
        # There are too many to screen on every turn, so only the curves of the parents are tried.
        groups = [allowed & linear, allowed & paid & ~linear & (not fit.dense)]
    # A close fit gains most from products that it nearly holds already, whose correlations look small.
    close = fit.nonlinear and not fit.dense and (fit.error < 0.01 * pool.rows or pool.rows > 4 * PROBE_ROWS)
    terms = []
    for right in (basis.term_values(group) for group in groups if group.any()):
        novelty = _novelty(pool, fit, left, right) if close and len(right.terms) <= MANY_FUNCTIONS else 1.0
        terms += _shortlist(pool, residual, left, right, cost, novelty)
    if interactions:
        terms += _shortlist(pool, residual, basis.monomials, basis.monomials, cost, 1.0)
    return terms


def _shortlist(
    pool: TermPool,
    residual: torch.Tensor,
    left: TermValues,
    right: TermValues,
    cost: np.ndarray,
    novelty: torch.Tensor | float,
) -> list[Term]:
    """The products of a left and a right term that best match the residual."""
    match = (left.values * residual) @ right.values.T
    # A sandwich variance, so that a term cannot shine by matching a few large residuals.
    variance = (left.squares * residual.square()) @ right.squares.T
    merit = match.square_().div_(variance.mul_(2 * novelty).add_(1e-20)).cpu().numpy()
    merit = (merit - cost[left.functions].sum(1)[:, None] - cost[right.functions].sum(1)).ravel()
    best = np.flatnonzero(merit > pool.weight_cost - PRODUCT_COST - NEAR_MISS)
    best = best[np.argsort(-merit[best])[: 6 * SHORTLIST]]
    pairs = (divmod(index, len(right.terms)) for index in best.tolist())
    terms = dict.fromkeys(tuple(sorted(left.terms[i] + right.terms[j])) for i, j in pairs)
    return [term for term in terms if term not in pool.known and len(term) <= MAX_ORDER][:SHORTLIST]


def _novelty(pool: TermPool, fit: Fit, left: TermValues, right: TermValues) -> torch.Tensor:
    """For each product, the share of it that the fit's terms lack, judged on a few rows."""
    stride = max(1, pool.rows // PROBE_ROWS)
    weights = pool.weights[::stride]
    first, second = left.values[:, ::stride] * weights.float(), right.values[:, ::stride].contiguous().T
    span = torch.linalg.qr((pool.values(np.sort(fit.terms), stride) * weights).T).Q.T.float()
    shared = ((span[:, None] * first).flatten(0, 1) @ second).square_().view(len(span), len(first), -1)
    return (1 - shared.sum(0) / (first.square() @ second.square() + 1e-20)).clamp_(min=1e-4)
