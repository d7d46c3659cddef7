"""The explorer that plans towards what the model is unsure of."""

import torch
from torch import Generator, Tensor

from grader.acting.control import Controller, Planning
from grader.acting.simulators import Simulator
from grader.agent import Agent
from grader.config import PlannerSettings
from grader.exploration.uncertainty import Uncertainty
from grader.planners.problem import Step
from grader.planners.search import Search

SAMPLES = 32


class CuriousSimulator(Simulator):
    """Pays an ensemble's disagreement or, for one model, unvisited table cells and `Uncertainty`."""

    ceiling = 0.95

    def __init__(self, agent: Agent, visited: Tensor, generator: Generator) -> None:
        model = agent.model
        self.tabulates = model.members == 1
        super().__init__(model, agent.graph, agent.graph.effects, [], visited)
        self.coverage = self.uncertainty = None
        if self.tabulates and not self.dynamics.tabulated:
            self.uncertainty = Uncertainty(model, agent.effects, visited.T.to(model.dtype), generator)

    def step(self, state: Tensor, action: Tensor) -> Step:
        shape, state, action = state.shape[:2], state.flatten(0, 1).T, action.flatten(0, 1).T
        after, forecast = self.advance(state, action)
        reward = state.new_zeros(state.shape[1]) if forecast.novelty is None else forecast.novelty
        if self.uncertainty is not None:
            reward = reward + self.uncertainty(torch.cat([state, action]))
        return self.step_of(shape, after, reward, self.survival(forecast))


def curious_planner(agent: Agent, generator: Generator) -> Controller:
    """Its plans need only bring useful data, so they are short, cheap and followed to their end."""
    visited, config = torch.tensor(agent.replay.inputs, device=agent.device), agent.config
    controller = agent.controller(CuriousSimulator(agent, visited, generator), generator)
    if not isinstance(agent.planning.planner, Search):
        horizon, samples = config.explore.horizon, config.loop.samples or SAMPLES
        settings = PlannerSettings(name="cem", samples=samples, iterations=1, horizon=horizon, commit=horizon)
        controller.planning, controller.tolerance = Planning.choose(settings, agent.task), None
    return controller
