import numpy as np
import pytest

from grader.environments.unlock import Unlock

EAST, SOUTH, WEST, NORTH = range(4)
NONE = 4


def starts(split, phase):
    env = Unlock(split, phase)
    return np.array([env.reset(seed=seed)[0]["observation"] for seed in range(300)])


def expert(env):
    row, column, key_row, key_column, has_key, east, *south = env.state
    door = (east, env.floor - 1) if east != env.no_door else (env.floor - 1, *south)
    to_row, to_column = door if has_key else (key_row, key_column)
    move = SOUTH if row < to_row else NORTH if row > to_row else EAST if column < to_column else WEST
    return [move, 1, 1]


@pytest.mark.parametrize("size", [4, 6, 9])
@pytest.mark.parametrize("split", Unlock.splits)
def test_every_test_goal_is_reached_in_time(split, size):
    env = Unlock(split, "test", size=size)
    for seed in range(200):
        env.reset(seed=seed)
        assert any(env.step(expert(env))[2] for _ in range(env.max_steps))


@pytest.mark.parametrize(
    ("state", "action", "after"),
    [
        ([0, 0, 2, 2, 0, 1, 1], [NORTH, 1, 1], [0, 0, 2, 2, 0, 1, 1]),  # a wall blocks
        ([1, 3, 2, 2, 0, 1, 1], [EAST, 0, 1], [1, 3, 2, 2, 0, 1, 1]),  # so does a door, shut without the key
        ([2, 2, 2, 2, 0, 1, 1], [WEST, 1, 0], [2, 1, 2, 2, 1, 1, 1]),  # picks where the step starts
        ([2, 1, 2, 2, 0, 1, 1], [EAST, 1, 0], [2, 2, 2, 2, 0, 1, 1]),  # not where it ends
        (
            [1, 3, 1, 3, 0, 1, 1],
            [EAST, 1, 1],
            [1, 3, 1, 3, 1, 1, 1],
        ),  # a key opens only from the next step on
        ([3, 1, 2, 2, 1, 1, 1], [NORTH, 0, 1], [2, 1, 2, 2, 1, 1, NONE]),  # and is kept
    ],
)
def test_rules(state, action, after):
    assert Unlock("composition").transition(np.array(state), np.array(action)).tolist() == after


def test_the_key_shares_the_doors_row_in_spurious_training_only():
    train, test = starts("spurious", "train"), starts("spurious", "test")
    assert (train[:, 2] == train[:, 5]).all() and (test[:, 2] != test[:, 5]).all()


def test_composition_shows_one_door_in_training_and_both_in_the_test():
    def doors(split, phase):
        return set(map(tuple, starts(split, phase)[:, 5:] != NONE))

    assert doors("iid", "test") == {(True,)}
    assert doors("composition", "train") == {(True, False), (False, True)}
    assert doors("composition", "test") == {(True, True)}


def test_random_actions_succeed_about_one_time_in_eleven():
    env, successes = Unlock(), 0
    for seed, actions in enumerate(
        np.random.default_rng(0).integers([4, 2, 2], size=(2000, env.max_steps, 3))
    ):
        env.reset(seed=seed)
        successes += any(env.step(action)[2] for action in actions)
    assert 0.07 < successes / 2000 < 0.12
