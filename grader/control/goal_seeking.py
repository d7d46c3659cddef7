"""The objective of reaching a goal."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.control.goals import Goal
from grader.control.knowledge import Knowledge
from grader.control.objective import GoalScore
from grader.control.simulators import Curiosity, Simulator
from grader.planners.problem import Step


class GoalSimulator(Simulator):
    """Pays from 0 to 1 each step: half for having reached the goal, half for being near it.

    For each categorical goal column it carries the chance that the column is right, so a plan that leans on
    doubtful forecasts scores below a sure one. Causes weigh more than their effects, so they are put right
    first.
    """

    ceiling = 0.95  # a plan this sure is good enough

    def __init__(
        self, known: Knowledge, goal: Goal, curiosity: Curiosity | None = None, valued: bool = False
    ) -> None:
        model, side = known.model, known.task.factors.effects
        self.goal, self.score = goal, GoalScore(goal, known.device)
        exact = goal.test is None and (goal.radius or 0) < 1
        matched = {own: column for own, column in goal.copies().items() if exact and side.levels[column]}
        watched = list(matched.values())
        super().__init__(
            known, {side.names[side.owner[column]] for column in goal.columns}, watched, curiosity, valued
        )
        self.absorbs = goal.ends_episode and not goal.graded

        def tensor(values: Any, dtype: torch.dtype = model.dtype) -> Tensor:
            return torch.tensor(np.asarray(values), dtype=dtype, device=self.device)

        measured = [own for own in range(len(goal.bias)) if own not in matched]
        self.matched, self.watched, self.measured = (
            tensor(i, torch.long) for i in (list(matched), watched, measured)
        )
        self.weights, self.bias = tensor(goal.weights)[self.measured], tensor(goal.bias)[self.measured, None]
        self.share = len(matched) / len(goal.bias)
        priorities = known.cached(("priorities", *watched), lambda: _priorities(known, watched))
        self.priority = tensor(priorities * self.share)[:, None]
        self.layout = [self.width, len(watched), 1]  # of a planner's state
        self.bonus_weight = 0.02 * curiosity.weight if curiosity else 0.0
        # Slight doubts would add up over a long plan. Among continuous values, though, they mark a margin.
        self.sure = 0.9 if self.categorical else 0.999

    def begin(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], Step]]:
        right = states[:, self.watched] == goals[:, self.matched]
        start = torch.cat([states, right, states.new_zeros(len(states), 1)], 1)
        spread: dict[int, tuple[Tensor, Tensor]] = {}

        def step(state: Tensor, action: Tensor) -> Step:
            count = state.shape[1]
            if count not in spread:
                wanted = goals.T.repeat_interleave(count, 1)
                spread[count] = wanted[self.matched].long(), wanted[self.measured]
            return self._step(state, action, *spread[count])

        return start, step

    def terminal_value(self, states: Tensor, values: Tensor) -> Tensor:
        values = values.lerp(torch.ones_like(values), states[..., -1].float()) if self.absorbs else values
        return values / (1 - self.objective.discount)

    def identify(self, state: Tensor) -> Tensor:
        columns = state.permute(2, 0, 1)
        return torch.cat(
            [columns.index_select(0, self.columns), (3 * columns[self.width :]).round_()]
        ).permute(1, 2, 0)

    def reached(self, state: Tensor) -> Tensor:
        """Whether planner states have most likely met their goals."""
        return state[..., -1] > 0.5

    def _step(self, state: Tensor, action: Tensor, aims: Tensor, point: Tensor) -> Step:
        shape, state, action = state.shape[:2], state.flatten(0, 1).T, action.flatten(0, 1).T
        state, right, was_reached = state.split_with_sizes(self.layout)
        after, forecast = self.advance(state, action, aims)
        right, was_reached = torch.addcmul(forecast.hit, forecast.stay, right), was_reached[0]
        right = right.masked_fill_(right > self.sure, 1)
        reached, near = right.prod(0), (self.priority * right).sum(0)
        if self.share < 1:
            with torch.autocast(self.device.type, enabled=False):
                achieved = torch.addmm(self.bias, self.weights, after)
            distance = (achieved - point).square().sum(0).sqrt()
            if not self.valued:  # a value knows the way round walls, and a straight line does not
                near = near + (1 - self.share) / (1 + distance / self.goal.scale)
            reached = reached * self._passes(achieved, point, distance)
        survival = self.survival(state, action, after)
        if self.absorbs:
            reached = reached.maximum(was_reached)
            survival = (
                None if survival is None else survival.lerp(torch.ones_like(survival), was_reached.float())
            )
        reward = reached.lerp(near.maximum(reached), 0.5)
        if self.bonus_weight:
            reward = reward + self.bonus_weight * self.bonus(state, action, after, forecast) * (1 - reached)
        return self.step_of(shape, torch.cat([after, right, reached.unsqueeze(0)]), reward, survival)

    def _passes(self, achieved: Tensor, point: Tensor, distance: Tensor) -> Tensor:
        if self.goal.test is None and not self.goal.graded:
            # Well inside the radius counts in full and its rim by half, which leaves room for model error.
            radius = (self.goal.radius or 0) + 1e-6
            return (distance <= radius) * (1.25 - 0.75 * distance / radius).clamp(max=1)
        return self.score(achieved.T, point.T)


def _priorities(known: Knowledge, columns: list[int]) -> np.ndarray:
    """Shares of 1 by the number of paths from each column, so that it outweighs all that it can disturb.

    A column disturbs its children. Within a step, it disturbs those that mostly change when it does, and that
    change without it too.
    """
    side, edges, replay = known.task.factors.effects, known.model_graph.edges, known.replay
    names = [side.names[side.owner[column]] for column in columns]
    links = np.array([[(a, b) in edges and (b, a) not in edges for b in names] for a in names], dtype=bool)
    changed = replay.take(~replay.planned).changes()[:, columns].astype(float)
    together, times = changed.T @ changed, changed.sum(0)
    within = (together > times[:, None] / 2) & (times > 1.05 * times[:, None])
    links = links.reshape(within.shape)
    links, paths = links | (within & ~links.T), np.ones(len(names))
    for _ in names if known.config.planner.causes_first else ():
        paths = np.minimum(1 + links @ paths, 1e30)
    return paths / paths.sum()
