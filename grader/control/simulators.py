"""The model and an objective together, as the `step` that a planner searches over."""

from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from grader.control.rewards import RewardFunction, ask_reward
from grader.core.errors import InputError
from grader.core.graph import Graph
from grader.core.task import Task
from grader.models.critic import Critic
from grader.models.dynamics import Dynamics, Forecast
from grader.models.world import WorldModel
from grader.planners.problem import Step

UNKNOWN_HAZARD = 0.1  # the chance of ending, for each step outside the known range


class ImaginedSteps(NamedTuple):
    """A batch of steps that a planner is considering.

    Attributes:
        states: [rows, state columns]. A row is the flattened observation, then the achieved goal if there is
            one, with categories as indices from 0.
        actions: [rows, action columns].
        next_states: What the model predicts, [rows, state columns].
        model_doubt: How little the model knows of each step, [rows], from 0 to 1. For a look-up table it
            falls with the visits to the step's cell, and for an ensemble it is the members' disagreement. For
            a single network it is 0.
    """

    states: Tensor
    actions: Tensor
    next_states: Tensor
    model_doubt: Tensor


class Curiosity(NamedTuple):
    """An exploration bonus for a simulator to pay.

    Attributes:
        visited: The states and actions so far, [steps, cause columns].
        weight: The bonus's weight against the task's own objective.
        prepare: Takes the state columns that are simulated, and whether all are tabulated, to the bonus.
    """

    visited: Tensor
    weight: float
    prepare: Callable[[Tensor, bool], Callable[[ImaginedSteps], Tensor]]


def _steady_survival(model: WorldModel) -> Tensor:
    """Where endings have no causes, one forecast serves every step."""
    factors = model.factors
    ending = Dynamics(model, [len(factors.effects.names) - 1], watched=[factors.state_width + 1])
    anything, ended = model.mask.new_zeros(len(factors.causes.levels), 1), ending.columns.new_ones(1, 1)
    return 1 - ending(anything, ended).hit[0]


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
        curiosity: Curiosity | None,
    ) -> None:
        factors, visited = model.factors, curiosity.visited if curiosity else None
        self.width, self.device, self.dtype = factors.state_width, model.mask.device, model.dtype
        ending = factors.outcome[1].name
        self.ends_vary, self.steady_survival = graph.has_parents(ending), None
        if ending in graph.effects and not self.ends_vary:
            self.steady_survival = _steady_survival(model)
        relevant = graph.ancestors([*targets, *[ending] * self.ends_vary])
        if visited is not None and (self.roams or relevant.isdisjoint(f.name for f in factors.action)):
            relevant = set(graph.effects)  # what helps may not be known yet, so any novelty counts
        relevant -= set() if self.ends_vary else {ending}
        effects = [i for i, name in enumerate(factors.effects.names) if name in relevant]
        watched = watched + [self.width + 1] * self.ends_vary
        self.dynamics = Dynamics(model, effects, watched, visited, self.tabulates)
        self.ending = torch.ones(int(self.ends_vary), 1, dtype=torch.long, device=self.device)
        self.columns = self.dynamics.columns[self.dynamics.columns < self.width]
        # Where each column of the next state lies, in the forecast followed by the present state.
        self.places = places = {column: at for at, column in enumerate(self.dynamics.columns.tolist())}
        sources = [places.get(column, len(places) + column) for column in range(self.width)]
        self.sources = self.columns.new_tensor(sources)
        self.in_order = list(places)[: self.width] == list(range(self.width))
        self.categorical = bool(factors.effects.levels[self.columns.tolist()].all())
        self.ranged = self.columns.new_tensor(
            [c for c in self.columns.tolist() if not factors.effects.levels[c]]
        )
        self._bonus = curiosity.prepare(self.columns, self.dynamics.tabulated) if curiosity else None

    def begin(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], Step]]:
        """The planner's start for [problems, columns] of states and goals, and its `step`."""
        return states, self.step

    def step(self, state: Tensor, action: Tensor) -> Step:
        raise NotImplementedError

    def identify(self, state: Tensor) -> Tensor:
        return state

    def likeliest(self, states: Tensor, actions: Tensor) -> np.ndarray:
        """The next state for each of [rows, columns]."""
        aims = states.new_zeros(len(self.dynamics.watched), len(states), dtype=torch.long)
        return self.advance(states.T, actions.T, aims)[0].T.cpu().numpy()

    def advance(self, state: Tensor, action: Tensor, aims: Tensor | None = None) -> tuple[Tensor, Forecast]:
        """One step on [columns, rows]: the next state and the forecast. `aims` end with `ending`."""
        inputs = torch.cat([state, action])
        forecast = self.dynamics(inputs, self.ending.expand(-1, inputs.shape[1]) if aims is None else aims)
        if self.in_order:
            after = forecast.values[: self.width]
        else:
            after = torch.cat([forecast.values, state]).index_select(0, self.sources)
        return after, forecast

    def bonus(self, state: Tensor, action: Tensor, after: Tensor, forecast: Forecast) -> Tensor:
        """The exploration bonus of each step, from the arguments and the results of `advance`."""
        assert self._bonus is not None
        doubt = (
            torch.zeros(state.shape[1], device=self.device) if forecast.novelty is None else forecast.novelty
        )
        bonus = self._bonus(ImaginedSteps(state.T, action.T, after.T, doubt))
        if (shape := tuple(getattr(bonus, "shape", ()))) != doubt.shape:
            raise InputError(
                f"explore.bonus must return one value for each of {len(doubt)} rows, got {shape}"
            )
        return bonus

    def survival(self, forecast: Forecast) -> Tensor | None:
        if self.steady_survival is not None:
            return self.steady_survival.expand(forecast.values.shape[1])
        return 1 - forecast.hit[-1] if self.ends_vary else None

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
        curiosity: Curiosity | None = None,
        living: float = 0.0,
    ) -> None:
        # Where an ending is a loss, one may lie just past the range that episodes are known to survive, in
        # any factor. Endings are too few to learn that in time, so plans keep inside it unless exploring.
        ends = graph.has_parents(task.factors.outcome[1].name)
        wary = ends and curiosity is None and critic is not None and bool(critic.bounds[0] >= 0)
        names = [factor.name for factor in task.declared.state if reward or wary]
        names += [] if reward else [task.factors.outcome[0].name]
        super().__init__(model, graph, names, [], curiosity)
        self.task, self.reward, self.living = task, reward, living
        # The bonus is in units of a usual reward.
        unit = float(model.scale[0, self.width] + model.shift[0, self.width].abs().float()) or 1.0
        self.bonus_weight = curiosity.weight * unit if curiosity else 0.0
        self.extent = critic.extent.to(self.dtype).unbind() if critic is not None and wary else None
        if critic is not None:
            with torch.no_grad():
                logits = critic.bind()
            self.tail = lambda state: critic.value(logits(state.flatten(0, 1).T)).view(state.shape[:2])

    def step(self, state: Tensor, action: Tensor) -> Step:
        shape, state, action = state.shape[:2], state.flatten(0, 1).T, action.flatten(0, 1).T
        after, forecast = self.advance(state, action)
        if self.reward is None:
            reward = forecast.values[self.places[self.width]]
        else:
            reward = ask_reward(self.task, self.reward, state, action, after)
        if self.living:
            reward = reward + self.living
        if self.bonus_weight:
            reward = reward + self.bonus_weight * self.bonus(state, action, after, forecast)
        survival = self.survival(forecast)
        if self.extent is not None and survival is not None:
            outside = (after.clamp(*self.extent) != after).index_select(0, self.ranged).any(0)
            survival = survival * (1 - UNKNOWN_HAZARD * outside)
        return self.step_of(shape, after, reward, survival)
