"""Which edges act in a step, that the model obeys them, and exploring towards where they do."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import QUICK

import grader
from grader.core.factors import Factors
from grader.improvement.contexts import _within_its_values
from grader.models.rules import Answers, RuleSets, grow_leaves, questions_about


def fitted(states, actions, after, **settings):
    return grader.fit(states, actions, after, progress=False, **settings)


@pytest.fixture(scope="module")
def sail():
    """The wind moves a boat only while its sail is up. Nothing ever rests."""
    rng = np.random.default_rng(0)
    x, wind, oar, noise = rng.uniform(-1, 1, (4, 1200))
    up = rng.integers(2, size=1200)
    after = {"x": x + 0.2 * oar + 0.3 * up * wind + 0.005 * noise, "wind": wind, "up": up}
    return {"x": x, "wind": wind, "up": up}, {"oar": oar}, after


def test_an_idle_parent_cannot_disturb_the_prediction(sail, tmp_path):
    fitted(*sail, out=tmp_path / "run")
    agent, oar = grader.load(tmp_path / "run"), {"oar": 0.5}
    calm, gale, sailing = ({"x": 0.1, "wind": wind, "up": up} for wind, up in ((0.5, 0), (40.0, 0), (0.5, 1)))
    assert ("wind", "x") in agent.graph_at(sailing, oar).edges - agent.graph_at(gale, oar).edges
    assert ("oar", "x") in agent.graph_at(gale, oar).edges
    assert agent.predict(gale, oar)["x"] == agent.predict(calm, oar)["x"] == pytest.approx(0.2, abs=0.02)
    assert agent.predict(sailing, oar)["x"] == pytest.approx(0.35, abs=0.02)
    assert abs(fitted(*sail, model={"local_graphs": False}).predict(gale, oar)["x"] - 0.2) > 0.1


def test_a_block_moves_only_while_it_is_touched():
    rng = np.random.default_rng(0)
    (gripper, block), push = rng.uniform(-1, 1, (2, 3000, 2)), rng.uniform(-1, 1, (3000, 2))
    touches = np.linalg.norm(gripper - block, axis=1, keepdims=True) < 0.3
    after = {"gripper": gripper + 0.1 * push, "block": block + 0.1 * push * touches}
    agent = fitted({"gripper": gripper, "block": block}, {"push": push}, after, loop={"updates": 600})
    action, place = {"push": [1.0, 0.0]}, np.float32([0.2, 0.2])
    near, far, beyond = ({"gripper": place + gap, "block": place} for gap in (0.05, -0.7, 50))
    assert {("gripper", "block"), ("push", "block")} <= agent.graph_at(near, action).edges
    for away in (far, beyond):
        assert {cause for cause, effect in agent.graph_at(away, action).edges if effect == "block"} == {
            "block"
        }
        assert (agent.predict(away, action)["block"] == place).all()
    assert agent.predict(near, action)["block"] == pytest.approx([0.3, 0.2], abs=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_each_step_meets_the_rule_of_its_own_leaf_and_no_other(seed):
    rng, box = np.random.default_rng(seed), spaces.Box(-np.inf, np.inf, (2,))
    states = spaces.Dict(a=box, b=box, c=spaces.MultiDiscrete([5, 5]), d=spaces.MultiDiscrete([5, 5]))
    factors = Factors.from_spaces(states, spaces.Discrete(2))
    inputs = torch.tensor(np.c_[5e6 + rng.normal(size=(500, 4)), rng.integers(5, size=(500, 4))]).T
    questions = questions_about(factors, range(4))
    answers = Answers(questions)(inputs).T.numpy()
    first, second = answers[:, rng.choice(len(questions), 2, replace=False)].T
    labels = (first > np.quantile(first, 0.3)) & (second > np.quantile(second, 0.3))
    leaves = grow_leaves(questions, answers, labels, 1.0)
    holds = RuleSets([[rule] for rule, _ in leaves], inputs.device)(inputs).numpy()
    assert [np.flatnonzero(own).tolist() for own in holds] == [rows.tolist() for _, rows in leaves]
    assert all(len(set(labels[rows])) == 1 for _, rows in leaves)


def test_a_few_rare_events_in_a_world_with_no_noise_give_all_their_parents():
    rng = np.random.default_rng(0)
    a, b, c, other, action = rng.integers(4, size=(5, 1500))
    rare = (a == 1) & (b == 2) & (c == 3) & (action == 0)
    before = {"a": a, "b": b, "c": c, "other": other, "bell": 0 * a}
    graph = grader.discover(before, {"action": action}, before | {"bell": rare.astype(int)})
    assert rare.sum() < 10
    assert {cause for cause, effect in graph.edges if effect == "bell"} == {"a", "b", "c", "action"}


class Table(gymnasium.Env):
    """A hand starts far from a small puck, which it pushes when they touch."""

    max_steps, action_space = 25, spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(hand=spaces.Box(-1, 1, (2,)), puck=spaces.Box(-9, 9, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.puck = self.np_random.uniform(-0.7, 0.7, (2, 2)).astype("f")
        return {"hand": self.hand, "puck": self.puck}, {}

    def step(self, action):
        self.puck = self.puck + 0.2 * action * (np.linalg.norm(self.hand - self.puck) < 0.15)
        self.hand = (self.hand + 0.2 * action).clip(-1, 1)
        return {"hand": self.hand, "puck": self.puck}, 0.0, False, False, {}


def test_an_explorer_goes_back_to_what_it_seldom_moved():
    def pushed_episodes(influence):
        settings = {"explore.influence": influence, "loop": {"rounds": 8, "updates": 400, "envs": 8}}
        steps = grader.explore(Table, steps=1600, progress=False, **settings).replay.take(slice(800, None))
        return len(np.unique(steps.episodes[(steps.states != steps.next_states)[:, 2:].any(1)]))

    assert pushed_episodes(True) > 1.5 * pushed_episodes(False)


def test_a_stock_minigrid_room_is_solved_by_its_id():
    brief = {"policy.enabled": False, "loop": {"rounds": 20, "updates": 1000}}
    with pytest.warns(UserWarning, match="turns this MiniGrid room into factors"):
        agent = grader.train("MiniGrid-DoorKey-5x5-v0", steps=5000, **QUICK, **brief)
    assert agent.summary["return"] > 0.85
    assert {("agent", "door"), ("door", "agent"), ("a0", "key")} <= agent.graph.edges


class Latch(gymnasium.Env):
    """Pressing sets a flag for good. It is not allowed while a lock, which comes and goes, is shut."""

    max_steps, action_space = 6, spaces.Discrete(2)
    observation_space = spaces.Dict(flag=spaces.Discrete(2), lock=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = {"flag": int(self.np_random.integers(2)), "lock": int(self.np_random.integers(2))}
        return dict(self.state), {}

    def action_masks(self):
        return np.array([True, not self.state["lock"]])

    def step(self, action):
        self.state = {"flag": self.state["flag"] or int(action), "lock": int(self.np_random.integers(2))}
        return dict(self.state), float(self.state["flag"]), False, False, {}


def test_what_decides_the_action_masks_is_read_and_simulated():
    agent = grader.train(Latch, steps=300, **QUICK)
    assert "lock" not in agent.graph.ancestors(["reward"]) and agent.limits() == {"lock", "terminated"}
    assert agent.policy.reads.all() and len(agent.relevant_effects) == 2


def test_a_rule_for_a_sure_change_keeps_to_the_value_that_it_was_seen_with():
    rule, steps = [(("value", (1,)), 0.5, True)], torch.tensor([[0.0, 0, 1], [1, 1, 0]])
    holds = RuleSets([[_within_its_values(rule, 0, steps)]], steps.device)
    assert holds(torch.tensor([[0.0, 1], [1, 1]])).tolist() == [[True, False]]
