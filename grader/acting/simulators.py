"""The model and an objective together, as the `step` that a planner searches over."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.acting.goals import Goal, GoalTest
from grader.codec import Codec
from grader.errors import InputError
from grader.graph import Graph
from grader.models.coverage import Coverage
from grader.models.critic import Critic
from grader.models.dynamics import Dynamics, Forecast, larger
from grader.models.reliability import Reliability
from grader.models.world import WorldModel
from grader.planners.problem import Step
from grader.task import Task

UNKNOWN_HAZARD = 0.1  # the chance of ending, for each step outside the known range
RewardFunction = Callable[[Any, Any, Any], Any]


def ask_reward(task: Task, reward: RewardFunction, state: Tensor, action: Tensor, after: Tensor) -> Tensor:
    """A user's function on [columns, rows], which it gets as batches in the form of the task's spaces."""

    def native(codec: Codec, columns: Tensor) -> Any:
        rows = columns[: codec.width].T + columns.new_tensor(codec.offsets)
        return codec.build(lambda leaf, own: rows[:, own].reshape(len(rows), *leaf.shape))

    given = reward(native(task.states, state), native(task.actions, action), native(task.states, after))
    rewards = torch.as_tensor(given, dtype=torch.float32, device=state.device)
    if rewards.numel() != state.shape[1]:
        raise InputError(
            f"the reward function got {state.shape[1]} rows but returned {rewards.numel()} values"
        )
    return rewards.flatten()


def ask_one_reward(task: Task, reward: RewardFunction, *step: np.ndarray) -> float:
    """For one state row, action row and next state row."""
    return float(ask_reward(task, reward, *(torch.tensor(row[:, None]).float() for row in step)))


def endings_have_causes(task: Task, graph: Graph) -> bool:
    return len(graph.ancestors([task.factors.outcome[1].name])) > 1


class Simulator:
    """Simulates only the factors that can affect the objective, which the graph names.

    A planner's state is the task's state row, then whatever the objective carries along.
    """

    ceiling = inf
    roams = False  # whether it explores all factors even once some action is known to matter
    tabulates = True
    tail: Callable[[Tensor], Tensor] | None = None

    def __init__(
        self,
        model: WorldModel,
        graph: Graph,
        targets: Iterable[str],
        watched: list[int],
        visited: Tensor | None,
    ) -> None:
        factors = model.factors
        self.width, self.device = factors.state_width, model.mask.device
        ending = factors.outcome[1].name
        self.can_end = ending in graph.effects
        self.relevant = graph.ancestors([*targets, *[ending] * self.can_end])
        if visited is not None and (self.roams or self.relevant.isdisjoint(f.name for f in factors.action)):
            self.relevant = set(graph.effects)  # what helps may not be known yet, so any novelty counts
        effects = [i for i, name in enumerate(factors.effects.names) if name in self.relevant]
        watched = watched + [self.width + 1] * self.can_end
        self.dynamics = Dynamics(model, effects, watched, visited, self.tabulates)
        self.ending = torch.ones(int(self.can_end), 1, dtype=torch.long, device=self.device)
        self.columns = self.dynamics.columns[self.dynamics.columns < self.width]
        # Where each column of the next state lies, in the forecast followed by the present state.
        self.forecasts = self.dynamics.columns.tolist()
        sources = [[*self.forecasts, *range(self.width)].index(column) for column in range(self.width)]
        self.sources = self.columns.new_tensor(sources)
        self.in_order = self.forecasts[: self.width] == list(range(self.width))
        self.categorical = bool(factors.effects.levels[self.columns.tolist()].all())
        self.ranged = self.columns.new_tensor(
            [c for c in self.columns.tolist() if not factors.effects.levels[c]]
        )
        self.coverage = None if visited is None or self.categorical else Coverage(visited.T[self.ranged])

    def begin(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], Step]]:
        """The planner's start for [problems, columns] of states and goals, and its `step`."""
        raise NotImplementedError

    def identify(self, state: Tensor) -> Tensor:
        return state

    def likeliest(self, states: Tensor, actions: Tensor) -> np.ndarray:
        """The next state for each of [rows, columns]."""
        aims = states.new_zeros(len(self.dynamics.restore), len(states), dtype=torch.long)
        return self.advance(states.T, actions.T, aims)[0].T.cpu().numpy()

    def advance(self, state: Tensor, action: Tensor, aims: Tensor | None = None) -> tuple[Tensor, Forecast]:
        """One step on [columns, rows]: the next state and the forecast. `aims` end with `ending`."""
        inputs = torch.cat([state, action])
        forecast = self.dynamics(inputs, self.ending.expand(-1, inputs.shape[1]) if aims is None else aims)
        if self.in_order:
            after = forecast.values[: self.width]
        else:
            after = torch.cat([forecast.values, state]).index_select(0, self.sources)
        if self.coverage is not None:
            novelty = self.coverage(after.index_select(0, self.ranged))
            forecast = forecast._replace(novelty=larger(novelty, forecast.novelty))
        return after, forecast

    def survival(self, forecast: Forecast) -> Tensor | None:
        return 1 - forecast.hit[-1] if self.can_end else None

    def step_of(self, shape: torch.Size, state: Tensor, reward: Tensor, survival: Tensor | None) -> Step:
        return Step(
            state.T.unflatten(0, shape),
            reward.view(shape),
            None if survival is None else survival.view(shape),
        )


class RewardSimulator(Simulator):
    """Seeks the learned reward, or the user's function of (observation, action, next observation)."""

    roams = True

    def __init__(
        self,
        task: Task,
        model: WorldModel,
        graph: Graph,
        reward: RewardFunction | None,
        critic: Critic | None = None,
        visited: Tensor | None = None,
        optimism: float = 0.0,
    ) -> None:
        # Where an ending is a loss, one may lie just past the range that episodes are known to survive, in
        # any factor. Endings are too few to learn that in time, so plans keep inside it unless exploring.
        ends = endings_have_causes(task, graph)
        wary = ends and visited is None and critic is not None and bool(critic.bounds[0] >= 0)
        names = [factor.name for factor in task.declared.state if reward or wary]
        names += [] if reward else [task.factors.outcome[0].name]
        super().__init__(model, graph, names, [], visited)
        self.task, self.reward = task, reward
        # The bonus is in units of a usual reward.
        unit = float(model.scale[0, self.width] + model.shift[0, self.width].abs()) or 1.0
        self.bonus = optimism * unit
        self.extent = critic.extent.unbind() if critic is not None and wary else None
        if critic is not None:
            logits = critic.bind()
            self.tail = lambda state: critic.value(logits(state.flatten(0, 1).T)).view(state.shape[:2])

    def begin(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], Step]]:
        return states, self.step

    def step(self, state: Tensor, action: Tensor) -> Step:
        shape, state, action = state.shape[:2], state.flatten(0, 1).T, action.flatten(0, 1).T
        after, forecast = self.advance(state, action)
        if self.reward is None:
            reward = forecast.values[self.forecasts.index(self.width)]
        else:
            reward = ask_reward(self.task, self.reward, state, action, after)
        if forecast.novelty is not None:
            reward = reward + self.bonus * forecast.novelty
        survival = self.survival(forecast)
        if self.extent is not None and survival is not None:
            outside = (after.clamp(*self.extent) != after).index_select(0, self.ranged).any(0)
            survival = survival * (1 - UNKNOWN_HAZARD * outside)
        return self.step_of(shape, after, reward, survival)


class GoalSimulator(Simulator):
    """Pays from 0 to 1 each step: half for having reached the goal, half for being near it.

    For each categorical goal column it carries the chance that the column is right, so a plan that leans on
    doubtful forecasts scores below a sure one. Causes weigh more than their effects, so they are put right
    first.
    """

    ceiling = 0.95  # a plan this sure is good enough

    def __init__(
        self,
        model: WorldModel,
        graph: Graph,
        reliability: Reliability,
        goal: Goal,
        test: GoalTest | None = None,
        visited: Tensor | None = None,
        optimism: float = 0.0,
    ) -> None:
        side = model.factors.effects
        self.goal, self.test = goal, test if goal.radius is None else None
        exact = self.test is None and (goal.radius or 0) < 1
        matched = {own: column for own, column in goal.copies().items() if exact and side.levels[column]}
        watched = list(matched.values())
        super().__init__(
            model, graph, {side.names[side.owner[column]] for column in goal.columns}, watched, visited
        )

        def tensor(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(np.asarray(values), dtype=dtype, device=self.device)

        measured = [own for own in range(len(goal.bias)) if own not in matched]
        self.matched, self.watched, self.measured = (
            tensor(i, torch.long) for i in (list(matched), watched, measured)
        )
        self.weights, self.bias = tensor(goal.weights)[self.measured], tensor(goal.bias)[self.measured, None]
        self.share = len(matched) / len(goal.bias)
        self.priority = tensor(
            _priorities(graph, [side.names[side.owner[column]] for column in watched]) * self.share
        )[:, None]
        self.layout = [self.width, len(watched), 1]  # of a planner's state
        trust = reliability.trust()[self.watched]
        self.reliability, self.trust = reliability, trust if (trust < 1).any() else None
        self.bonus = 0.02 * optimism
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
                aims = torch.cat([wanted[self.matched].long(), self.ending.expand(-1, wanted.shape[1])])
                spread[count] = aims, wanted[self.measured]
            return self._step(state, action, *spread[count])

        return start, step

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
        hit, stay = (forecast.hit[:-1], forecast.stay[:-1]) if self.can_end else (forecast.hit, forecast.stay)
        right, was_reached = torch.addcmul(hit, stay, right), was_reached[0]
        right = right.masked_fill_(right > self.sure, 1)
        if self.trust is not None:
            right = right * self.trust.index_select(1, self.reliability.locate(action))
        reached, near = right.prod(0), (self.priority * right).sum(0)
        if self.share < 1:
            with torch.autocast(self.device.type, enabled=False):
                achieved = torch.addmm(self.bias, self.weights, after)
            distance = (achieved - point).square().sum(0).sqrt()
            near = near + (1 - self.share) / (1 + distance / self.goal.scale)
            reached = reached * self._passes(achieved, point, distance)
        survival = self.survival(forecast)
        if self.goal.ends_episode:
            reached = reached.maximum(was_reached)
            survival = None if survival is None else survival.lerp(torch.ones_like(survival), was_reached)
        reward = reached.lerp(near.maximum(reached), 0.5)
        if forecast.novelty is not None:
            reward = reward + self.bonus * forecast.novelty * (1 - reached)
        return self.step_of(shape, torch.cat([after, right, reached.unsqueeze(0)]), reward, survival)

    def _passes(self, achieved: Tensor, point: Tensor, distance: Tensor) -> Tensor:
        if self.test is None:
            # Well inside the radius counts in full and its rim by half, which leaves room for model error.
            radius = (self.goal.radius or 0) + 1e-6
            return (distance <= radius) * (1.25 - 0.75 * distance / radius).clamp(max=1)
        low, high = self.goal.scores
        scores = self.test(achieved.T.nan_to_num().cpu().numpy(), point.T.cpu().numpy())
        return ((achieved.new_tensor(scores) - low) / (high - low)).clamp(0, 1)


def _priorities(graph: Graph, names: list[str]) -> np.ndarray:
    """Shares of 1 by the number of paths from each factor, so that it outweighs all that it can disturb."""
    edges = graph.edges
    links = np.array([[(a, b) in edges and (b, a) not in edges for b in names] for a in names], dtype=float)
    paths = np.ones(len(names))
    for _ in names:
        paths = np.minimum(1 + links @ paths, 1e30)
    return paths / paths.sum()
