"""Exact value iteration in the model, for reward tasks with few enough states to list."""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from grader.control.knowledge import Knowledge
from grader.control.simulators import Curiosity, RewardSimulator
from grader.core.task import Task
from grader.models.predictor import MaskedPredictor
from grader.planners.problem import Step

MAX_TRANSITIONS = 2**22  # states x actions x states
UNLIKELY = 0.01  # a softmax never quite says "impossible", and over a long horizon that would add up
MOST_SWEEPS, SWEEPS_AFTER_A_STEP = 500, 20


def is_small(task: Task) -> bool:
    """Whether all transitions of `task` can be listed."""
    return (
        0
        < prod(task.declared.effects.levels.tolist()) * prod(task.declared.causes.levels.tolist())
        <= MAX_TRANSITIONS
    )


class TabularSimulator(RewardSimulator):
    """One step pays an action's whole value. Unlike a search of likeliest steps, it weighs all outcomes."""

    @torch.no_grad()
    def __init__(self, known: Knowledge, curiosity: Curiosity | None) -> None:
        super().__init__(known, curiosity)
        task, levels = known.task, known.task.declared.causes.levels.tolist()
        # Looking further than an episode lasts would make a penalised ending seem a way to save costs.
        discount = min(known.config.planner.discount, 1 - 1 / max(2, task.time_limit or torch.inf))
        self.strides = known.model.mask.new_tensor([prod(levels[i + 1 :]) for i in range(len(levels))])
        axes = (torch.arange(count, device=self.device) for count in levels)
        inputs = torch.cartesian_prod(*axes).to(self.dtype)
        states, actions = inputs.tensor_split([self.width], 1)
        each_state = states[:: len(inputs) // prod(levels[: self.width])]

        predictor = MaskedPredictor(known.model, range(len(task.declared.state)))
        categories = predictor.bind()(inputs.T).categories
        assert categories is not None
        chances = categories.chances()
        chances = chances * (chances >= UNLIKELY * chances.amax(1, keepdim=True))
        moves = torch.ones(len(each_state), len(inputs), device=self.device)
        for column, own in zip(predictor.columns.tolist(), chances, strict=True):
            moves *= own[each_state[:, column].long()]
        moves /= moves.sum(0)

        rewards = torch.zeros(len(inputs), device=self.device)
        for pairs in moves.nonzero().split(2**14):
            after, step = pairs.T
            paid, survival = self.outcome(states[step].T, actions[step].T, each_state[after].T)
            rewards.index_add_(0, step, moves[after, step] * paid)
            moves[after, step] *= discount * (1 if survival is None else survival)
        self.barred = torch.zeros_like(rewards)
        if known.masks is not None:
            self.barred[(known.masks.correct(states, actions) != actions).any(1)] = -torch.inf
        # Most steps have few outcomes, so each keeps only as many as any needs.
        self.chances, self.outcomes = moves.topk(max(1, int((moves > 0).sum(0).max())), 0)
        self.steps = (states.T, actions.T)
        self.count, self.rewards, self.values = len(each_state), rewards, rewards
        self._iterate(min(MOST_SWEEPS, round(5 / (1 - discount))))

    def visit(self, states: Tensor, actions: Tensor) -> None:
        super().visit(states, actions)
        self._iterate(SWEEPS_AFTER_A_STEP)

    def _iterate(self, sweeps: int) -> None:
        rewards = self.rewards
        if self.bonus_weight:
            rewards = rewards + self.bonus_weight * self.bonus(*self.steps, *self.advance(*self.steps))
        for _ in range(sweeps):
            best = (self.values + self.barred).view(self.count, -1).amax(1)
            self.values = rewards + (self.chances * best[self.outcomes]).sum(0)

    def begin(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], Step]]:
        def step(state: Tensor, action: Tensor) -> Step:
            values = self.values[(torch.cat([state, action], -1) * self.strides).sum(-1).long()]
            return Step(state, values, torch.zeros_like(values))

        return states, step
