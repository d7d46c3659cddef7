"""`grader.evaluate`: a saved or a live agent on fresh episodes."""

from collections.abc import Callable
from contextlib import closing
from copy import copy
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from grader.acting.rewards import RewardFunction
from grader.acting.streams import global_streams
from grader.agent import Agent
from grader.errors import InputError, unknown
from grader.making import EnvMaker, import_function
from grader.runs.checkpoint import load
from grader.seeds import derive
from grader.threads import torch_threads
from grader.training.scoring import score
from grader.training.yardstick import yardsticks_for


def evaluate(
    run: str | Path | Agent,
    episodes: int = 100,
    *,
    phase: str = "test",
    split: str | None = None,
    plan: bool = True,
    seed: int | None = None,
    env: str | Callable[..., Any] | None = None,
    reward: RewardFunction | str | None = None,
) -> dict[str, Any]:
    """Mean success and return in the run's own environment, or in `env`: an id, or a function to make it.

    The agent plans for `reward`, if one is given. One that explored also reports its prediction error, and
    only that if it has nothing to seek.
    """
    if episodes < 1:
        raise InputError(f"episodes must be at least 1, got {episodes}")
    if phase not in ("train", "test"):
        raise unknown("phase", phase, ("train", "test"))
    agent = run if isinstance(run, Agent) else load(run)
    config = agent.config
    if (source := env or config.task) is None:
        raise InputError("this run names no environment; give one with --env, or env= in Python")
    if not isinstance(run, Agent):
        for name in (None if env else config.task, None if reward else config.reward):
            _refuse_code_in(Path(run), name or "")
    if reward is not None and not (agent.fitted and plan):
        raise InputError("only planning through a world model can seek a new reward")
    if reward := reward or (None if agent.reward else config.reward):
        agent = copy(agent)  # the caller's agent keeps its own aim
        agent.seek(reward if callable(reward) else import_function(reward))
    make = EnvMaker(source, config.env, split or config.split)
    seed = config.seed if seed is None else seed
    with torch_threads(config.threads), global_streams(derive(seed, "global")):
        with closing(make(phase)) as sample:
            agent.attach(sample)
        longest = int(agent.replay.elapsed[agent.replay.targets[:, -1] == 1].max(initial=0))
        result = {} if agent.aimless else score(agent, make, phase, episodes, seed, plan, longest=longest)
        if config.mode == "explore":
            stages = yardsticks_for(agent, make, None)
            result["prediction_error"] = stages.get(agent.summary.get("stage", 0), stages[0]).error(agent)
    return {
        "env": source if isinstance(source, str) else None,
        "split": make.split,
        "phase": phase,
    } | result


def _refuse_code_in(run: Path, name: str) -> None:
    """A run may name an installed module, but never bring its own."""
    folder, search = (run if run.is_dir() else run.parent).resolve(), None
    for part in name.rpartition(":")[0].split("."):
        if not part or (spec := PathFinder.find_spec(part, search)) is None:
            return
        search = list(spec.submodule_search_locations or [])
        if any(
            Path(place).resolve().is_relative_to(folder) for place in [*search, *filter(None, [spec.origin])]
        ):
            raise InputError(f"{name} would run code from inside {run}; move that module out of the run")
