"""How training chooses its purposeful actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Generator

from grader.acting.control import Chooser, Controller, Planning
from grader.agent import Agent
from grader.replay import Replay
from grader.seeds import derive

ENOUGH_SUCCESSES = 10
EARLY_OPTIMISM = 20
ROAMING_TURN = 3  # one episode in this many pursues an invented goal


def explorer(agent: Agent, replay: Replay, progress: float, generator: Generator) -> Controller:
    """The planner, with a bonus for novelty, and on a smaller budget: it need only bring useful data."""
    settings, loop = agent.config.planner, agent.config.loop
    # Among continuous states, novelty would drown the faint signs of a goal that has been found already.
    curious = loop.optimism and (agent.task.categorical or len(_successes(agent, replay)) < ENOUGH_SUCCESSES)
    visited = torch.tensor(replay.inputs, device=agent.device) if curious else None
    optimism = loop.optimism
    if agent.task.goals is None:  # at first, novelty must outweigh small costs such as that of moving at all
        optimism *= 1 + EARLY_OPTIMISM * max(0, 1 - 3 * progress)
    controller = agent.controller(agent.simulator(visited=visited, optimism=optimism), generator)
    if loop.samples:
        controller.planning = Planning.choose(
            settings.model_copy(update={"samples": loop.samples}), agent.task
        )
    if controller.planning.refines:
        controller.tolerance = None
    return controller


def roaming(agent: Agent, plan: Chooser) -> Chooser:
    """Gives some episodes a random categorical goal, so the model learns what no training goal asks for."""
    levels = agent.task.goal_levels
    if not (len(levels) and agent.task.categorical and levels.all() and agent.config.loop.optimism):
        return plan

    def choose(episodes: Sequence[Any]) -> np.ndarray:
        true_goals = [episode.goal for episode in episodes]
        for episode in episodes:
            if (seed := derive(agent.config.seed, "roam", episode.number)) % ROAMING_TURN == 0:
                episode.goal = np.random.default_rng(seed).integers(levels).astype(float)
        actions = plan(episodes)
        for episode, goal in zip(episodes, true_goals, strict=True):
            episode.goal = goal
        return actions

    return choose


def is_groping(agent: Agent, replay: Replay) -> bool:
    """Whether a goal has been reached by luck, but the graph does not yet lead from any action to it."""
    if agent.goal is None or agent.task.categorical or not len(_successes(agent, replay)):
        return False
    side, columns = agent.task.factors.effects, agent.goal.columns
    changed = columns[(replay.inputs[:, columns] != replay.targets[:, columns]).any(0)]
    actions = {factor.name for factor in agent.task.factors.action}
    return any(
        actions.isdisjoint(agent.graph.ancestors([side.names[owner]])) for owner in side.owner[changed]
    )


def imitator(agent: Agent, replay: Replay, random: Chooser) -> Chooser:
    """Repeats the actions of lucky episodes, to give discovery more of the rare event than chance does."""
    lucky, width = _successes(agent, replay), agent.task.factors.state_width

    def choose(episodes: Sequence[Any]) -> np.ndarray:
        actions = random(episodes)
        for action, episode in zip(actions, episodes, strict=True):
            model = lucky[derive(agent.config.seed, "imitate", episode.number) % len(lucky)]
            for row in np.flatnonzero((replay.episodes == model) & (replay.elapsed == episode.elapsed)):
                action[:] = replay.inputs[row, width:]
        return actions

    return choose


def _successes(agent: Agent, replay: Replay) -> np.ndarray:
    """The episodes that reached a goal."""
    test, (low, high) = agent.goal_test, agent.goal.scores if agent.goal else (0, 0)
    best = np.inf if test is None else test.best if test.informative else high if high > low else np.inf
    return np.unique(replay.episodes[replay.targets[:, -2] >= best])
