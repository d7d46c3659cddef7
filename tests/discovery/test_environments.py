"""The default method recovers the graphs of environments and random systems."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from grader.discovery.search import find_graph
from grader.discovery.settings import DiscoverySettings

SYSTEMS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "discovery_systems.py"))


@pytest.mark.parametrize(
    ("name", "rows", "options", "wrong"),
    [
        ("CartPole-v1", 2000, {"outcome": "terminated"}, 0),
        ("Pendulum-v1", 1000, {"outcome": "reward"}, 0),
        *(("grader/Unlock-v0", 8000, {"split": split}, 0) for split in ("iid", "spurious", "composition")),
        *(("grader/Chemistry-v0", 3000, {"graph": g}, 0) for g in ("chain", "collider", "full", "jungle")),
        ("grader/Stack-v0", 300, {}, 0),
        ("grader/Crash-v0", 20_000, {"split": "spurious"}, 2),
    ],
)
def test_environments_under_random_actions(name, rows, options, wrong):
    if "Stack" in name:
        pytest.importorskip("pybullet")
    data, truth = SYSTEMS["random_steps"](name, rows, seed=0, **options)
    assert len(find_graph(data, DiscoverySettings()).edges ^ truth) <= wrong


@pytest.mark.parametrize("family", SYSTEMS["FAMILIES"])
def test_random_systems_from_350_rows(family):
    systems = [SYSTEMS["random_system"](family, 350, seed) for seed in range(10)]
    assert (
        np.mean([find_graph(data, DiscoverySettings()).compare(truth)["f1"] for data, truth in systems])
        > 0.95
    )
