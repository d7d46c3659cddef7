"""The fixed steps on which an exploration is scored. Nothing learns from them or is rewarded on them."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from grader.agent import Agent
from grader.factors import squared
from grader.graph import Graph
from grader.making import EnvMaker
from grader.replay import Replay
from grader.seeds import derive
from grader.task import Task, attribute, stages_of
from grader.training.collector import Collector
from grader.training.ranks import Ranks
from grader.training.truth import true_graph

SEED = derive("the same steps for every method and seed")
STEPS_PER_ENV, MOST_ENVS = 125, 8  # long episodes are cut short, so that the set has several


@dataclass
class Yardstick:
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

        def random(episodes: Sequence[Any]) -> np.ndarray:
            actions = rng.uniform(low, high + categorical, (len(episodes), len(low)))
            return np.where(categorical, np.floor(actions), actions)

        envs = min(MOST_ENVS, -(-(task.time_limit or self.rows) // STEPS_PER_ENV))
        with closing(
            Collector(task, partial(self.make, "test"), envs, SEED, Ranks(), {}, None, False)
        ) as own:
            return own.collect(max(self.rows, own.rollout.envs.size), random, random, 1, SEED).steps

    def error(self, agent: Agent) -> float:
        """The mean squared error over observed columns, in their own units."""
        columns = slice(self.task.states.width)
        forecast = agent.forecast(torch.tensor(self.steps.inputs, device=agent.device)).cpu().numpy()
        gaps = forecast[:, columns] - self.steps.targets[:, columns]
        return float(squared(gaps, self.task.declared.effects.levels).mean())


def yardsticks_for(agent: Agent, make: EnvMaker, truth: Graph | None) -> dict[int, Yardstick]:
    """By the step of an environment from which each holds."""
    task, rows = agent.task, agent.config.evaluation.rows
    with closing(make()) as env:
        floor, stages = attribute(env, "noise_floor"), stages_of(env)
    if not stages or callable(make.source):
        return {0: Yardstick(task, make, rows, truth, floor)}
    yardsticks = {}
    for step, options in stages.items():
        staged = replace(make, options={**make.options, **options})
        with closing(staged()) as env:
            yardsticks[step] = Yardstick(task, staged, rows, true_graph(env, task), floor)
    return yardsticks
