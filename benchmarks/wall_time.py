"""Wall time to each target, beside Stable-Baselines3 and SBX, on one core of Linux. Needs `sbx-rl`.

Our time is that of the smallest budget that meets the target. A peer is tested as it goes, off the clock, and
stops at three times our time, or at that of a faster peer. The peers' settings follow RL Zoo and SBX's own.
"""

import os
from collections.abc import Callable
from importlib import import_module
from itertools import count
from math import inf
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from ledger import ledger, main, show

import grader

SEEDS, CAP, TESTS = [20], 3, 12


class Target(NamedTuple):
    task: str
    steps: int
    measure: str
    least: float
    episodes: int


TARGETS = {
    "InvertedPendulum": Target("InvertedPendulum-v5", 1500, "return", 950, 3),
    "FetchReach": Target("gymnasium_robotics:FetchReach-v4", 1000, "success", 0.98, 20),
    "PandaReach": Target("panda_gym:PandaReach-v3", 1000, "success", 0.98, 20),
    "MountainCarContinuous": Target("MountainCarContinuous-v0", 5000, "return", 90, 3),
    "UMaze": Target("gymnasium_robotics:PointMaze_UMaze-v3", 5000, "success", 0.95, 20),
    "Parking": Target("highway_env:parking-v0", 5000, "success", 0.95, 20),
    "MediumMaze": Target("gymnasium_robotics:PointMaze_Medium-v3", 25_000, "success", 0.9, 20),
    "LunarLanderContinuous": Target("LunarLanderContinuous-v3", 20_000, "return", 200, 10),
    "Hopper": Target("Hopper-v5", 25_000, "return", 3000, 5),
    "HalfCheetah": Target("HalfCheetah-v5", 25_000, "return", 6000, 3),
    "FetchPush": Target("gymnasium_robotics:FetchPush-v4", 25_000, "success", 0.95, 20),
}
DROQ = {"gradient_steps": 20, "policy_delay": 20, "policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True}}
PEERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "SBX SAC": ("sbx", "SAC", {}),
    "SBX TQC": ("sbx", "TQC", {}),
    "SBX CrossQ": ("sbx", "CrossQ", {"policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}}),
    "SBX DroQ": ("sbx", "SAC", DROQ),
    "SB3 SAC": ("stable_baselines3", "SAC", {}),
}


def meets(target: Target, act: Callable[[Any], Any], reset: Callable[[], None] = lambda: None) -> bool:
    """Every agent plays the same episodes. A goal counts if it is met at any step."""
    env, scores = gymnasium.make(target.task), []
    for episode in range(target.episodes):
        (observation, _), total, reached, over = env.reset(seed=1000 + episode), 0.0, False, False
        reset()
        while not (over or reached):
            observation, reward, *ends, info = env.step(act(observation))
            total, over = total + float(reward), any(ends)
            reached = target.measure == "success" and bool(info.get("is_success", info.get("success")))
        scores.append(reached if target.measure == "success" else total)
        if (
            target.measure == "success"
            and len(scores) - sum(scores) > (1 - target.least) * target.episodes + 1e-9
        ):
            return False
    return bool(np.mean(scores) >= target.least)


def ours(target: Target, seed: int) -> dict[str, Any]:
    for steps in (target.steps // 4, target.steps // 2, target.steps):
        start = perf_counter()
        agent = grader.train(target.task, steps=steps, seed=seed, progress=False, evaluation={"episodes": 0})
        seconds = perf_counter() - start
        if met := meets(target, agent.act, agent.reset):
            break
    return {"seconds": seconds, "steps": steps, "met": met}


def peer(name: str, target: Target, seed: int, most: float) -> dict[str, Any]:
    from stable_baselines3 import HerReplayBuffer

    (package, kind, settings), env = PEERS[name], gymnasium.make(target.task)
    goals = isinstance(env.observation_space, gymnasium.spaces.Dict)
    length = env.spec.max_episode_steps or 100
    settings = {"learning_rate": 1e-3, "learning_starts": 100, "seed": seed, **settings}
    if goals:
        settings |= {
            "replay_buffer_class": HerReplayBuffer,
            "learning_starts": 5 * length if length <= 100 else length,
        }
        settings |= {"gamma": 0.95 if length <= 100 else 0.99}
        settings |= {"replay_buffer_kwargs": {"copy_info_dict": "parking" in target.task}}
    elif "MountainCar" in target.task:  # RL Zoo's, without which it never finds the flag
        settings |= {"use_sde": package != "sbx", "ent_coef": 0.1, "gamma": 0.9999, "tau": 0.01}
    algorithm = getattr(import_module(package), kind)
    start = perf_counter()
    model = algorithm("MultiInputPolicy" if goals else "MlpPolicy", env, **settings)
    seconds = perf_counter() - start
    for test in count(1):
        start = perf_counter()
        while seconds + perf_counter() - start < most * test / TESTS:
            model.learn(25, reset_num_timesteps=False)
        seconds += perf_counter() - start
        met = meets(target, lambda observation: model.predict(observation, deterministic=True)[0])
        if met or seconds >= most:
            return {"seconds": seconds, "steps": model.num_timesteps, "met": met}
    raise AssertionError


def race(tasks: list[str]) -> None:
    os.sched_setaffinity(0, [os.sched_getaffinity(0).pop()])  # JAX has no setting for its threads
    torch.set_num_threads(1)
    grader.train("Pendulum-v1", steps=40, progress=False, evaluation={"episodes": 0})  # imports
    for task in tasks:
        for seed in SEEDS:
            most = inf
            for method in ("grader", *PEERS):

                def measure(seed: int, task: str, method: str, most: float = most) -> dict[str, Any]:
                    return (
                        ours(TARGETS[task], seed)
                        if method == "grader"
                        else peer(method, TARGETS[task], seed, most)
                    )

                table = ledger("wall_time", measure, seed=[seed], task=[task], method=[method])
                row = table.query("seed == @seed and task == @task and method == @method").iloc[0]
                most = (
                    CAP * row.seconds if method == "grader" else min(most, row.seconds) if row.met else most
                )
    show(table)


def short() -> None:
    race([name for name, target in TARGETS.items() if target.steps <= 1500])


def middling() -> None:
    race([name for name, target in TARGETS.items() if target.steps == 5000])


def long() -> None:
    race([name for name, target in TARGETS.items() if target.steps > 5000])


if __name__ == "__main__":
    main(__doc__, short, middling, long)
