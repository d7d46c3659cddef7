"""Finding the steps that hold a faulty reading, such as a sensor's -999.

One such value would set the scale of its column, and so ruin the model. But a rare true event, such as a
crash or a sparse reward, must never be taken for one. So an outlier has to meet three conditions. A wide gap
separates it from all other values. The following steps do not continue from it. And neither the state nor the
action predicts when it occurs.
"""

import numpy as np

from grader.core.transitions import Transitions

GAP = 8  # an outlier lies this many times as far out as the furthest ordinary value
MOST_SHARE = 0.05  # of the values; any more of them are a mode of the system
FEWEST_ROWS = 20
AT_REST = 1e-9  # a column that has varied less than this gives no scale to judge by
TOO_LARGE = 1e18  # its square overflows single precision
CHANCE = 0.003  # the significance level at which events that cluster in a cause are explained by it
SCREEN_ROWS = 512


def find_outliers(data: Transitions) -> np.ndarray:
    """Mark the steps in which a continuous state or action column holds an outlier.

    Args:
        data: The steps. Within an episode they are in the order in which they were taken.

    Returns:
        A Boolean for each step. One faulty observation marks both the step into it and the step out of it.
    """
    width, continuous = data.factors.state_width, data.factors.causes.levels == 0
    before, after = data.inputs, data.targets[:, :width]
    found = np.zeros(len(data), dtype=bool)
    if not len(data) or not continuous.any():
        return found
    found |= _too_large(before) | _too_large(after)
    if len(data) < FEWEST_ROWS:
        return found
    suspect = _has_long_tail(before)
    suspect[:width] |= _has_long_tail(after) | _has_long_tail(after - before[:, :width])
    for column in np.flatnonzero(suspect & continuous):
        if column >= width:
            rows = onsets = beyond_gap(before[:, column])
        else:
            rows, onsets = _faulty_readings(before[:, column], after[:, column], data.episodes)
        if rows.any() and not _explained(onsets, np.delete(before, column, 1) if column >= width else before):
            found |= rows
    return found


def find_outlying_rewards(inputs: np.ndarray, rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Mark the rewards that are outliers.

    Args:
        inputs: Each step's state and action, [steps, columns].
        rewards: Each step's reward; NaN where it is unknown.
        ended: Whether each step ended its episode. What endings pay is judged only against other endings.

    Returns:
        A Boolean for each step.
    """
    found = np.abs(rewards) > TOO_LARGE
    for group in (ended, ~ended):
        rows = np.flatnonzero(group & ~np.isnan(rewards))
        if len(rows) < FEWEST_ROWS:
            continue
        far = beyond_gap(rewards[rows])
        if not far.any():  # a constant reward gives no scale, but no task pays a million times as much
            far = beyond_gap(rewards[rows], 1e6 / GAP * max(1, abs(np.median(rewards[rows]))))
        while far.any() and _explained(far, inputs[rows]):  # a real bonus must not shield a fault beyond it
            far = beyond_gap(rewards[rows], np.abs(rewards[rows][far] - np.median(rewards[rows])).min())
        found[rows[far]] = True
    return found


def beyond_gap(values: np.ndarray, ordinary: float = 0.0) -> np.ndarray:
    """Mark the few `values` that a wide gap parts from the rest and from an `ordinary` distance."""
    distances = np.abs(values - np.median(values))
    count = min(len(values) - 1, max(4, int(MOST_SHARE * len(values))))
    furthest = np.sort(np.partition(distances, -count - 1)[-count - 1 :]).clip(min=ordinary)
    gaps = np.flatnonzero((furthest[1:] > GAP * furthest[:-1]) & (furthest[:-1] > AT_REST))
    return distances > (furthest[gaps[0]] if len(gaps) else np.inf)


def _too_large(rows: np.ndarray) -> np.ndarray:
    return (rows.max(1) > TOO_LARGE) | (rows.min(1) < -TOO_LARGE)


def _has_long_tail(rows: np.ndarray) -> np.ndarray:
    """A quick test on a sample, which clears most columns without sorting them."""
    sample = rows[:: len(rows) // SCREEN_ROWS + 1]
    low, high = np.quantile(sample, [0.25, 0.75], axis=0)
    return np.ptp(rows, axis=0) > GAP / 2 * (high - low)


def _faulty_readings(
    before: np.ndarray, after: np.ndarray, episodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The steps that touch a faulty reading of one state column, and among them those that lead into one."""
    leaves, enters = beyond_gap(np.concatenate([before, after])).reshape(2, -1)
    moves_on = leaves & enters & (before != after)
    if enters.any() | leaves.any() and moves_on.sum() <= (leaves != enters).sum() / 2:
        return leaves | enters, enters & ~leaves
    # A spike within the column's range shows as a jump that the next step takes back.
    order = np.argsort(episodes, kind="stable")
    jumps = (after - before)[order]
    far, onsets, rows = beyond_gap(jumps), *np.zeros((2, len(order)), dtype=bool)
    undone = np.abs(jumps[:-1] + jumps[1:]) < np.abs(jumps[:-1]) / GAP
    spikes = np.flatnonzero(far[:-1] & far[1:] & undone & (after[order[:-1]] == before[order[1:]]))
    if len(np.union1d(spikes, spikes + 1)) >= 0.9 * far.sum():  # or else jumps are how this column moves
        onsets[order[spikes]] = rows[order[spikes]] = rows[order[spikes + 1]] = True
    return rows, onsets


def _explained(events: np.ndarray, causes: np.ndarray) -> bool:
    """Whether the events cluster in some column of `causes`: in a narrow band, or else to one side."""
    if (count := int(events.sum())) < 2 or not causes.shape[1]:
        return False
    from scipy.stats import ks_2samp  # slow to import, and seldom needed

    own, level = causes[events], CHANCE / causes.shape[1]
    band = ((causes >= own.min(0)) & (causes <= own.max(0))).mean(0)
    shift = ks_2samp(own[:SCREEN_ROWS], causes[:: len(causes) // SCREEN_ROWS + 1])
    return bool(((count * band ** (count - 1) < level) | (shift.pvalue < level / 10)).any())
