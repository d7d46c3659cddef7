"""`grader.fit`: a graph and a world model from a log alone."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback

from grader.agent import Agent
from grader.config import resolve
from grader.errors import InputError
from grader.factors import squared
from grader.graph import Edge
from grader.logs import READ_OPTIONS, Log, read_log
from grader.replay import Replay
from grader.seeds import derive
from grader.task import Task
from grader.training.assemble import posterior_for
from grader.training.learner import Learner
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
    """Learn from the data that `grader.discover` takes, with its reading options and `train`'s settings.

    A fifth of the episodes is held out, and `agent.summary["held_out"]` has each factor's error on them.
    """
    reading = {name: options.pop(name) for name in READ_OPTIONS if name in options}
    log = states if isinstance(states, Log) else read_log(states, actions, next_states, **reading)
    data = log.transitions
    if len(data) < FEWEST_ROWS:
        raise InputError(f"a model needs at least {FEWEST_ROWS} steps, and this log has {len(data)}")
    asked = resolve(None, options)
    if asked.mode == "explore" or asked.method in ("oracle", "offline", "model-free", "random"):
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
    faulty = steps.outliers(agent.task.factors)
    steps = steps.take(~faulty)
    held_out = _hold_out(steps.episodes, config.seed)
    learner = _LogLearner(agent, posterior_for(agent, None, None), None, steps.take(~held_out), None)
    learner.held_out, learner.outlying_rows = steps.take(held_out), log.rows[faulty].tolist()
    return run(learner, out, callbacks, progress)


class _LogLearner(Learner):
    held_out: Replay
    outlying_rows: list[int]

    def findings(self) -> dict[str, Any]:
        steps, errors = self.held_out, {}
        forecast = self.test_model(steps)
        assert forecast is not None
        for factor in self.task.declared.state:
            columns = list(factor.columns)
            gaps = [guess[:, columns] - steps.targets[:, columns] for guess in (forecast, steps.inputs)]
            if factor.type == "categorical":
                metric, scores = "error rate", [gap.any(1).mean() for gap in gaps]
            else:
                metric, scores = "rmse", [squared(gap, factor.levels).mean() ** 0.5 for gap in gaps]
            errors[factor.name] = {"metric": metric, "error": float(scores[0]), "baseline": float(scores[1])}
        return {
            "rows": self.logged_rows + len(steps),
            "held_out": errors,
            "prediction_error": float(self.agent.prediction_errors(steps, forecast).mean()),
        } | ({"outliers": [{"row": row} for row in self.outlying_rows]} if self.outlying_rows else {})


def _hold_out(episodes: np.ndarray, seed: int) -> np.ndarray:
    """Whole episodes, since neighbouring steps are near copies. Of a single episode, its end."""
    names = np.unique(episodes)
    if len(names) == 1:
        return np.arange(len(episodes)) >= (1 - HELD_OUT_SHARE) * len(episodes)
    count = max(1, round(HELD_OUT_SHARE * len(names)))
    return np.isin(episodes, np.random.default_rng(derive(seed, "held out")).permutation(names)[:count])
