import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from toys import QUICK

import grader
from grader.cli import main
from grader.runs import checkpoint


class Cart(gymnasium.Env):
    max_steps = 25
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = np.float32([*self.np_random.uniform(-1, 1, 2), 7]), 0
        return self.state, {}

    def step(self, action):
        x, v, fixed = self.state
        self.state, self.t = np.float32([x + 0.2 * v, 0.9 * v + 0.3 * action[0], fixed]), self.t + 1
        return self.state, -abs(float(x)), False, self.t == self.max_steps, {}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, env, rng, rows = tmp_path_factory.mktemp("fit"), Cart(), np.random.default_rng(0), []
    for episode in range(40):
        state, _ = env.reset(seed=episode)
        for push in rng.uniform(-1, 1, 25):
            rows.append([episode, *state, push])
            state = env.step([push])[0]
    pd.DataFrame(rows, columns=["ep", "x", "v", "mass", "u"]).astype({"ep": int}).to_csv(
        folder / "log.csv", index=False
    )
    command = ["fit", str(folder / "log.csv"), "--state", "x,v,mass", "--action", "u", "--episode", "ep"]
    main([*command, "--out", str(folder / "run")])
    return folder / "run", command


def test_errors_are_measured_on_whole_episodes_that_were_held_out(fitted):
    summary = json.loads((fitted[0] / "summary.json").read_text())
    assert all(
        summary["held_out"][name]["error"] < 0.05 * summary["held_out"][name]["baseline"] for name in "xv"
    )
    assert summary["rows"] == 40 * 24
    assert (
        np.unique(checkpoint.read(fitted[0])["replay"]["episodes"], return_counts=True)[1].tolist()
        == [24] * 32
    )


def test_the_run_loads_predicts_and_plans_to_a_goal(fitted):
    agent, env = grader.load(fitted[0]), Cart()
    assert agent.graph.edges == {("x", "x"), ("v", "x"), ("v", "v"), ("u", "v")}
    expected = {"x": 0.1, "v": 0.75, "mass": 7}
    assert agent.predict({"x": 0, "v": 0.5, "mass": 7}, {"u": 1}) == pytest.approx(expected, abs=0.02)
    state, _ = env.reset(seed=99)
    for _ in range(25):  # the constant column has changed, and plans stay finite
        state = env.step([agent.act({"x": state[0], "v": state[1], "mass": 9}, goal={"x": 1.5})["u"]])[0]
    assert state[0] == pytest.approx(1.5, abs=0.1)
    with pytest.raises(grader.InputError, match="goal="):
        agent.act(expected)
    with pytest.raises(grader.InputError, match="unknown state factor 'y'"):
        agent.act(expected, goal={"y": 1})


def test_training_goes_on_from_it(fitted):
    warm, cold = (grader.train(Cart, steps=100, start=start, **QUICK) for start in (str(fitted[0]), None))
    assert {("s1", "s0"), ("a0", "s1"), ("s0", "reward")} <= warm.graph.edges
    assert warm.summary["prediction_error"] < min(1e-3, cold.summary["prediction_error"] / 10)


def test_another_log_cannot_take_over_the_run(fitted):
    with pytest.raises(SystemExit):
        main([*fitted[1][:3], "x,v", *fitted[1][4:], "--out", str(fitted[0])])
    assert "mass" in grader.load(fitted[0]).graph.effects


def test_text_categories_come_back_as_text():
    rng = np.random.default_rng(0)
    door, key = rng.choice(["shut", "open"], 300), rng.choice([True, False], 300)
    agent = grader.fit({"door": door}, {"key": key}, {"door": np.where(key, "open", door)}, progress=False)
    assert agent.predict({"door": "shut"}, {"key": True}) == {"door": "open"}
    assert agent.act({"door": "shut"}, goal={"door": "open"}) == {"key": True}
    assert agent.summary["held_out"]["door"]["error"] == 0
