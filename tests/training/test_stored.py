"""What a released version stored must open in every later one. Never write these files again."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from toys import Corridor

import grader

STORED = Path(__file__).with_name("stored")


def test_format_1_still_opens_and_acts():
    agent = grader.load(STORED / "format_1.ckpt")
    assert (
        agent.graph.edges
        == grader.Graph.load(STORED / "format_1.json").edges
        == {("cell", "cell"), ("a0", "cell")}
    )
    assert grader.evaluate(agent, 20, env=Corridor)["success"] == 1
    assert agent.model.relative.all()  # format 1 predicts every column with a self edge as a change
    assert grader.imagine(agent).reset(seed=0)[0] in Corridor().observation_space


def test_an_unfinished_exploration_of_format_2_opens_whole_and_resumes(tmp_path):
    run = shutil.copytree(STORED / "format_2", tmp_path / "run")
    stored, written = grader.load(run), grader.Graph.load(run)
    assert stored.graph.to_plain() == written.to_plain()
    agent = grader.explore(run / "config.yaml", out=run, progress=False)
    assert np.array_equal(agent.replay.inputs[: len(stored.replay)], stored.replay.inputs)
    assert (len(stored.replay), len(agent.replay), agent.summary["success"]) == (120, 200, 1)
    assert grader.load(run).graph.to_plain() == agent.graph.to_plain()


FORMAT_3 = STORED / "format_3"


def files_of(run):
    return {file.name: file.read_bytes() for file in run.iterdir()}


@cache
def opened(kind):
    """Each run is opened once, since its migration fits networks."""
    before, agent = files_of(FORMAT_3 / kind), grader.load(FORMAT_3 / kind)
    assert files_of(FORMAT_3 / kind) == before
    return agent


@pytest.mark.parametrize(
    ("kind", "steps", "worst_error"),
    [
        ("categorical", 400, 0.05),
        ("continuous", 1200, 0.005),
        ("crash", 640, 0.1),
        ("explored", 300, 0.6),
        ("fitted", 312, 0.001),
    ],
)
def test_a_run_of_format_3_opens_whole_and_predicts_its_own_steps(kind, steps, worst_error):
    run, agent = FORMAT_3 / kind, opened(kind)
    assert agent.graph.to_plain() == grader.Graph.load(run).to_plain()
    assert agent.summary == json.loads((run / "summary.json").read_text())
    replay, columns = agent.replay, slice(agent.task.states.width)
    assert len(replay) == steps
    forecast = agent.forecast(replay.inputs)
    error, no_change = (
        np.square(guess[:, columns] - replay.targets[:, columns]).mean()
        for guess in (forecast, replay.inputs)
    )
    assert error < worst_error * no_change


@pytest.mark.parametrize(
    ("kind", "slack"), [("categorical", 0.1), ("continuous", 30), ("crash", 0.1), ("model_free", 0)]
)
def test_an_agent_of_format_3_acts_as_well_as_it_did(kind, slack):
    stored = json.loads((FORMAT_3 / kind / "summary.json").read_text())
    result = grader.evaluate(opened(kind), 10)
    assert result["return"] >= stored["return"] - slack
    assert result["length"] > 1


def test_a_fitted_and_an_explored_run_of_format_3_plan_to_a_stated_goal():
    fitted, state = opened("fitted"), {"x": 0, "v": 0, "gear": "low"}
    assert fitted.predict(state, {"u": 0.5})["gear"] == "high"
    assert fitted.act(state, goal={"x": 1})["u"] > 0 > fitted.act(state, goal={"x": -1})["u"]
    explored = opened("explored")
    assert explored.act(np.zeros(4), goal={"s0": 1}) in grader.imagine(explored).action_space


def test_an_unfinished_run_of_format_3_resumes(tmp_path):
    run = shutil.copytree(FORMAT_3 / "unfinished", tmp_path / "run")
    stored, agent = grader.load(run), grader.train(run / "config.yaml", out=run, progress=False)
    assert np.array_equal(agent.replay.inputs[:120], stored.replay.inputs)
    assert agent.summary["env_steps"] == 200
