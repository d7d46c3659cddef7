"""The default search: for one effect, the parents under which its values have the shortest description."""

from collections.abc import Sequence

import numpy as np

from grader.discovery.parts import Description, Part
from grader.discovery.regression import Regression
from grader.discovery.views import Views


def describe(
    views: Views,
    columns: Sequence[tuple[np.ndarray, np.ndarray | None, bool]],
    first: np.ndarray,
    candidates: np.ndarray,
    itself: np.ndarray,
    price: float,
) -> Description:
    description = Description(views, first, candidates, max(price, 0.5), itself)
    for after, before, categorical in columns:
        if np.ptp(after) > 0:
            add = description.add_categorical if categorical else description.add_continuous
            add(after.astype(np.float64), None if before is None else before.astype(np.float64))
    return description


def weigh(description: Description, required: np.ndarray, price: float) -> np.ndarray:
    """The evidence for each cause, given the other parents. `price` is the prior log-odds against an edge."""
    parts, candidates = description.parts, description.candidates
    if not parts and not description.inherited:
        return np.full(len(candidates), -np.log(len(description.views.causes.inputs)))
    regressions = [part for part in parts if isinstance(part, Regression)]
    parents, evidence = _settle(description, parts, description.parents, required, price)
    spreads = [part.spread() for part in regressions if part.noisy]
    wanted = parents
    for spread in spreads:
        wanted = spread.propose(wanted, candidates, description.price)
    confirmed = [part.confirm() for part in regressions]
    if (wanted != parents).any() or any(confirmed):
        evidence = _settle(description, [*parts, *spreads], wanted, required, price)[1]
    return evidence


def _settle(
    description: Description, parts: list[Part], parents: np.ndarray, required: np.ndarray, price: float
) -> tuple[np.ndarray, np.ndarray]:
    """Drop the weakest parent, or else add the strongest outsider, until the evidence agrees with the set."""
    candidates = description.candidates
    inherited = np.where(description.itself & (description.inherited > 0), description.inherited, -50.0)
    parents, rejected = parents.copy(), np.full(len(parents), np.inf)
    while True:
        # A parent may act on any of the parts, each with the same small chance, but must act on one.
        each = [part.evidence(parents, candidates) - np.log(len(parts)) for part in parts]
        total = np.logaddexp(0, np.clip([inherited, *each], -50, None)).sum(0)
        evidence = np.minimum(total + np.log(-np.expm1(-total)), rejected)
        weak = np.where(parents & ~required, evidence, np.inf)
        strong = np.where(candidates & ~parents, evidence, -np.inf)
        if weak.min() <= price:
            parents[weak.argmin()], rejected[weak.argmin()] = False, weak.min()
        elif strong.max() > price:
            parents[strong.argmax()] = True
        else:
            return parents, evidence
