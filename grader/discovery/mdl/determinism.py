"""In a world with no noise, an effect that looks random has a parent missing."""

import numpy as np

from grader.discovery.data import DiscoveryData, Effect
from grader.discovery.discrete import determines, row_ids

FEWEST_REPEATS = 20
FEW_SURPRISES, UNCONFIRMED = 3, 8  # the surprising steps allowed, and how many more for each that repeats
HEAD_START = 1.0  # nats beyond an edge's cost, before any repeat has confirmed it


def with_missing_parents(data: DiscoveryData, effect: Effect, evidence: np.ndarray) -> np.ndarray:
    """Add the fewest causes that make an effect a function of its parents, if repeats always end alike.

    A rare event is too little evidence for a code, since its many parents each cost nats. But one step that
    contradicts another proves that something tells them apart.

    Args:
        data: The steps.
        effect: The effect, and its candidates.
        evidence: The nats for each cause so far.

    Returns:
        The evidence, with that for the added causes raised. It grows with the repeats that they explain.
    """
    causes, cost, outcomes = data.causes, data.settings.edge_cost, row_ids(effect.values)
    if not causes.categorical.all():
        return evidence

    def cells(factors: np.ndarray) -> np.ndarray:
        return row_ids(causes.values[:, factors[causes.owner]].astype(np.int64))

    parents, needed = effect.candidates & (effect.required | (evidence > cost)), effect.candidates.copy()
    known, whole = cells(parents), cells(needed)
    if (
        determines(known, outcomes)
        or not determines(whole, outcomes)
        or len(data) - whole.max() <= FEWEST_REPEATS
    ):
        return evidence
    _, first, copies = np.unique(whole, return_index=True, return_counts=True)
    alike = row_ids(np.c_[known, outcomes])[first]
    chances = np.bincount(alike)[alike] / np.bincount(known[first])[known[first]]
    # Among many states even noise is a function of them all, so the surprises must be few or must repeat.
    surprising, repeated = chances <= 0.5, copies > 1
    if surprising.sum() > FEW_SURPRISES + UNCONFIRMED * (surprising & repeated).sum():
        return evidence
    while spare := {
        cause: groups.max()
        for cause in np.flatnonzero(needed & ~parents)
        if determines(groups := cells(needed & (np.arange(len(needed)) != cause)), outcomes)
    }:
        needed[min(spare, key=spare.__getitem__)] = False
    added = needed & ~parents
    return np.where(added, cost + HEAD_START - np.log(chances) @ repeated / added.sum(), evidence)
