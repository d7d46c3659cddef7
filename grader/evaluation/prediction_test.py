"""The fixed steps on which an exploration is scored. Nothing learns from them or is rewarded on them."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from grader.agent import Agent
from grader.core.factors import squared
from grader.core.graph import Graph
from grader.core.ranks import Ranks
from grader.core.seeds import derive
from grader.core.task import Task, attribute, stages_of
from grader.data.replay import Replay
from grader.evaluation.truth import true_graph_of
from grader.rollout.collector import Collector
from grader.rollout.making import EnvMaker

SEED = derive("the same steps for every method and seed")
STEPS_PER_ENV, MOST_ENVS = 125, 8  # long episodes are cut short, so that the set has several


@dataclass
class PredictionTestSet:
    """Held-out steps from the test phase, which are the same for every method and seed.

    Attributes:
        task: The environment's spaces and factors.
        make: Makes the environment.
        rows: How many steps the set has.
        truth: The environment's true graph, if it has one.
        noise_floor: The error that a perfect model would have, if the environment states it.
    """

    task: Task
    make: EnvMaker
    rows: int
    truth: Graph | None = None
    noise_floor: float | None = None

    @cached_property
    def steps(self) -> Replay:
        """Random actions in the test phase, some of them held for a while."""
        task, rng = self.task, np.random.default_rng(SEED)
        low, high, categorical = task.actions.low, task.actions.high, task.actions.levels > 0

        # Drawn by NumPy, so that the set is the same on every device and in every version of torch.
        def random(episodes: Sequence[Any]) -> np.ndarray:
            actions = rng.uniform(low, high + categorical, (len(episodes), len(low)))
            return np.where(categorical, np.floor(actions), actions)

        envs = min(MOST_ENVS, -(-(task.time_limit or self.rows) // STEPS_PER_ENV))
        with closing(
            Collector(task, replace(self.make, phase="test"), envs, SEED, Ranks(), {}, None, False)
        ) as own:
            return own.collect(max(self.rows, own.rollout.envs.size), random, random, 1, SEED).steps

    def error(self, agent: Agent) -> float:
        """The mean squared prediction error of `agent` over the observed columns, in their own units."""
        columns = slice(self.task.states.width)
        forecast = agent.forecast(self.steps.inputs)
        gaps = forecast[:, columns] - self.steps.targets[:, columns]
        return float(squared(gaps, self.task.declared.effects.levels).mean())


def prediction_test_sets(agent: Agent, make: EnvMaker) -> dict[int, PredictionTestSet]:
    """The test sets for `agent`: one for each stage of the environment of `make`, by its first step."""
    task, rows = agent.task, agent.config.evaluation.rows
    with closing(make()) as env:
        floor, stages = attribute(env, "noise_floor"), stages_of(env)
    if not stages or callable(make.source):
        stages = {0: {}}
    makers = {step: replace(make, options={**make.options, **options}) for step, options in stages.items()}
    return {
        step: PredictionTestSet(task, own, rows, true_graph_of(own, task), floor)
        for step, own in makers.items()
    }
