"""Agents from logs alone, beside their rivals, and how often the intervals of their answers hold.

    python benchmarks/offline.py agents --data unlock-expert pendulum --methods grader dense bc iql --seeds 0
    1 2 python benchmarks/offline.py intervals

Rows are added to `results/offline_*.csv`, and those that are there are not run again. `bc` and `iql` need
d3rlpy, and the mazes need gymnasium-robotics. Times are the process's CPU seconds for learning, on one
thread.
"""

import argparse
import os
import warnings
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import gymnasium
import numpy as np
import offline_data
import torch
from ledger import ledger, show
from offline_data import Episode, as_d4rl, as_minari, flat, play

import grader

UNLOCK = "grader/Unlock-v0"
TASKS = {  # the environment, and the episodes of an evaluation
    **{f"unlock-{level}": (UNLOCK, 100) for level in offline_data.RANDOM_SHARES},
    "maze-medium": ("gymnasium_robotics:PointMaze_Medium-v3", 30),
    "maze-large": ("gymnasium_robotics:PointMaze_Large-v3", 30),
    "pendulum": ("Pendulum-v1", 50),
    "hopper": ("Hopper-v5", 10),
}
VARIANTS = {"grader": {}, "dense": {"method": "dense"}, "no-caution": {"planner.supported": False}}
ARGUMENTS = argparse.Namespace()


def make(data: str, phase: str = "train") -> gymnasium.Env:
    name = TASKS[data][0]
    return gymnasium.make(name, **{"split": "spurious", "phase": phase} if name == UNLOCK else {})


@cache
def episodes_of(data: str, seed: int) -> list[Episode]:
    kind, _, level = data.partition("-")
    if kind == "hopper":
        run = ARGUMENTS.hopper_run
        if not (run / "summary.json").exists():
            grader.train("Hopper-v5", steps=25_000, seed=10, out=run)
        return offline_data.stored_steps(run)
    if kind == "pendulum":
        return offline_data.random_steps(make(data), 5000, seed)
    return (
        offline_data.unlock(make(data), level, seed)
        if kind == "unlock"
        else offline_data.maze(make(data), seed)
    )


def ours(data: str, method: str, seed: int) -> dict[str, Any]:
    episodes, (name, count) = episodes_of(data, seed), TASKS[data]
    with TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        has_goals = isinstance(episodes[0].observations[0], dict)
        log = as_minari(episodes, make(data), "benchmark/log-v0") if has_goals else as_d4rl(episodes)
        fit, start = grader.fit, process_time()
        agent = fit(log, seed=seed, progress=False, **VARIANTS[method])
        seconds = process_time() - start
    evaluate = partial(grader.evaluate, agent, count, env=name, split="spurious" if name == UNLOCK else None)
    planned, alone = evaluate(), evaluate(plan=False)
    row = {"success": planned["success"], "return": planned["return"], "seconds": seconds}
    row |= {"success_policy": alone["success"], "return_policy": alone["return"]}
    # The estimate speaks of the log's own starts and goals, and of whichever of the two acts in the model.
    real = evaluate(phase="train")["return"] if name == UNLOCK else alone["return"]
    if not data.startswith("maze"):
        row |= {f"estimate_{key}": value for key, value in agent.summary["estimate"]["return"].items()}
        row["estimated_return"] = real
    return row


def rival(data: str, method: str, seed: int) -> dict[str, Any]:
    """d3rlpy's defaults with standardised observations. Goals are relabelled, since it does not do that."""
    import d3rlpy

    episodes, env, is_discrete = episodes_of(data, seed), make(data, "test"), data.startswith("unlock")
    if is_discrete and method == "iql":
        raise SystemExit("d3rlpy has no IQL for discrete actions")
    arrays = as_d4rl(offline_data.with_hindsight(episodes, seed) if data.startswith("maze") else episodes)
    d3rlpy.seed(seed)
    if is_discrete:
        sizes, encode = env.action_space.nvec, lambda rows: np.eye(5)[rows.astype(int)].reshape(len(rows), -1)
        arrays["actions"] = np.ravel_multi_index(arrays["actions"].T, sizes)
        config = d3rlpy.algos.DiscreteBCConfig()
    else:
        encode, scaling = np.asarray, d3rlpy.preprocessing
        scalers = {
            "observation_scaler": scaling.StandardObservationScaler(),
            "action_scaler": scaling.MinMaxActionScaler(),
        }
        if method == "bc":
            config = d3rlpy.algos.BCConfig(**scalers)
        elif data.startswith("maze"):  # the IQL paper's settings for sparse goals
            less_one = scaling.ConstantShiftRewardScaler(-1)
            config = d3rlpy.algos.IQLConfig(expectile=0.9, weight_temp=10, reward_scaler=less_one, **scalers)
        else:
            by_return = scaling.ReturnBasedRewardScaler(multiplier=1000)
            config = d3rlpy.algos.IQLConfig(reward_scaler=by_return, **scalers)
    start, updates = process_time(), ARGUMENTS.iql_updates if method == "iql" else ARGUMENTS.bc_updates
    parts = (
        encode(arrays["observations"]).astype(np.float32),
        *(arrays[key] for key in ("actions", "rewards", "terminals", "timeouts")),
    )
    learner = config.create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(d3rlpy.dataset.MDPDataset(*parts), updates, updates, **quiet)
    seconds = process_time() - start

    def act(observation: Any) -> np.ndarray:
        action = learner.predict(encode(flat(observation)[None]).astype(np.float32))[0]
        return np.array(np.unravel_index(action, sizes)) if is_discrete else action

    tests = [play(env, env.reset(seed=10**6 + number)[0], act) for number in range(TASKS[data][1])]
    has_goals = isinstance(episodes[0].observations[0], dict)
    return {
        "success": np.mean([test.rewards[-1] for test in tests]) if has_goals else None,
        "return": np.mean([sum(test.rewards) for test in tests]),
        "seconds": seconds,
        "updates": updates,
    }


def agents() -> None:
    def measure(data: str, method: str, seed: int) -> dict[str, Any]:
        return (ours if method in VARIANTS else rival)(data, method, seed)

    table = ledger(
        "offline_agents", measure, data=ARGUMENTS.data, method=ARGUMENTS.methods, seed=ARGUMENTS.seeds
    )
    cells = table.groupby(["data", "method"])
    show(cells[["success", "return", "seconds"]].mean().assign(seeds=cells.size()))
    known = table.dropna(subset="estimate_low")
    held = known.estimated_return.between(known.estimate_low, known.estimate_high)
    print(f"The interval of the return held in {held.sum()} of {len(held)} runs.")


def coverage(system: str, seed: int) -> dict[str, float]:
    """The share of fresh outcomes within the 90% intervals of a model from 5,000 random steps."""
    env = gymnasium.make(system)
    log = as_d4rl(offline_data.random_steps(env, 5000, seed))
    del log["rewards"]
    agent = grader.fit(log, seed=seed, progress=False)
    rng, hits, flagged = np.random.default_rng(seed), [], []
    fresh = [own for own in offline_data.random_steps(env, 20_000, 500 + seed) if len(own.actions) >= 10]
    for number in range(400):
        seen, actions, *_ = fresh[number % len(fresh)]
        first = rng.integers(len(actions) - 9)
        with warnings.catch_warnings(action="ignore"):
            future = agent.rollout(seen[first], actions[first : first + 10], seed=number)
        low, high = np.concatenate([future.interval(name) for name in future.states], 2)
        hits.append((low <= seen[first + 1 : first + 11]) & (seen[first + 1 : first + 11] <= high))
        flagged.append(bool(future.warnings))
    shares = np.mean(hits, (0, 2))
    return {"one_step": shares[0], "ten_steps": shares[9], "flagged": np.mean(flagged)}


def intervals() -> None:
    systems = ["grader/Synthetic-v0", "Pendulum-v1", "CartPole-v1", "Hopper-v5"]
    table = ledger("offline_intervals", coverage, system=systems, seed=ARGUMENTS.seeds)
    show(table.groupby("system").mean().drop(columns="seed"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=("agents", "intervals"))
    parser.add_argument("--data", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=[*VARIANTS, "bc", "iql"], default=["grader"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--iql-updates", type=int, default=30_000)
    parser.add_argument("--bc-updates", type=int, default=5000)
    parser.add_argument(
        "--hopper-run", type=Path, default=Path("runs/hopper"), help="trained if it is missing"
    )
    parser.parse_args(namespace=ARGUMENTS)
    torch.set_num_threads(1)
    {"agents": agents, "intervals": intervals}[ARGUMENTS.job]()
