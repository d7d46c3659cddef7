"""Environments that the toolkit has never met, on default settings."""

from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from toys import QUICK, Cliff, Clock, Corridor, Dial, Ledge, Point, dial_reward, with_spaces

import grader
from grader.control.goal_test import GoalTest
from grader.control.goals import Goal
from grader.control.stated_goal import stated_goal
from grader.core.task import Task, attribute
from grader.runs import checkpoint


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
    test = GoalTest(attribute(env, "compute_reward"), Task.of(env).goals, {})
    achieved, desired = np.random.default_rng(0).integers(7, size=(2, 50, 1)).astype(float)
    assert np.array_equal(test(achieved, desired), (achieved == desired)[:, 0])
    assert not test.takes_batches
    assert GoalTest(Point().compute_reward, Task.of(Point()).goals, {}).takes_batches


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


def test_a_penalised_ending_is_no_escape_from_the_cost_of_going_on():
    agent = grader.train(Ledge, steps=300, **QUICK)
    assert agent.act(3) == -1
    assert agent.summary["return"] >= -11


def test_an_environment_that_draws_from_the_global_generator_repeats_and_leaves_it_alone(tmp_path):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first = grader.train(Ledge, steps=80, out=tmp_path, **QUICK)
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    np.random.random(1000)  # noqa: NPY002
    assert np.array_equal(grader.train(Ledge, steps=80, **QUICK).replay.inputs, first.replay.inputs)
    assert grader.evaluate(first, 10, env=Ledge)["return"] == first.summary["return"]


class Guess(Ledge):
    def step(self, action):
        return 0, 0.0, True, False, {"is_success": action + 1 == int(3 * torch.rand(1, 1))}


def test_an_agent_does_not_share_its_random_numbers_with_the_environment():
    agent = grader.train(Guess, method="random", steps=0, progress=False, evaluation={"episodes": 100})
    assert agent.summary["success"] < 0.55


def test_a_reward_may_have_weights_of_its_own():
    weight = torch.nn.Parameter(torch.ones(()))
    agent = grader.train(Ledge, steps=80, reward=lambda _, __, after: -weight * (after - 1).abs(), **QUICK)
    assert agent.replay.targets[:, -1].any()


def test_what_reset_returns_is_not_taken_for_an_observation():
    agent = grader.train(Corridor, steps=0, progress=False, evaluation={"episodes": 0})
    with pytest.raises(grader.InputError, match="the observation alone"):
        agent.act(Corridor().reset(seed=0))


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


BRIEF = {"steps": 40, "loop": {"updates": 4, "samples": 8}, **QUICK, "evaluation.episodes": 0}


class Silent(Point):
    """Ends at the goal without saying so, and charges for effort."""

    def __init__(self, graded=False):
        super().__init__()
        self.graded = graded

    def step(self, action):
        self.position, self.t = self.position + 0.2 * action, self.t + 1
        [reward] = self.compute_reward(self.position[None], self.goal[None], {})
        arrived = np.linalg.norm(self.position - self.goal) <= 0.2
        return self.observe(), reward - 0.01 * action @ action, arrived, self.t >= self.max_steps, {}

    def compute_reward(self, achieved, desired, info):
        distance = np.linalg.norm(achieved - desired, axis=1)  # batches only
        return -distance if self.graded else -1.0 * (distance > 0.2)


@pytest.mark.parametrize("graded", [False, True])
def test_success_is_judged_by_the_goal_test_where_it_is_not_reported(graded):
    agent = grader.train(partial(Silent, graded), steps=300, loop={"samples": 32}, **QUICK)
    assert agent.summary["success"] == (None if graded else 1)
    assert grader.evaluate(agent, 10, env=partial(Silent, graded))["length"] < 10


def test_one_environment_object_cannot_serve_training_and_evaluation():
    env = Clock()
    with pytest.raises(grader.InputError, match="a new environment each time"):
        grader.train(lambda: env)


@pytest.mark.parametrize(
    "truth", [np.eye(4, 2), np.eye(4, 2).tolist(), {("s0", "s0"), ("s1", "s1"), ("s0", "reward")}]
)
def test_a_true_graph_follows_its_factors_when_they_are_renamed(truth):
    class Known(Dial):
        true_graph = truth

    agent = grader.train(
        Known, method="oracle", **{"factors.state.right": 1, "factors.action.dial": 0}, **BRIEF
    )
    assert agent.graph.causes == ("right", "s0", "dial", "turn")
    assert agent.graph.compare({("s0", "s0"), ("right", "right")})["shd"] == 0


def test_a_stated_goal_may_be_an_observation_or_name_factors():
    task = Task.of(
        with_spaces(
            spaces.Dict(arm=Dial().observation_space, on=spaces.Discrete(2, start=4)), spaces.Discrete(2)
        )
    )
    for goal in (
        {"arm": ([None], [0.5]), "on": 5},
        {"arm.1": 0.5, "on": 5},
        pd.Series({"on": 5, "arm.1": 0.5}),
    ):
        aim, row = stated_goal(task, goal, np.ones(3))
        assert (aim.columns.tolist(), row.tolist()) == ([1, 2], [0.5, 1])


def test_a_new_reward_does_not_inherit_the_old_ones_value(tmp_path):
    grader.train(Dial, reward=lambda state, action, after: after[0], out=tmp_path, **BRIEF)
    assert not grader.load(tmp_path, reward=lambda state, action, after: -after[0]).valued


def test_a_key_of_both_the_observation_and_the_action_makes_two_factors():
    both = spaces.Dict(arm=spaces.Discrete(2))
    assert Task.of(with_spaces(both, both)).declared.causes.names == ("arm", "action.arm")


@pytest.mark.parametrize("norm", [2, np.inf])
def test_a_box_is_never_taken_for_a_larger_ball(norm):
    env = Point(norm=norm)
    test = GoalTest(env.compute_reward, Task.of(env).goals, {})
    for seed in range(20):
        states = np.random.default_rng(seed).uniform(-9, 9, (200, 2))
        radius = Goal.learn(np.tile(states, 2), states[::-1], np.zeros(4), test, False).radius
        assert (radius is None and norm != 2) or 0.15 < radius < 0.205


def test_a_reset_that_takes_no_seed_is_named():
    class Old(Clock):
        def reset(self):
            return super().reset()

    with pytest.raises(grader.InputError, match="reset must take a seed"):
        grader.train(Old)
