"""Values and steps that recur in a continuous column: a bound, a reset to zero, a fixed braking step."""

from typing import NamedTuple

import numpy as np

from grader.discovery.mdl.causes import rounding

FEW_VALUES = 8
MAX_MASSES = 12
RAREST = 2e-4  # share of the rows; in a very long log, rarer repeats come about by chance
NEIGHBOURS = 5


class PointMasses(NamedTuple):
    components: list[
        np.ndarray
    ]  # for each rule, the rows that it predicts, once clipped to the column's range
    on_mass: np.ndarray  # the rows that hit a recurring value or step
    self_evidence: float  # nats saved by the steps, which need the column's past


def find_point_masses(after: np.ndarray, before: np.ndarray | None) -> PointMasses:
    values = _recurring(after, np.zeros(len(after)))
    components, on_mass, self_evidence = [after == value for value in values], np.isin(after, values), 0.0
    if before is not None:
        tolerance, change = rounding(after) + rounding(before), after - before
        rest = on_mass if on_mass.all() else ~on_mass
        for step in _recurring(change[rest], tolerance[rest]):
            # A step must be commoner than it is from an unrelated past, and than steps just beside it.
            rivals = after - shuffled(before), change + 20 * tolerance, change - 20 * tolerance
            hits, *chances = (np.abs(moved - step) <= 2 * tolerance for moved in (change, *rivals))
            count, chance = hits[rest].sum(), max(others[rest].sum() for others in chances)
            if count > far_above(3 * chance):
                predicted = (before + step).clip(after.min(), after.max())
                components.insert(0, np.abs(predicted - after) <= 2 * tolerance)
                on_mass, self_evidence = on_mass | hits, self_evidence + count * np.log(count / (chance + 1))
    return PointMasses(components, on_mass, self_evidence)


def component_labels(components: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A label for each row, from the fewest rules that cover them; and the rows that obey only one."""
    needed, uncovered = [], np.ones_like(components[0])
    while (
        uncovered
        & (component := max(components, key=lambda component: np.count_nonzero(component & uncovered)))
    ).any():
        needed.append(component)
        uncovered &= ~component
    return np.argmax([*needed, uncovered], 0), np.flatnonzero(np.sum(needed, 0) < 2)


def shuffled(values: np.ndarray) -> np.ndarray:
    """The same values, each moved to a row that it has nothing to do with, by steps of the golden ratio."""
    return values[np.argsort(np.arange(len(values)) * (5**0.5 - 1) / 2 % 1)]


def far_above(chance: float) -> float:
    return chance + chance**0.5 + 2


def _recurring(values: np.ndarray, tolerance: np.ndarray) -> list[float]:
    """The values that are met far more often than their neighbours, or all of them if they are few."""
    # A plain sort is many times faster than an argsort, and most long columns need no more.
    ordered = np.sort(values)
    _, at_most = _runs(ordered, 2 * tolerance.max())
    if len(at_most) > FEW_VALUES and at_most.max() <= RAREST * len(values):
        return []
    slack = tolerance[np.argsort(values)]
    starts, counts = _runs(ordered, slack[1:] + slack[:-1])
    if counts.max() < 3:
        return []
    # Rounded or whole numbers all recur, so a value is compared with those that lie close on either side.
    places, beside = ordered[starts], np.ones_like(counts)
    close = NEIGHBOURS * np.median(np.diff(places)) if len(places) > 1 else 0
    for shift in range(1, NEIGHBOURS + 1):
        near = places[shift:] - places[:-shift] <= close
        beside[shift:] = np.maximum(beside[shift:], counts[:-shift] * near)
        beside[:-shift] = np.maximum(beside[:-shift], counts[shift:] * near)
    few = len(counts) <= min(FEW_VALUES, len(values) // 4)
    chosen = np.flatnonzero(few | (counts > np.maximum(3 * beside + 2, RAREST * len(values))))
    chosen = chosen[np.argsort(-counts[chosen], kind="stable")[:MAX_MASSES]]
    return ordered[starts[chosen] + counts[chosen] // 2].tolist()


def _runs(ordered: np.ndarray, gap: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The start and the length of each run of values that lie within `gap` of the one before."""
    starts = np.flatnonzero(np.append(True, np.diff(ordered) > gap))
    return starts, np.diff(starts, append=len(ordered))
