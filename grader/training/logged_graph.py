"""The graph that `grader.fit` obeys: the one that `grader.discover` finds in the same log, with its lags."""

from collections.abc import Collection

import numpy as np
import torch

from grader.agent import Agent
from grader.config import Config
from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.core.past import depths_for
from grader.core.ranks import Ranks
from grader.core.threads import torch_threads
from grader.data.history import with_past
from grader.data.replay import Replay
from grader.discovery.settings import DiscoverySettings
from grader.logs import Log
from grader.logs.discovery import graph_of
from grader.logs.for_learning import LoggedSteps
from grader.training.assemble import given_depths
from grader.training.lags import needed_depths
from grader.training.posterior import Posterior, with_columns


def with_lags(log: Log, logged: LoggedSteps, config: Config) -> tuple[LoggedSteps, Graph | None]:
    """Find the graph of a log, and give its steps the past that the graph needs.

    Args:
        log: The log.
        logged: Its steps.
        config: The run's settings.

    Returns:
        The steps, and the graph. There is none if the method brings its own, or learns it in another way, or
        if the log has goals, which are no part of the state.
    """
    task, rules, found = logged.task, config.graph, None
    names = set(task.declared.causes.names)
    require, forbid = (
        [edge for edge in edges if set(edge) <= names] for edges in (rules.require, rules.forbid)
    )
    with torch_threads(config.threads):
        if rules.file is not None:
            depths = given_depths(config, task)
        elif config.recipe.graph == "discovered" and rules.update == "search" and task.goals is None:
            found = graph_of(
                log, config.discovery, seed=config.seed, require=require, forbid=forbid, device="cpu"
            )
            depths = depths_for(found, task.declared)
        else:
            data = logged.steps.transitions(task.factors).select(names)
            depths = needed_depths(data, config)
    task = task.remembering(depths)
    steps, count = with_past(logged.every_step, task), len(logged.steps)
    return LoggedSteps(task, steps.take(slice(count)), steps.take(slice(count, None))), found


class LogPosterior(Posterior):
    """q(G) for a log: the parents of the states are those that `grader.discover` finds in all of it.

    Args:
        agent: The untrained agent.
        found: The log's graph, over the plain factors.
    """

    def __init__(self, agent: Agent, found: Graph) -> None:
        task = agent.task
        super().__init__(task.factors, agent.config, None)
        self.found = found if task.past is None else task.past.unfold(found, task.factors)
        if task.past is not None:
            self.forbidden = task.past.at_every_lag(self.forbidden, task.factors)

    def by_evidence(
        self,
        replay: Replay,
        previous: Graph,
        device: torch.device,
        ranks: Ranks,
        settings: DiscoverySettings | None = None,
        skipped: Collection[str] = (),
    ) -> Graph:
        if settings is not None:  # the question of whether the system is densely coupled
            lenient = super().by_evidence(replay, previous, device, ranks, settings, skipped)
            if self.density(lenient) > 1:
                return lenient
        graph = super().by_evidence(replay, previous, device, ranks, skipped=[*skipped, *self.found.effects])
        found = self.found.over(self.factors.select({*previous.causes, *previous.effects}))
        return with_columns(found, graph, ~np.isin(graph.effects, self.found.effects))

    def free(self, nodes: Factors) -> np.ndarray:
        return super().free(nodes) & ~np.isin(self.factors.effects.names, self.found.effects)
