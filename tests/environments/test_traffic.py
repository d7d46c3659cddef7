import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from grader.core.errors import InputError
from grader.environments.traffic import PASSED, PASSED_MINUTES, PHASE, QUEUE, Traffic, reward


@pytest.fixture(scope="module")
def env():
    with Traffic() as env:
        yield env


def run(env, period, steps=120):
    """Switch every `period` steps."""
    actions = (np.arange(1, steps + 1) % period == 0).astype(int)
    first, _ = env.reset(seed=0)
    observations, rewards, _, _, infos = zip(*map(env.step, actions), strict=True)
    return np.array([first, *observations]), actions, np.array(rewards), infos[-1]


def test_the_reward_follows_from_the_observations_in_numpy_and_torch(env):
    states, actions, rewards, _ = run(env, period=7)
    for convert in (np.array, torch.tensor):
        for shape in ((120,), (120, 1)):
            again = reward(*map(convert, (states[:-1], actions.reshape(shape), states[1:])))
            assert again.tolist() == pytest.approx(rewards, abs=1e-4)


def test_the_reward_has_intellilights_weights(env):
    values = {"vehicles_east_0": 4, "queue_east_0": 3, "wait_east_0": 30, "delay": 1}
    values |= {"passed": 2, "passed_minutes": 1.5}
    after = np.array([values.get(factor.name, 0) for factor in env.factors.state])
    assert reward(0 * after, 1, after) == -0.25 * (3 + 1 + 2) - 5 + 2 + 1.5


def test_the_measures_agree_with_the_observations(env):
    states, actions, rewards, info = run(env, period=4)
    assert (np.diff(states[:, PHASE]) != 0).tolist() == actions.tolist()
    assert info["throughput"] == states[:, PASSED].sum() == pytest.approx(0.732 * 570, rel=0.2)
    assert info["reward"] == pytest.approx(rewards.mean())
    assert info["queue_length"] == pytest.approx(states[1:, QUEUE].sum(axis=1).mean(), abs=0.2)
    assert info["travel_time"] == pytest.approx(
        60 * states[:, PASSED_MINUTES].sum() / info["throughput"], abs=1
    )


def test_starving_an_approach_shows_in_every_measure(env):
    fair, (states, *_, starved) = run(env, period=4)[-1], run(env, period=1000)
    assert not states[:, QUEUE][:, :6].any() and states[-1, QUEUE][6:].min() > 15
    assert starved["travel_time"] > 3 * fair["travel_time"] and starved["queue_length"] > fair["queue_length"]
    assert starved["throughput"] < fair["throughput"] and starved["reward"] < fair["reward"]


def test_the_actuated_controller_ignores_actions_and_beats_a_slow_cycle(env):
    with Traffic(controller="actuated") as actuated:
        idle, busy = run(actuated, period=1000)[-1], run(actuated, period=1)[-1]
    assert idle == busy and idle["travel_time"] < run(env, period=8)[-1]["travel_time"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_1000_resets(env):
    def megabytes_after(resets):
        for _ in range(resets):
            env.reset()
            env.step(1)
        pages = int(Path(f"/proc/{env.worker.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    before = megabytes_after(10)
    assert megabytes_after(1000) < before + 5


@pytest.mark.posix
def test_sumo_ends_on_close_and_restarts_after_a_crash():
    with Traffic() as env:
        env.reset()
        env.worker.process.kill()
        with pytest.raises(RuntimeError, match="has ended"):
            env.step(0)
        env.reset()
        env.worker.process.send_signal(signal.SIGINT)  # as Ctrl-C does to a whole terminal
        env.step(0)
    assert env.worker.process.returncode is not None
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_sumo_does_not_outlive_a_killed_parent():
    Traffic().close()  # skips where there is no SUMO
    script = """
import os, gymnasium, grader
env = gymnasium.make("grader/Traffic-v0")
env.reset()
print("running", flush=True)
os.kill(os.getpid(), 9)
"""
    # The worker shares its parent's stderr, so this returns only once both are gone.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("running\n", "")


def test_a_missing_sumo_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "libsumo", None)
    with pytest.raises(InputError, match=r"grader-rl\[traffic\]"):
        Traffic()
