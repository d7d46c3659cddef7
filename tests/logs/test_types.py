"""Which columns are numbers, and which are categories."""

import gymnasium
import numpy as np
import pytest

from grader.logs import read_log


@pytest.fixture
def stock():
    """A count from 0 to 30, and the orders that change it."""
    orders, counts = np.random.default_rng(0).integers(-2, 3, 3000), [15]
    for order in orders[:-1]:
        counts.append(np.clip(counts[-1] + order, 0, 30))
    return np.array(counts), orders


def test_counts_are_ordered_numbers_that_can_grow(stock):
    log = read_log({"stock": stock[0]}, {"order": stock[1]}, one_episode=True)
    assert log.transitions.factors.causes.levels.tolist() == [0, 5]
    assert log.states.decode(np.array([41.8]))["stock"] == 42


def test_codes_in_no_order_stay_categories(stock):
    rooms = np.random.default_rng(1).permutation(31)[stock[0]]
    assert read_log(rooms, stock[1], one_episode=True).states.levels.tolist() == [31]


def test_the_numbered_cells_of_a_grid_stay_categories():
    moves = gymnasium.make("FrozenLake-v1", is_slippery=False).unwrapped.P
    steps = np.array([(cell, move, moves[cell][move][0][1]) for cell in moves for move in range(4)])
    assert read_log(*steps.T).states.levels.tolist() == [16]


@pytest.mark.parametrize("values", [[0.0, 1.0], [0.0, 150.0], [-0.5, 0.0, 0.5]])
def test_a_switch_saved_as_floats_takes_only_its_logged_values(values):
    log = read_log(np.linspace(0, 1, 60), np.resize(values, 60), one_episode=True)
    assert log.actions.labels == [values]


def test_spellings_of_a_label_are_one_label():
    now, then = ["high", "High", "high", "low", "high "], ["HIGH", "HIGH", "low.", "low", "low"]
    log = read_log({"mode": now}, None, {"mode": then})
    assert log.states.labels == [["high", "low"]]
    assert log.transitions.targets.ravel().tolist() == [0, 0, 1, 1, 1]
    assert [log.states.encode({"mode": label})[0] for label in ("High", "high ", "LOW")] == [0, 0, 1]


def test_a_switch_in_single_precision_takes_its_value_as_typed():
    log = read_log(np.linspace(0, 1, 60), np.resize(np.float32([0, 0.1]), 60), one_episode=True)
    assert log.actions.encode(0.1).tolist() == [1]


@pytest.mark.parametrize("labels", [["A", "a"], ["MW", "mW"], ["AA", "Aa", "aa"], ["5 MWh", "5 mWh"]])
def test_letter_case_tells_symbols_apart(labels):
    log = read_log(np.linspace(0, 1, 30), {"key": np.resize(labels, 30)}, one_episode=True)
    assert sorted(log.actions.labels[0]) == labels


def test_short_words_are_no_symbols():
    log = read_log({"pump": ["on", "On", "off", "on", "OFF", "off"]}, one_episode=True)
    assert log.states.labels == [["off", "on"]]


def test_a_state_of_whole_floats_is_a_number_unless_it_is_a_switch():
    states = {"open": np.resize([0.0, 1.0], 60), "level": np.resize([10.0, 20.0, 30.0], 60)}
    assert read_log(states, one_episode=True).states.levels.tolist() == [2, 0]


def test_a_few_codes_are_not_counts_by_chance():
    for seed in range(20):
        rooms = np.resize(np.random.default_rng(seed).permutation(12), 240)
        assert read_log(rooms, one_episode=True).states.levels.tolist() == [12]


def test_letter_case_tells_episode_ids_apart():
    assert read_log(np.arange(4.0), episode=["aB", "aB", "Ab", "Ab"]).rows.tolist() == [0, 2]


def test_printed_tensors_are_their_numbers():
    log = read_log({"x": ["tensor(0.31)", "tensor(1.)", "tensor(-2e-3)"]}, one_episode=True)
    assert log.transitions.targets.ravel().tolist() == [1, -0.002]
