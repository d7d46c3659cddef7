"""Environments with faults and quirks that real ones have. Each must give the clean one's result."""

import json
import shutil
from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from pytorch_lightning import Callback
from toys import QUICK, Clock, Point

import grader
from grader.cli import main
from grader.control.goal_test import GoalTest
from grader.core.action_masks import read_mask
from grader.core.codec import Codec
from grader.runs import checkpoint
from grader.runs.summary import describe

SMALL = {**QUICK, "loop.samples": 32, "planner.samples": 64, "planner.horizon": 8, "model.width": 32}
NO_LEARNING = {"method": "random", "steps": 0, "progress": False, "evaluation": {"episodes": 2}}


class Slider(gymnasium.Env):
    """x' = x + gain u, paid for being near `offset`. `faults` replace readings, by the step of training."""

    max_steps = 20
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, offset=0.0, unit=1.0, gain=0.5, bound=np.inf, faults=None):
        self.observation_space = spaces.Box(-bound, bound, (1,), np.float64)
        self.offset, self.unit, self.gain, self.faults, self.total = offset, unit, gain, faults or {}, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-3, 3)
        return np.array([self.offset + self.unit * self.x]), {}

    def step(self, action):
        self.x, self.total = self.x + self.gain * float(action[0]), self.total + 1
        seen = {"x": self.offset + self.unit * self.x, "reward": -abs(self.x)} | self.faults.get(
            self.total, {}
        )
        return np.array([seen["x"]]), seen["reward"], False, False, None


def slide(**options):
    return grader.train(partial(Slider, **options), steps=400, **SMALL, **{"loop.envs": 1})


@pytest.fixture(scope="module")
def clean():
    return slide()


@pytest.mark.parametrize(
    ("fault", "rows"),
    [
        ({"x": -999}, [149, 150]),
        ({"x": 1e100}, [149, 150]),
        ({"reward": -1e9}, [149]),
        ({"reward": 1e9}, [149]),
    ],
)
def test_one_faulty_reading_costs_nothing_and_is_named(clean, fault, rows):
    agent = slide(faults={150: fault})
    assert agent.summary["return"] > 1.1 * clean.summary["return"]
    assert agent.graph.edges >= {("s0", "s0"), ("a0", "s0"), ("s0", "reward"), ("a0", "reward")}
    assert [outlier["row"] for outlier in agent.summary["outliers"]] == rows
    assert "rows: 149" in describe(agent.summary)
    assert "outliers" not in clean.summary


def test_a_log_with_a_faulty_reading_fits_as_the_clean_one():
    rng = np.random.default_rng(0)
    push = rng.uniform(-1, 1, (20, 30))
    log = pd.DataFrame(
        {"x": (0.5 * (push.cumsum(1) - push)).ravel(), "u": push.ravel(), "ep": np.repeat(range(20), 30)}
    )
    reading = {"state": "x", "action": "u", "episode": "ep"}
    faulty = log.assign(x=log.x.where(log.index != 100, -999))
    good, bad = (grader.fit(own, progress=False, **reading).summary for own in (log, faulty))
    assert bad["held_out"]["x"]["error"] < max(2 * good["held_out"]["x"]["error"], 0.003)
    graph = grader.discover(faulty, **reading)
    assert [outlier["row"] for outlier in bad["outliers"]] == graph.info["outliers"] == [99, 100]
    assert graph.edges == {("x", "x"), ("u", "x")}


@pytest.mark.parametrize(("offset", "unit"), [(5_400_000, 0.2), (48.137, 1e-5)])
def test_a_large_offset_costs_nothing(clean, offset, unit, tmp_path):
    agent = slide(offset=offset, unit=unit)
    assert agent.summary["return"] > 1.1 * clean.summary["return"]
    assert agent.summary["return_policy"] > 1.3 * clean.summary["return_policy"]
    assert (agent.predict([offset], [1.0])[0] - offset) / unit == pytest.approx(0.5, abs=0.02)
    dream = grader.imagine(agent)
    dream.reset(seed=0, options={"observation": [offset]})
    assert (dream.step([1.0])[0][0] - offset) / unit == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"planner.name": "mppi"},
        {"planner.name": "shooting"},
        {"method": "causal"},
        {"method": "cdl"},
        {"method": "asr"},
    ],
)
def test_every_part_takes_double_precision(settings):
    brief = {"steps": 200, "loop.updates": 100, "loop.rounds": 5, "evaluation.rows": 100}
    agent = grader.train(partial(Slider, 5_400_000, 0.2), **SMALL, **brief, **settings)
    assert 0.02 < agent.predict([5_400_000], [1.0])[0] - 5_400_000 < 0.2


def test_a_goal_at_a_large_offset_is_reached():
    class Far(Point):
        def observe(self):
            seen = [0.0, *self.position], self.position, self.goal
            keys = "observation", "achieved_goal", "desired_goal"
            return {key: np.add(value, 5.4e6) for key, value in zip(keys, seen, strict=True)}

        def compute_reward(self, achieved, desired, info):
            return super().compute_reward(achieved, desired + 5.4e6 * (desired is self.goal), info)

    assert grader.train(Far, steps=300, **SMALL).summary["success"] >= 0.9


def test_a_column_at_rest_that_moves_later_leaves_the_errors_readable(tmp_path):
    class Block(Slider):
        def __init__(self):
            super().__init__()
            self.observation_space, self.block = spaces.Box(-np.inf, np.inf, (3,), np.float64), 0

        def look(self, x):
            return np.array([*x, *(self.block + [0, 0.42] + 3e-17 * self.np_random.normal(size=2))])

        def reset(self, **arguments):
            self.block = np.zeros(2)
            return self.look(super().reset(**arguments)[0]), {}

        def step(self, action):
            x, *rest = super().step(action)
            self.block = self.block + 0.1 * action[0] * (self.total > 130)
            return self.look(x), *rest

    agent = grader.train(Block, steps=200, out=tmp_path, **SMALL, **{"loop.envs": 1})
    assert pd.read_csv(tmp_path / "metrics.csv").prediction_error.max() < 5
    assert "outliers" not in agent.summary


def test_bounds_that_the_data_breaks_are_not_enforced():
    agent = slide(bound=1)
    assert agent.predict([2.5], [1.0])[0] == pytest.approx(3, abs=0.1)
    dream = grader.imagine(agent)
    assert dream.reset(options={"observation": [2.0]})[0] == [2.0]
    assert dream.step([1.0])[0][0] == pytest.approx(2.5, abs=0.1)
    with pytest.raises(grader.InputError, match="unknown option of reset 'start'"):
        dream.reset(options={"start": [2.0]})


class Patient(Clock):
    """Succeeds at step 2,400, if nobody cuts it short."""

    def step(self, action):
        self.time += 1
        return self.time, 1.0, False, self.time[0] >= self.length, {"is_success": self.time[0] > 2400}


@pytest.mark.parametrize("make", [lambda: TimeLimit(Patient([np.inf]), 2500), lambda: Patient([2500])])
def test_long_episodes_are_scored_in_full(make):
    summary = grader.train(make, **NO_LEARNING).summary
    assert (summary["success"], summary["return"]) == (1, 2500)
    assert "episodes_cut" not in summary


@pytest.mark.parametrize("vector", [False, True])
def test_an_episode_with_no_end_is_cut_and_reported(vector, monkeypatch):
    monkeypatch.setattr("grader.rollout.episodes.ENDLESS_STEPS", 50)
    endless = partial(Patient, [np.inf])
    summary = grader.train(
        lambda: SyncVectorEnv([endless] * 3) if vector else endless(), **NO_LEARNING
    ).summary
    assert (summary["return"], summary["episodes_cut"]) == (50, 2)
    assert "were cut" in describe(summary)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_max_steps_cuts_an_environment_that_never_truncates(mode):
    class Limited(Clock):
        max_steps = 4

    one = partial(Limited, [2, 99], terminates=True)
    make = one if mode is None else lambda: SyncVectorEnv([one] * 3, autoreset_mode=mode)
    replay = grader.train(make, steps=90, **QUICK, loop={"updates": 2}).replay
    assert replay.elapsed.max() == 3
    assert np.array_equal(replay.elapsed, replay.inputs[:, 0])


def test_a_list_of_infos_serves_as_well_as_a_dict():
    def make():
        vector = SyncVectorEnv([partial(Patient, [3])] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
        return gymnasium.wrappers.vector.DictInfoToList(vector)

    summary = grader.train(make, **NO_LEARNING).summary
    assert (summary["success"], summary["return"]) == (0, 3)


class Informed(Point):
    """Its `compute_reward` reads `info`, and no flag tells success."""

    def __init__(self, pay):
        super().__init__()
        self.pay = pay

    def step(self, action):
        self.position, self.t = self.position + 0.2 * action, self.t + 1
        info = {"effort": action @ action, "radius": 0.2, "gap": np.linalg.norm(self.position - self.goal)}
        return self.observe(), self.compute_reward(self.position, self.goal, info), False, False, info

    def compute_reward(self, achieved, desired, info):
        return self.pay(np.linalg.norm(achieved - desired, axis=-1), info)


@pytest.mark.parametrize(
    "pay",
    [
        lambda gap, info: -1.0 * (gap > 0.2) - 0.01 * info["effort"],
        lambda gap, info: 1.0 * (gap < info.get("radius", 0)),
        lambda gap, info: float(info.get("gap", np.inf) < 0.2),
    ],
    ids=["cost", "threshold", "info alone"],
)
def test_a_goal_test_may_read_info(pay):
    assert grader.train(partial(Informed, pay), steps=300, **SMALL).summary["success"] >= 0.9
    assert grader.train(partial(Informed, pay), **NO_LEARNING | QUICK).summary["success"] <= 0.2


def test_goals_may_be_dicts():
    class Nested(Point):
        def __init__(self):
            super().__init__()
            goal = spaces.Dict(x=spaces.Box(-9, 9, (1,)), y=spaces.Box(-9, 9, ()))
            self.observation_space["achieved_goal"] = self.observation_space["desired_goal"] = goal

        def observe(self):
            seen = super().observe()
            return seen | {key: {"x": seen[key][:1], "y": seen[key][1]} for key in list(seen)[1:]}

        def compute_reward(self, achieved, desired, info):
            desired = {"x": desired[:1], "y": desired[1]} if desired is self.goal else desired
            return -1.0 * (
                np.hypot((achieved["x"] - desired["x"])[..., 0], achieved["y"] - desired["y"]) > 0.2
            )

    agent = grader.train(Nested, steps=300, **SMALL)
    assert agent.summary["success"] >= 0.9
    seen, _ = (dream := grader.imagine(agent)).reset(seed=0)
    assert dream.compute_reward(seen["desired_goal"], seen["desired_goal"], {}) == 0


@pytest.mark.parametrize("late", [False, True])
def test_goals_count_where_each_is_replaced_once_reached(late):
    class Relay(Point):
        def step(self, action):
            observation, *rest, info = super().step(action)
            if info["is_success"]:
                self.goal = -np.sign(self.goal) * self.np_random.uniform(0.5, 1, 2)
            return observation if late else self.observe(), *rest, info

    summary = grader.train(Relay, steps=300, **SMALL).summary
    assert summary["success"] == 1
    assert summary["measures"]["goals_reached"] > 1.5


@pytest.mark.filterwarnings("error")
def test_a_loaded_agent_needs_no_environment_for_a_goal_test_that_is_no_distance(tmp_path):
    class Band(Point):
        def compute_reward(self, achieved, desired, info):
            return -1.0 * (np.abs((achieved - desired)[..., 0] - 0.5) > 0.15)

    agent = grader.train(Band, steps=300, out=tmp_path, **SMALL)
    assert agent.summary["success"] >= 0.9
    loaded, (observation, _) = grader.load(tmp_path), Band().reset(seed=1)
    assert np.array_equal(loaded.act(observation), agent.act(observation))


class Stop(Callback):
    def on_train_batch_end(self, trainer, learner, *_):
        trainer.should_stop |= len(learner.history) == 3


class Unseeded(Slider):
    def step(self, action):
        self.x += 0.01 * np.random.default_rng().normal()
        return super().step(action)


@pytest.mark.parametrize("kind", [Slider, Unseeded])
def test_a_changed_environment_is_refused_and_the_same_one_resumes(kind, tmp_path):
    gain = {"now": 0.5}
    train = partial(grader.train, lambda: kind(gain=gain["now"]), steps=200, out=tmp_path, **SMALL)
    train(callbacks=[Stop()])
    stored, gain["now"] = (tmp_path / "last.ckpt").read_bytes(), -0.5
    with pytest.raises(grader.InputError, match="the environment has changed"):
        train()
    assert (tmp_path / "last.ckpt").read_bytes() == stored
    gain["now"] = 0.5
    assert train().summary["env_steps"] == 200
    gain["now"] = -0.5
    with pytest.raises(grader.InputError, match="the environment has changed"):
        train()


def test_a_run_inside_a_model_that_was_trained_anew_is_refused(tmp_path):
    brief = {"steps": 40, "loop.updates": 4, **SMALL, "evaluation.episodes": 0}
    grader.train(Slider, out=tmp_path / "model", **brief)
    grader.train(Slider, inside=tmp_path / "model", out=tmp_path / "run", **brief)
    shutil.rmtree(tmp_path / "model")
    grader.train(Slider, out=tmp_path / "model", seed=1, **brief)
    with pytest.raises(grader.InputError, match="under --inside has changed"):
        grader.train(Slider, inside=tmp_path / "model", out=tmp_path / "run", **brief)


class Walled(gymnasium.Env):
    """A 3 x 3 room in which only the mask tells of the wall before the prize, at row 0 and column 2."""

    max_steps = 12
    observation_space, action_space = spaces.MultiDiscrete([3, 3]), spaces.Discrete(4)
    moves = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])

    def allowed(self):
        return np.array([0 <= r < 3 and 0 <= c < 3 and (c != 1 or r == 2) for r, c in self.cell + self.moves])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = np.array([self.np_random.integers(3), 0])
        return self.cell, {"action_mask": self.allowed().astype(np.int8)}

    def step(self, action):
        assert self.allowed()[action]
        self.cell = self.cell + self.moves[action]
        won = self.cell.tolist() == [0, 2]
        return self.cell, float(won), won, False, {"action_mask": self.allowed().astype(np.int8)}


class Asked(Walled):
    action_masks = Walled.allowed

    def step(self, action):
        return *super().step(action)[:4], {}


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (Walled, {}),
        (Asked, {"planner.name": "cem"}),
        (lambda: SyncVectorEnv([Walled] * 3), {}),
        (lambda: SyncVectorEnv([Asked] * 3, autoreset_mode=AutoresetMode.SAME_STEP), {}),
    ],
)
def test_no_forbidden_action_is_taken_and_plans_go_round_them(make, settings, tmp_path):
    assert grader.train(make, steps=400, out=tmp_path, **QUICK, **settings).summary["return"] == 1
    agent = grader.load(tmp_path)
    assert agent.act([0, 0]) == 1
    for plan in (True, False):
        agent.reset()
        assert agent.act([2, 0], plan=plan, mask=[False, True, False, False]) == 1
    assert grader.imagine(agent).reset(options={"observation": [0, 0]})[1]["action_mask"].tolist() == [
        0,
        1,
        0,
        0,
    ]
    with pytest.raises(grader.InputError, match="allows no action"):
        agent.act([0, 0], mask=[0, 0, 0, 0])
    with pytest.raises(grader.InputError, match="has 2 entries"):
        agent.act([0, 0], mask=[1, 0])


def test_numpy_keys_and_unbounded_integers_are_stored_and_imagined(tmp_path):
    class Counter(Clock):
        def __init__(self):
            super().__init__()
            self.observation_space = spaces.Dict({np.str_("n"): spaces.Box(-np.inf, np.inf, (1,), np.int64)})

        def reset(self, **arguments):
            return {"n": super().reset(**arguments)[0].astype(int)}, {}

        def step(self, action):
            time, *rest = super().step(action)
            return {"n": time.astype(int)}, *rest

    grader.train(Counter, steps=40, out=tmp_path, **SMALL)
    dream = grader.imagine(tmp_path)
    assert dream.reset(seed=0)[0] in dream.observation_space


def test_any_changed_byte_of_a_checkpoint_is_harmless_or_reported(tmp_path):
    grader.train(Clock, steps=8, out=tmp_path, **SMALL | {"model.width": 2})
    file, rng = tmp_path / "last.ckpt", np.random.default_rng(0)
    whole, weights = file.read_bytes(), checkpoint.read(tmp_path)["agent"]["weights"]
    directory, refused = whole.index(b"PK\x01\x02"), 0
    for place in [*rng.integers(len(whole), size=50), *range(directory + 400, directory + 550)]:
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            torch.testing.assert_close(checkpoint.read(tmp_path)["agent"]["weights"], weights, rtol=0, atol=0)
        except grader.InputError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("place", ["__init__", "step"])
def test_an_error_in_the_users_environment_keeps_its_traceback(place, tmp_path, monkeypatch, capsys):
    def broken(*_):
        raise (ValueError if place == "__init__" else FileNotFoundError)("no such map")

    spec = gymnasium.envs.registration.EnvSpec("Broken-v0", type("Broken", (Slider,), {place: broken}))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with pytest.raises(SystemExit):
        main(["train", spec.id, "--out", str(tmp_path)])
    assert "in broken" in capsys.readouterr().err


def test_a_return_near_1_is_not_printed_as_1():
    assert "0.967" in describe(json.loads('{"return": 0.967, "success": null}'))


@pytest.mark.parametrize(("low", "high"), [(15, 25), (1, 10), (-10, -1), (-np.inf, -5)])
def test_a_graded_goal_test_is_recognised_wherever_the_goals_lie(low, high):
    goals = Codec.from_space(spaces.Box(low, high, (2,)))
    test = GoalTest(lambda achieved, desired, _: -np.linalg.norm(achieved - desired, axis=-1), goals, {})
    assert test.informative and test.graded


def test_a_dict_of_masks_is_read_in_the_order_of_the_action_space():
    actions = Codec.from_space(spaces.Dict({"grab": spaces.Discrete(2), "move": spaces.Discrete(3)}))
    assert read_mask({"move": [1, 1, 0], "grab": [0, 1]}, actions).tolist() == [0, 1, 1, 1, 0]


def near(state, action, after, target):
    return -(after[:, 0] - target).abs()


def test_another_partial_reward_makes_another_run(tmp_path):
    train = partial(grader.train, Slider, steps=0, out=tmp_path, **SMALL)
    train(reward=partial(near, target=1))
    with pytest.raises(grader.InputError, match="holds another run"):
        train(reward=partial(near, target=2))
    with pytest.raises(grader.InputError, match="pass the function"):
        grader.evaluate(tmp_path, env=Slider)


@pytest.mark.parametrize("seed", range(4))
def test_rare_slips_from_the_global_generator_are_no_change_of_the_environment(seed, tmp_path):
    class Slippery(Slider):
        max_steps = 6

        def step(self, action):
            return super().step(action * (np.random.random() > 0.1))  # noqa: NPY002

    train = partial(grader.train, Slippery, steps=40, seed=seed, out=tmp_path, **SMALL | {"loop.updates": 4})
    assert train().summary == train().summary
