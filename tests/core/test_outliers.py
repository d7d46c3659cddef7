import numpy as np
import pytest
from gymnasium import spaces

from grader import Factors
from grader.core.transitions import Transitions
from grader.data.outliers import find_outliers, find_outlying_rewards

FACTORS = Factors.from_spaces(spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,)))
STEPS = 2000


def walk(seed):
    """Two states and an action: one state wanders far, and the other stays near 0."""
    rng = np.random.default_rng(seed)
    return np.c_[0.1 * rng.normal(size=STEPS + 1).cumsum(), rng.normal(size=(STEPS + 1, 2))]


def found(series):
    steps = Transitions(FACTORS, series[:-1], series[1:, :2], np.zeros(STEPS, int))
    return np.flatnonzero(find_outliers(steps)).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_faulty_readings_are_found(seed):
    for rows, column, value, steps in [
        ([700], 1, -999, [699, 700]),
        ([0, STEPS], 1, 1e100, [0, STEPS - 1]),
        ([50, 51, 52], 0, -999, [49, 50, 51, 52]),
        ([300], 2, 65535, [300]),
    ]:
        series = walk(seed)
        series[rows, column] = value
        assert found(series) == steps
    series, rows = walk(seed), np.random.default_rng(seed).choice(np.arange(2, STEPS, 3), 20, replace=False)
    series[rows, 1] = -999
    assert found(series) == sorted([*rows, *(rows - 1)])


def test_a_spike_within_a_drifting_columns_range_is_found():
    series = walk(0)
    series[:, 0] += np.arange(STEPS + 1) / 10
    series[1500, 0] = 0
    assert found(series) == [1499, 1500]


@pytest.mark.parametrize("seed", range(5))
def test_rare_true_events_are_kept(seed):
    impacts, pushed, wrapped = walk(seed), walk(seed), walk(seed)
    impacts[1:, 1] += 500 * (impacts[:-1, 2] > 2.5)
    pushed[:, 0] = 1e-4 * pushed[:, 1] + np.r_[np.zeros(STEPS - 39), pushed[-40:, 2].cumsum()]
    wrapped[:, 0] %= 2 * np.pi
    assert found(walk(seed)) == found(impacts) == found(pushed) == found(wrapped) == []


def test_a_large_reward_is_an_outlier_only_if_nothing_explains_it():
    inputs, ended = walk(0), np.arange(STEPS + 1) == 900
    costs = -np.abs(inputs[:, 1])
    for rewards, rows in [
        (costs + 100 * ended, []),
        (costs - 1000 * (inputs[:, 2] > 2.7), []),
        (1.0 * np.roll(ended, 1), []),
        (costs - 1e9 * np.roll(ended, 1), [901]),
        (costs + 100 * (inputs[:, 2] > 2) - 1e9 * np.roll(ended, 1), [901]),
        (1 - 1e9 * np.roll(ended, 1), [901]),
        ((inputs[:, 2] > 2) - 1e9 * np.roll(ended, 1), [901]),
    ]:
        assert np.flatnonzero(find_outlying_rewards(inputs, rewards, ended)).tolist() == rows
