"""`--method model-free`: it learns, keeps the budget, repeats, reloads and refuses what it cannot do."""

import json
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pytorch_lightning.callbacks import LambdaCallback

import grader
from grader.core.errors import InputError

QUICK = {"method": "model-free", "progress": False, "evaluation": {"episodes": 20, "points": 0}}


class Copy(gymnasium.Env):
    """One step, which pays for an action near the observed target. Observations are in awkward units."""

    max_steps = 1

    def __init__(self, action_space, taken=None):
        self.action_space, self.taken = action_space, [] if taken is None else taken
        self.observation_space = spaces.Box(0, 1e4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.integers(3, 6)
        return np.float32([5000 + 100 * self.target]), {}

    def step(self, action):
        assert action in self.action_space
        self.taken.append(action)
        return np.float32([5400]), -abs(float(np.ravel(action)[-1]) - self.target), True, False, {}


class Corridor(gymnasium.Env):
    """Goals lie beyond the ends in training, so only hindsight ever gives a reward."""

    max_steps = 6
    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.MultiDiscrete([6]))
    )

    def __init__(self, goal=5):
        self.goal = goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.choice([p for p in range(5) if p != self.goal]), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + 2 * action - 1, 0, 4), self.steps + 1
        return self.observe(), float(self.place == self.goal), self.place == self.goal, self.steps == 6, {}

    def observe(self):
        place = np.array([self.place])
        return {"observation": place, "achieved_goal": place, "desired_goal": np.array([self.goal])}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1).astype(float)


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.network.parameters())


@pytest.mark.parametrize("actions", [spaces.Box(2, 7, (1,)), spaces.MultiDiscrete([2, 4], start=[0, 3])])
def test_it_learns_in_the_environments_own_units(actions):
    agent = grader.train(lambda: Copy(actions), steps=300, loop={"updates": 600}, **QUICK)
    assert agent.summary["return"] > -0.2  # the best constant action gets -0.67


def test_hindsight_teaches_goals_that_were_never_set():
    agent = grader.train(Corridor, steps=300, loop={"updates": 600}, **QUICK)
    assert [grader.evaluate(agent, 20, env=lambda g=g: Corridor(g))["success"] for g in (0, 2, 4)] == [1] * 3
    one_step_away = agent.network.obs_to_tensor(
        {"observation": np.array([1]), "achieved_goal": np.array([1]), "desired_goal": np.array([0])}
    )[0]
    assert agent.network.q_net(one_step_away).max().item() == pytest.approx(1, abs=0.15)  # paid just once


@pytest.mark.parametrize(
    ("steps", "updates", "used"), [(0, None, 0), (1, None, 1), (83, 83, 83), (83, 20, 80)]
)
def test_the_budget_is_counted_and_never_exceeded(steps, updates, used):
    taken, settings = [], QUICK | {"evaluation": {"episodes": 0}, "loop": {"updates": updates}}
    agent = grader.train(lambda: Copy(spaces.Discrete(6), taken), steps=steps, **settings)
    assert len(taken) == agent.summary["env_steps"] == used


@pytest.mark.parametrize("preset", ["unlock", "crash"])
def test_a_stopped_run_ends_as_an_unbroken_one_and_reloads(preset, tmp_path):
    settings = QUICK | {"steps": 80, "loop": {"updates": 80}, "evaluation": {"episodes": 2}}
    streams = torch.get_rng_state(), np.random.get_state()[1:3]  # noqa: NPY002
    unbroken = grader.train(preset, **settings)
    np.testing.assert_equal(np.random.get_state()[1:3], streams[1])  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), streams[0])

    stop = LambdaCallback(on_train_batch_end=lambda trainer, *_: setattr(trainer, "should_stop", True))
    assert not torch.equal(
        weights(grader.train(preset, out=tmp_path, callbacks=[stop], **settings)), weights(unbroken)
    )
    grader.train(preset, out=tmp_path, **settings)
    files = {file.name for file in tmp_path.iterdir()}
    assert files >= {"config.yaml", "metrics.csv", "last.ckpt", "report.html"} and "graph.json" not in files
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["env_steps"] == 80 and summary["decision_ms"] > 0 and "graph" not in summary

    loaded, env = grader.load(tmp_path), gymnasium.make(unbroken.config.task)
    for agent in (loaded, grader.train(preset, out=tmp_path, **settings)):
        assert torch.equal(weights(agent), weights(unbroken))
    observation, _ = env.reset(seed=0)
    action = loaded.act(observation)
    assert action in env.action_space and np.array_equal(action, unbroken.act(observation))
    with pytest.raises(InputError, match="no world model"):
        loaded.predict(observation, action)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: Copy(spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])), {}, "all continuous or all"),
        (lambda: Copy(spaces.MultiDiscrete([10] * 5)), {}, "there are 100,000"),
        (lambda: SyncVectorEnv([Corridor] * 2), {}, "not a vector"),
        ("unlock", {"start": "runs/a"}, "takes no start"),
    ],
)
def test_what_it_cannot_do_is_refused(env, settings, message):
    with pytest.raises(InputError, match=message):
        grader.train(env, steps=40, **QUICK, **settings)


def test_several_devices_are_refused():
    learner = grader.learner("unlock", method="model-free")
    learner.trainer = SimpleNamespace(world_size=2, global_rank=0)
    with pytest.raises(InputError, match="one device"):
        learner.on_train_start()


def test_a_missing_library_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("grader.baselines")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(InputError, match=r"grader-rl\[model-free\]"):
        grader.train("unlock", **QUICK)
