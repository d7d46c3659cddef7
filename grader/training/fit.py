"""`grader.fit`: a graph and a world model from a log alone."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback

from grader.agent import Agent
from grader.config import resolve
from grader.core.errors import InputError
from grader.core.graph import Edge
from grader.core.seeds import derive
from grader.core.task import Task
from grader.data.replay import Replay
from grader.evaluation.monitor import HeldOutMonitor
from grader.logs import READ_OPTIONS, Log, read_log
from grader.training.assemble import build_learner, posterior_for
from grader.training.module import TrainingModule
from grader.training.train import run

HELD_OUT_SHARE = 0.2
FEWEST_ROWS = 20
NEED_ENVIRONMENT = {"steps", "start", "inside", "task", "split", "env", "reward", "policy"}


def fit(
    states: Any,
    actions: Any = None,
    next_states: Any = None,
    *,
    out: str | Path | None = None,
    require: Iterable[Edge] = (),
    forbid: Iterable[Edge] = (),
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **options: Any,
) -> Agent:
    """Learn a graph and a world model from a log alone.

    Args:
        states: The states, or a whole table, file or dataset, as for `grader.discover`.
        actions: The actions, if `states` holds the states alone.
        next_states: The next states, if they are not simply the following rows.
        out: A folder to save the run in.
        require: Edges that are known to be present, as (cause, effect) names.
        forbid: Edges that are known to be absent.
        callbacks: Lightning callbacks.
        progress: Whether to print the factors and a progress bar.
        **options: The reading options of `grader.discover`, and the settings of `grader.train`.

    Returns:
        An agent that predicts, and plans for a stated goal or a reward function. A fifth of the episodes is
        held out, and `agent.summary["held_out"]` has each factor's error on them.
    """
    reading = {name: options.pop(name) for name in READ_OPTIONS if name in options}
    log = states if isinstance(states, Log) else read_log(states, actions, next_states, **reading)
    data = log.transitions
    if len(data) < FEWEST_ROWS:
        raise InputError(f"a model needs at least {FEWEST_ROWS} steps, and this log has {len(data)}")
    asked = resolve(None, options)
    if asked.mode == "explore" or not asked.recipe.works_on_logs:
        raise InputError(f"the method {asked.method} needs an environment; use grader {asked.mode}")
    if needless := NEED_ENVIRONMENT & asked.model_fields_set:
        instead = "; loop.updates sets its length" if "steps" in needless else "; it learns the states alone"
        raise InputError(f"{min(needless)} needs an environment, so fit does not take it{instead}")
    rules = {
        "graph.require": [*asked.graph.require, *require],
        "graph.forbid": [*asked.graph.forbid, *forbid],
    }
    fingerprint = blake2b(
        data.inputs.tobytes() + data.targets.tobytes() + repr(data.factors).encode(), digest_size=8
    )
    implied = {"steps": 0, "policy.enabled": False, "planner.value": False, "log": fingerprint.hexdigest()}
    config = resolve(None, options | rules | implied)

    agent = Agent(Task(log.states, log.actions, None, data.factors), config)
    targets = np.pad(data.targets, [(0, 0), (0, 2)], constant_values=np.nan)  # no reward, no termination
    nothing = np.zeros(len(data), np.int64)
    none = data.inputs[:, :0]
    steps = Replay(data.inputs, targets, none, data.episodes, nothing, nothing > 0, none > 0)
    faulty = steps.outliers(agent.task.factors) & config.loop.drop_outliers
    steps = steps.take(~faulty)
    held_out = _hold_out(steps.episodes, config.seed)
    learner = build_learner(agent, posterior_for(agent), steps.take(~held_out), None)
    monitor = HeldOutMonitor(agent, steps.take(held_out), log.rows[faulty].tolist())
    return run(TrainingModule(learner, monitor), out, callbacks, progress)


def _hold_out(episodes: np.ndarray, seed: int) -> np.ndarray:
    """Whole episodes, since neighbouring steps are near copies. Of a single episode, its end."""
    names = np.unique(episodes)
    if len(names) == 1:
        return np.arange(len(episodes)) >= (1 - HELD_OUT_SHARE) * len(episodes)
    count = max(1, round(HELD_OUT_SHARE * len(names)))
    return np.isin(episodes, np.random.default_rng(derive(seed, "held out")).permutation(names)[:count])
