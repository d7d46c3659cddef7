"""What a released version stored must open in every later one. Never write these files again."""

import shutil
from pathlib import Path

import numpy as np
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
