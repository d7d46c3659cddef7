"""Exact value iteration in the model, for reward tasks with few enough states to list."""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from grader.control.rewards import RewardFunction, ask_reward
from grader.control.simulators import Curiosity, RewardSimulator
from grader.core.graph import Graph
from grader.core.task import Task
from grader.models.masks import MaskModel
from grader.models.predictor import MaskedPredictor
from grader.models.world import WorldModel
from grader.planners.problem import Step

MAX_TRANSITIONS = 2**22  # states x actions x states
UNLIKELY = 0.01  # a softmax never quite says "impossible", and over a long horizon that would add up
MOST_SWEEPS = 500


def is_small(task: Task) -> bool:
    return (
        0
        < prod(task.declared.effects.levels.tolist()) * prod(task.declared.causes.levels.tolist())
        <= MAX_TRANSITIONS
    )


class TabularSimulator(RewardSimulator):
    """One step pays an action's whole value. Unlike a search of likeliest steps, it weighs all outcomes."""

    @torch.no_grad()
    def __init__(
        self,
        task: Task,
        model: WorldModel,
        graph: Graph,
        given: RewardFunction | None,
        discount: float,
        curiosity: Curiosity | None,
        living: float,
        masks: MaskModel | None,
    ) -> None:
        super().__init__(task, model, graph, given, None, curiosity, living)
        levels = task.declared.causes.levels.tolist()
        self.strides = model.mask.new_tensor([prod(levels[i + 1 :]) for i in range(len(levels))])
        inputs = torch.cartesian_prod(*(torch.arange(count, device=self.device) for count in levels)).float()
        states = prod(levels[: self.width])
        after, reward, survival = super().step(inputs[None, :, : self.width], inputs[None, :, self.width :])

        predictor = MaskedPredictor(model, range(len(task.declared.state)))
        categories = predictor.bind()(inputs.T).categories
        assert categories is not None
        chances = categories.chances()
        chances = chances * (chances >= UNLIKELY * chances.amax(1, keepdim=True))
        each_state = inputs[:: len(inputs) // states].long()
        moves = torch.ones(states, len(inputs), device=self.device)
        for column, column_chances in zip(predictor.columns.tolist(), chances, strict=True):
            moves *= column_chances[each_state[:, column]]
        if given is not None:  # what the likeliest outcome pays gives way to the mean over all of them
            state, action = inputs.T.tensor_split([self.width])
            outcomes = each_state.T[: self.width].float().repeat_interleave(len(inputs), 1)
            paid = ask_reward(task, given, state.repeat(1, states), action.repeat(1, states), outcomes)
            likeliest = ask_reward(task, given, state, action, after[0].T)
            reward = reward - likeliest + (paid.view_as(moves) * moves).sum(0) / moves.sum(0)
        moves *= discount * (1 if survival is None else survival) / moves.sum(0)

        barred = torch.zeros_like(reward[0])
        if masks is not None:
            state, action = inputs.tensor_split([self.width], 1)
            barred[(masks.correct(state, action) != action).any(1)] = -torch.inf
        self.values = reward[0]
        for _ in range(min(MOST_SWEEPS, round(3 / (1 - discount)))):
            self.values = reward[0] + (self.values + barred).view(states, -1).amax(1) @ moves

    def begin(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], Step]]:
        def step(state: Tensor, action: Tensor) -> Step:
            values = self.values[(torch.cat([state, action], -1) * self.strides).sum(-1).long()]
            return Step(state, values, torch.zeros_like(values))

        return states, step
