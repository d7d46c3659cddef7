"""The default search: for one effect, the parents under which its values have the shortest description."""

import numpy as np

from grader.discovery.description import Description, Part
from grader.discovery.effect import Effect
from grader.discovery.regression import CROWD, Regression
from grader.discovery.views import Views

NEGLIGIBLE = -50.0


def bayes_evidence(views: Views, effect: Effect, price: float) -> np.ndarray:
    """The evidence for each cause, given the other parents. `price` is the prior log-odds against an edge."""
    description = Description.of(views, effect, price)
    parts = description.parts
    parents, evidence = _settle(description, parts, description.parents, price)
    regressions = [part for part in parts if isinstance(part, Regression)]
    spreads = [part.spread() for part in regressions if part.noisy]
    wanted = parents
    for spread in spreads:
        wanted = spread.propose(wanted, effect.candidates, description.price)
    confirmed = [part.confirm() for part in regressions]
    if (wanted != parents).any() or any(confirmed):
        evidence = _settle(description, [*parts, *spreads], wanted, price)[1]
    return evidence


def _settle(
    description: Description, parts: list[Part], parents: np.ndarray, price: float
) -> tuple[np.ndarray, np.ndarray]:
    """Drop the weakest parent, or else add the strongest outsider, until the evidence agrees with the set."""
    effect = description.effect
    inherited = np.where(effect.itself, description.inherited or NEGLIGIBLE, NEGLIGIBLE)
    parents, rejected = parents.copy(), np.full(len(parents), np.inf)
    while True:
        # A parent may act on any of the parts, each with the same small chance, but must act on one.
        each = [part.evidence(parents, effect.candidates) - np.log(len(parts)) for part in parts]
        total = np.logaddexp(0, np.maximum([inherited, *each], NEGLIGIBLE)).sum(0)
        evidence = np.minimum(total + np.log(-np.expm1(-total)), rejected)
        weak = np.where(parents & ~effect.required, evidence, np.inf)
        strong = np.where(effect.candidates & ~parents, evidence, -np.inf)
        if weak.min() <= price:
            # Parents may cover for each other, so they go one at a time, unless there is a crowd of them.
            worst = weak <= price if parents.sum() > CROWD else weak.argmin()
            parents[worst], rejected[worst] = False, weak[worst]
        elif strong.max() > price:
            parents[strong.argmax()] = True
        else:
            return parents, evidence
