"""Point masses in a continuous column or its steps: a bound, a reset to zero, a fixed braking step."""

from typing import NamedTuple

import numpy as np

from grader.discovery.mdl.causes import rounding

FEW_VALUES = 8
MAX_MASSES = 12
RAREST = 2e-4  # share of the rows; in a very long log, rarer repeats come about by chance
NEIGHBOURS = 5


class PointMasses(NamedTuple):
    """The point masses of one column, as the components of a mixture.

    Attributes:
        components: For each mass, a mask of the rows that it predicts, once clipped to the column's range.
        on_mass: A mask of the rows that hit any recurring value or step.
        self_evidence: The nats saved by the recurring steps, which need the column's own past.
    """

    components: list[np.ndarray]
    on_mass: np.ndarray
    self_evidence: float


def find_point_masses(after: np.ndarray, before: np.ndarray | None) -> PointMasses:
    """Find the values, and the steps from the last value, that recur far more often than by chance.

    Args:
        after: The column at the next step, [rows].
        before: The column at this step, or None if it may not be its own parent.

    Returns:
        The masses, of which there may be none.
    """
    values = _recurring(after, np.zeros(len(after)))
    components, on_mass, self_evidence = [after == value for value in values], np.isin(after, values), 0.0
    if before is not None:
        tolerance, change = rounding(after) + rounding(before), after - before
        rest = on_mass if on_mass.all() else ~on_mass
        for step in _recurring(change[rest], tolerance[rest]):
            # A step must be commoner than it is from an unrelated past, and than steps just beside it.
            rivals = after - _shuffled(before), change + 20 * tolerance, change - 20 * tolerance
            hits, *chances = (np.abs(moved - step) <= 2 * tolerance for moved in (change, *rivals))
            count, chance = hits[rest].sum(), max(others[rest].sum() for others in chances)
            if count > _far_above(3 * chance):
                predicted = (before + step).clip(after.min(), after.max())
                components.insert(0, np.abs(predicted - after) <= 2 * tolerance)
                on_mass, self_evidence = on_mass | hits, self_evidence + count * np.log(count / (chance + 1))
    return PointMasses(components, on_mass, self_evidence)


def component_labels(components: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Assign the rows to the components of a mixture, using few components by a greedy cover.

    Args:
        components: For each component, a mask of the rows that it predicts.

    Returns:
        A label for each row, and the indices of the rows that fit no more than one of those components.
    """
    needed, uncovered = [], np.ones_like(components[0])
    while (
        uncovered
        & (component := max(components, key=lambda component: np.count_nonzero(component & uncovered)))
    ).any():
        needed.append(component)
        uncovered &= ~component
    return np.argmax([*needed, uncovered], 0), np.flatnonzero(np.sum(needed, 0) < 2)


def _shuffled(values: np.ndarray) -> np.ndarray:
    """Break the link between values and their rows, by steps of the golden ratio and with no random draws.

    Args:
        values: [rows].

    Returns:
        The same values in another order.
    """
    return values[np.argsort(np.arange(len(values)) * (5**0.5 - 1) / 2 % 1)]


def _far_above(chance: float) -> float:
    """Set the bar for a count that chance does not explain.

    Args:
        chance: The count that chance would give.

    Returns:
        The count to exceed.
    """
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
