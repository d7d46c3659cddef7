"""Environments that the toolkit has never met, on default settings."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from toys import QUICK, Cliff, Clock, Corridor, Dial, Point, dial_reward, with_spaces

import grader
from grader.acting.goals import GoalTest
from grader.runs import checkpoint
from grader.task import Task, attribute


def stored(make, out, **settings):
    agent = grader.train(make, out=out, **QUICK | {"loop": {"updates": 8}} | settings)
    return agent, {name: rows.numpy() for name, rows in checkpoint.read(out)["replay"].items()}


def test_a_goal_task_in_odd_spaces_behind_a_wrapper():
    agent = grader.train(lambda: gymnasium.Wrapper(Corridor(in_place=True)), steps=400, **QUICK)
    assert agent.graph.edges == {("cell", "cell"), ("a0", "cell")}
    assert agent.summary["success"] == agent.summary["success_policy"] == 1
    observation = {"observation": {"cell": -1, "lamp": [0]}, "achieved_goal": [-1], "desired_goal": [-3]}
    assert agent.act(observation) == agent.act(observation, plan=False) == -1
    predicted = agent.predict(observation, 1)
    assert Corridor().observation_space.contains(predicted)
    assert (predicted["observation"]["cell"], predicted["achieved_goal"][0]) == (0, 0)


@pytest.mark.parametrize(
    ("options", "own_factor", "by_distance"),
    [
        ({}, False, True),
        ({"seen_as": lambda p: p @ [[1, 0.5], [-0.5, 1]] + 3, "norm": np.inf}, False, False),
        ({"seen_as": lambda p: p + 0.4 * np.sin(2 * p)}, True, True),
    ],
    ids=["copied", "affine", "curved"],
)
def test_it_finds_how_the_achieved_goal_follows_from_the_observation(options, own_factor, by_distance):
    agent = grader.train(partial(Point, **options), steps=400, loop={"samples": 32}, **QUICK)
    assert ("achieved_goal" in agent.graph.effects) == own_factor
    assert not any("desired" in name for name in agent.graph.causes)
    assert (agent.goal.radius is not None) == by_distance
    assert agent.summary["success"] >= 0.9


def test_a_test_for_one_goal_at_a_time_scores_as_row_by_row():
    env = gymnasium.Wrapper(Corridor())
    test = GoalTest(attribute(env, "compute_reward"), Task.of(env).goals)
    achieved, desired = np.random.default_rng(0).integers(7, size=(2, 50, 1)).astype(float)
    assert np.array_equal(test(achieved, desired), (achieved == desired)[:, 0])
    assert not test.takes_batches
    assert GoalTest(Point().compute_reward, Task.of(Point()).goals).takes_batches


@pytest.mark.parametrize("reward", [None, dial_reward], ids=["learned", "given"])
def test_mixed_actions_with_a_learned_or_a_given_reward(reward):
    agent = grader.train(Dial, steps=500, reward=reward, loop={"samples": 32}, **QUICK)
    assert agent.summary["return"] > -3  # doing nothing gets -10
    assert ("reward" in agent.graph.effects) == (reward is None)
    assert agent.graph.matrix.tolist() == [[True, False], [False, True], [True, True], [True, True]]


def test_a_reward_behind_a_cliff_is_left_there():
    agent = grader.train(Cliff, steps=400, **QUICK)
    assert {("s0", "terminated"), ("s0", "reward")} <= agent.graph.edges
    agent.reset()
    assert agent.act(1) == 0
    agent.reset()
    assert agent.act(3) == 1


@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_is_never_learned_as_termination(tmp_path, terminates):
    _, replay = stored(lambda: gymnasium.wrappers.TimeLimit(Clock([6], terminates), 6), tmp_path, steps=60)
    assert replay["inputs"][:, 0].max() == 5
    assert not replay["targets"][:, -1].any()


@pytest.mark.parametrize(
    ("kind", "mode"),
    [*((SyncVectorEnv, mode) for mode in AutoresetMode), (AsyncVectorEnv, AutoresetMode.NEXT_STEP)],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_step_of_a_vector_environment_crosses_a_reset(tmp_path, kind, mode):
    agent, replay = stored(
        lambda: kind([partial(Clock, terminates=True)] * 3, autoreset_mode=mode), tmp_path, steps=100
    )
    assert 97 <= agent.summary["env_steps"] == len(replay["inputs"]) <= 100
    assert np.array_equal(replay["targets"][:, 0], replay["inputs"][:, 0] + 1)
    assert np.array_equal(replay["elapsed"], replay["inputs"][:, 0])
    assert np.array_equal(replay["targets"][:, 1], replay["inputs"][:, 1])


@pytest.mark.parametrize("steps", [0, 7, 131])
def test_the_budget_is_met_exactly_and_a_reused_array_is_stored_right(tmp_path, steps):
    Clock.steps_taken = 0
    agent, replay = stored(
        Clock, tmp_path, steps=steps, loop={"envs": 4, "updates": 8}, evaluation={"episodes": 0}
    )
    assert Clock.steps_taken == agent.summary["env_steps"] == steps
    assert np.array_equal(replay["targets"][:, 0], replay["inputs"][:, 0] + 1)


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Discrete(2), "looks like an image"),
        (spaces.Dict(mission=spaces.Text(9)), spaces.Discrete(2), "observation.mission is a Text space"),
        (spaces.Discrete(2), spaces.Box(-np.inf, 1, (1,)), "action column 0 is unbounded"),
        (spaces.Box(0, 1, (5000,)), spaces.Discrete(2), "the limit is 2,048"),
    ],
)
def test_what_cannot_be_learned_is_refused_before_training(tmp_path, observation, action, message):
    with pytest.raises(grader.InputError, match=message):
        grader.train(lambda: with_spaces(observation, action), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_missing_simulator_names_its_extra(monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "Gone-v0", gymnasium.envs.registration.EnvSpec("Gone-v0", "no_simulator:Env")
    )
    with pytest.raises(grader.InputError, match=r"not installed.*no_simulator"):
        grader.train("Gone-v0")
