"""The value, the policy, the ensemble and the planner together, on small tasks that each need one of them."""

from copy import deepcopy
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import QUICK, Dial, Point

import grader
from grader.control.choosers import controller_for, simulator_for
from grader.control.imagination import Imagination, Trajectories
from grader.control.model_errors import weigh_errors
from grader.control.situations import Situation
from grader.improvement.backups import n_step_backups
from grader.models.angles import find_circles
from grader.models.outcomes import find_thresholds
from grader.planners import CrossEntropy
from grader.runs.loading import replan


class Walled(Point):
    """The goal is always behind a wall, which is open only at its upper end."""

    max_steps = 40

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.1, 0.1, (2, 2)) + np.array(
            [[-0.4, -0.4], [0.4, -0.4]]
        )
        return self.observe(), {}

    def step(self, action):
        after = (self.position + 0.2 * action).clip(-0.6, 0.6)
        if after[0] * self.position[0] <= 0 and min(after[1], self.position[1]) < 0.2:
            after[0] = self.position[0]
        return super().step((after - self.position) / 0.2)


def test_it_goes_round_a_wall_and_stays_at_the_goal():
    summary = grader.train(Walled, steps=1600, **QUICK, **{"policy.updates": 4000}).summary
    assert min(summary["success"], summary["success_policy"]) >= 0.9
    assert summary["return"] > -15


class Counter(gymnasium.Env):
    """A count rises where a continuous action is high enough, and reaching 3 pays."""

    max_steps = 6
    observation_space, action_space = spaces.Discrete(4), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += int(action[0] > 0.4)
        return self.count, float(self.count == 3), self.count == 3, False, {}


def test_a_continuous_action_drives_a_categorical_state():
    summary = grader.train(Counter, steps=400, **QUICK).summary
    assert summary["return"] == summary["return_policy"] == 1


class Brink(gymnasium.Env):
    """It pays more the nearer it stands to a cliff at 1.

    Gusts blow it about, so the very edge is no place.
    """

    max_steps = 30
    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0, 0.8)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += 0.4 * float(action[0]) + self.np_random.normal(0, 0.15)
        return np.float32([self.x]), 1 + self.x, self.x > 1, False, {}


@pytest.fixture(scope="module")
def brink():
    return grader.train(Brink, steps=800, **QUICK | {"evaluation": {"episodes": 50, "points": 0}})


def test_it_keeps_a_margin_where_outcomes_are_noisy(brink):
    """Aiming at 0.6 earns about 45, and aiming at the edge about 6."""
    assert min(brink.summary["return"], brink.summary["return_policy"]) > 38
    assert grader.evaluate(brink, 50, env=Brink, planner={"value": False, "horizon": 5})["return"] < 25


def test_the_reward_and_the_ending_follow_the_next_state(brink):
    dream = grader.imagine(brink)

    def draws(start, action):
        steps = []
        for seed in range(100):
            dream.reset(seed=seed, options={"observation": [start]})
            steps.append(dream.step([action])[:3])
        return (np.ravel(part) for part in zip(*steps, strict=True))

    after, _, ended = draws(0.8, 0.5)
    assert 20 < ended.sum() < 80
    assert ended[after > 1.05].all() and not ended[after < 0.95].any()
    after, rewards, _ = draws(0.4, 0.2)  # a careful agent has hardly been paid at the edge
    assert after.std() > 0.1 and np.abs(rewards - 1 - after).mean() < 0.01


def test_a_plan_that_is_worse_than_the_policy_is_not_followed(brink, monkeypatch):
    def reckless(planner, problem, generator, guesses=None):
        plans = problem.actions.high.expand(problem.horizon, len(problem.start), 1, 1)
        return problem.best(plans, problem.returns(plans))

    monkeypatch.setattr(CrossEntropy, "__call__", reckless)
    agent = deepcopy(brink)
    agent.config = replan(brink.config, {"planner": {"name": "cem"}})
    choose = controller_for(agent, simulator_for(agent), torch.Generator())
    assert choose([Situation(np.array([0.8]), np.zeros(0))])[0] == pytest.approx(brink.act([0.8], plan=False))
    assert grader.evaluate(brink, 5, env=Brink, planner={"particles": 0, "name": "cem"})["length"] < 5


def test_members_differ_and_noise_costs_trust(brink):
    first = brink.model.mechanisms.first[0]
    assert len(first) == 3 and not torch.equal(first[0], first[1])
    assert brink.trust < 0.8 < grader.train(Dial, steps=300, **QUICK, **{"policy.updates": 0}).trust


def test_a_backup_stops_at_an_ending_and_at_the_last_step_of_an_episode(brink):
    states, ended = torch.zeros(5, 1), torch.tensor([False, True, False, False, False])
    steps = Trajectories(
        states, states, states, states[:, :0], 10.0 ** torch.arange(5), ended, torch.tensor([1, 1, 4, 4, 4])
    )
    backups = n_step_backups(steps, torch.tensor([0, 2, 4]), states[:3, :0], 2, Imagination(brink))
    discount = brink.discount
    assert backups.reward.tolist() == pytest.approx([1 + 10 * discount, 100 + 1000 * discount, 10_000])
    assert backups.discount.tolist() == pytest.approx([0, discount**2, discount])


def test_an_angle_is_predicted_round_its_circle():
    rng = np.random.default_rng(0)
    turn = rng.uniform(-0.5, 0.5, 1000)
    angle = (np.r_[0, turn.cumsum()] * 2 + np.pi) % (2 * np.pi) - np.pi
    agent = grader.fit({"angle": angle[:-1]}, {"turn": turn}, {"angle": angle[1:]}, progress=False)
    assert agent.predict({"angle": 3.0}, {"turn": 0.25})["angle"] == pytest.approx(3.5 - 2 * np.pi, abs=0.02)
    assert agent.summary["prediction_error"] < 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_only_a_column_that_wraps_has_a_circle(seed):
    rng = np.random.default_rng(seed)
    walk = rng.normal(3, 8, 1000).cumsum()
    columns = np.c_[
        walk % 360, walk, np.arange(1000) % 25, np.arange(1000) // 100 % 2, rng.uniform(0, 1, 1000)
    ]
    unbounded = np.full(5, np.inf)
    assert find_circles(columns[:-1], columns[1:], -unbounded, unbounded)[1].tolist() == [360, 0, 0, 0, 0]


def test_endings_past_a_bound_are_found_as_thresholds():
    states = np.random.default_rng(0).normal(size=(3000, 3))
    low, high = find_thresholds(states, (np.abs(states[:, 1]) > 2) | (states[:, 2] < -2.5), np.ones(3, bool))
    assert [*low, *high] == pytest.approx([-np.inf, -2, -2.5, np.inf, 2, np.inf], abs=0.05)


def test_a_mispredicted_column_costs_trust_while_it_rests(brink):
    agent, steps = deepcopy(brink), brink.replay.take(slice(100))
    weigh_errors(agent, steps, steps.states)
    before, resting = agent.trust, replace(steps, targets=np.c_[steps.states, steps.targets[:, 1:]])
    for _ in range(10):
        weigh_errors(agent, resting, steps.states)
    assert agent.trust == pytest.approx(before) and before < brink.trust


@pytest.mark.parametrize(("dropped_at", "still_read"), [(0.5, False), (0.9, True)])
def test_a_policy_keeps_an_input_that_the_graph_drops_too_late(monkeypatch, dropped_at, still_read):
    def discover(updates, previous, now):
        unread = np.array(previous.causes)[:, None] == ("s1" if now.progress >= dropped_at else "")
        return replace(previous, probability=np.ones_like(previous.probability) * ~unread)

    monkeypatch.setattr("grader.training.graph_updates.GraphUpdates._discover", discover)
    graph = {"every": 1, "update": "search"}  # the bound would keep the edge
    agent = grader.train(Dial, steps=100, graph=graph, loop={"rounds": 20, "updates": 20}, **QUICK)
    assert "s1" not in {cause for cause, _ in agent.graph.edges}
    assert bool(agent.policy.reads[0, 1]) == still_read
