"""What a released version stored must open in every later one. Never write these files again."""

from pathlib import Path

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
