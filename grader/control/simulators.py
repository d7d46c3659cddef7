"""The model and an objective together, as the `step` that a planner searches over."""

from collections.abc import Callable, Iterable
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from grader.control.knowledge import Knowledge
from grader.control.objective import Objective
from grader.discovery.discrete import determines, row_ids
from grader.models.dynamics import Dynamics, Forecast
from grader.planners.problem import Step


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
        visit: If the bonus counts steps, this is told of each before it is taken.
    """

    visited: Tensor
    weight: float
    prepare: Callable[[Tensor, bool], Callable[[ImaginedSteps], Tensor]]
    visit: Callable[[ImaginedSteps], None] | None = None


class Simulator:
    """Simulates only the factors that can affect the objective, which the graph names.

    A planner's state is the task's state row, then whatever the objective carries along.
    """

    ceiling = inf
    roams = False  # whether it explores all factors even once some action is known to matter
    tabulates = True

    def __init__(
        self,
        known: Knowledge,
        targets: Iterable[str],
        watched: list[int],
        curiosity: Curiosity | None,
        valued: bool = False,
    ) -> None:
        model, graph, factors = known.model, known.model_graph, known.task.factors
        self.width, self.device, self.dtype = factors.state_width, known.device, model.dtype
        self.objective, self.valued = Objective(known), valued
        visited = curiosity.visited if curiosity else None
        if not known.aims() <= {*targets, factors.outcome[0].name, *known.limits()}:
            self.objective.caution = None  # it watches factors that a stated goal does not simulate
        # A constant hazard changes no choice.
        self.may_end = graph.has_parents(factors.outcome[1].name) or self.objective.caution is not None
        relevant = graph.ancestors([*targets, *known.limits()])
        if visited is not None and (self.roams or relevant.isdisjoint(f.name for f in factors.action)):
            relevant = set(graph.effects)  # what helps may not be known yet, so any novelty counts
        effects = [i for i in known.effects if factors.state[i].name in relevant] or known.effects[:1]
        # Where the others will check its plans, one member searches.
        member = 0 if valued and not curiosity and known.planning.checked else None
        self.dynamics = Dynamics(model, effects, watched, visited, self.tabulates, member)
        self.columns = self.dynamics.columns
        # Where each column of the next state lies, in the forecast followed by the present state.
        places = {column: at for at, column in enumerate(self.dynamics.columns.tolist())}
        sources = [places.get(column, len(places) + column) for column in range(self.width)]
        self.sources = self.columns.new_tensor(sources)
        self.in_order = list(places)[: self.width] == list(range(self.width))
        self.categorical = bool(factors.effects.levels[self.columns.tolist()].all())
        self.curiosity, self.known = curiosity, known
        self._bonus = curiosity.prepare(self.columns, self.dynamics.tabulated) if curiosity else None

    @cached_property
    def is_exact(self) -> bool:
        """Whether steps that were repeated have always ended alike."""
        return determines(row_ids(self.known.replay.inputs), self.known.replay.next_states)

    def begin(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], Step]]:
        """The planner's start for [problems, columns] of states and goals, and its `step`."""
        return states, self.step

    def step(self, state: Tensor, action: Tensor) -> Step:
        raise NotImplementedError

    def identify(self, state: Tensor) -> Tensor:
        return state

    def terminal_value(self, states: Tensor, values: Tensor) -> Tensor:
        """What planner `states` at the horizon are worth, given the policy's `values` of them."""
        return values

    def likeliest(self, states: Tensor, actions: Tensor) -> np.ndarray:
        """The next state for each of [rows, columns] of `states` and `actions`."""
        return self.advance(states.T, actions.T)[0].T.cpu().numpy()

    def advance(self, state: Tensor, action: Tensor, aims: Tensor | None = None) -> tuple[Tensor, Forecast]:
        """One step from [columns, rows] of `state` and `action`: the next state and the forecast."""
        if aims is None:
            aims = state.new_zeros(len(self.dynamics.watched), state.shape[1], dtype=torch.long)
        forecast = self.dynamics(torch.cat([state, action]), aims)
        if self.in_order:
            after = forecast.values.to(state)
        else:
            after = torch.cat([forecast.values, state]).index_select(0, self.sources)
        return after, forecast

    def bonus(self, state: Tensor, action: Tensor, after: Tensor, forecast: Forecast) -> Tensor:
        """The exploration bonus of each step, from the arguments and the results of `advance`."""
        assert self._bonus is not None
        doubt = (
            torch.zeros(state.shape[1], device=self.device) if forecast.novelty is None else forecast.novelty
        )
        return self._bonus(ImaginedSteps(state.T, action.T, after.T, doubt))

    def visit(self, states: Tensor, actions: Tensor) -> None:
        """Count steps that are about to be taken, [rows, columns] each, so that later plans seek others."""
        if self.curiosity is not None and self.categorical:
            self.dynamics.visit(torch.cat([states, actions], 1).T)
            if self.curiosity.visit is not None:
                after = self.advance(states.T, actions.T)[0].T
                self.curiosity.visit(ImaginedSteps(states, actions, after, torch.zeros_like(after[:, 0])))

    def outcome(self, state: Tensor, action: Tensor, after: Tensor) -> tuple[Tensor, Tensor | None]:
        """The expected reward of each step from `state` by `action` to `after`, and its survival."""
        rewards, chance = self.objective.predict(state.T, action.T, after.T)
        return rewards[:, 0].lerp(rewards[:, 1], chance), 1 - chance if self.may_end else None

    def survival(self, state: Tensor, action: Tensor, after: Tensor) -> Tensor | None:
        """The second result of `outcome` alone."""
        return 1 - self.objective.predict(state.T, action.T, after.T)[1] if self.may_end else None

    def step_of(self, shape: torch.Size, state: Tensor, reward: Tensor, survival: Tensor | None) -> Step:
        return Step(
            state.T.unflatten(0, shape),
            reward.view(shape),
            None if survival is None else survival.view(shape),
        )


class RewardSimulator(Simulator):
    """Seeks the learned reward, or the user's function of (observation, action, next observation)."""

    roams = True

    def __init__(self, known: Knowledge, curiosity: Curiosity | None = None, valued: bool = False) -> None:
        super().__init__(known, known.aims(), [], curiosity, valued)
        # The bonus is in units of a usual reward.
        unit = float(known.model.scale[0, self.width] + known.model.shift[0, self.width].abs()) or 1.0
        self.bonus_weight = curiosity.weight * unit if curiosity else 0.0
        if known.reward is None:  # a search may stop at a path that does as well as any step has done
            going_on, ending = known.outcomes.highest_rewards()
            spread_out = max(ending, 0) * (1 - known.config.planner.discount)
            self.ceiling = going_on + max(0.95 * self.bonus_weight, spread_out)

    def step(self, state: Tensor, action: Tensor) -> Step:
        shape, state, action = state.shape[:2], state.flatten(0, 1).T, action.flatten(0, 1).T
        after, forecast = self.advance(state, action)
        reward, survival = self.outcome(state, action, after)
        if self.bonus_weight:
            reward = reward + self.bonus_weight * self.bonus(state, action, after, forecast)
        return self.step_of(shape, after, reward, survival)
