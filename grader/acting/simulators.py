"""The model and an objective together, as the `step` that a planner searches over."""

from collections.abc import Callable, Iterable
from math import inf

import numpy as np
import torch
from torch import Tensor

from grader.acting.rewards import RewardFunction, ask_reward
from grader.factors import Factors
from grader.graph import Graph
from grader.models.coverage import Coverage
from grader.models.critic import Critic
from grader.models.dynamics import Dynamics, Forecast, larger
from grader.models.world import WorldModel
from grader.planners.problem import Step
from grader.task import Task

UNKNOWN_HAZARD = 0.1  # the chance of ending, for each step outside the known range


def endings_have_causes(factors: Factors, graph: Graph) -> bool:
    return len(graph.ancestors([factors.outcome[1].name])) > 1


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
        visited: Tensor | None,
    ) -> None:
        factors = model.factors
        self.width, self.device, self.dtype = factors.state_width, model.mask.device, model.dtype
        ending = factors.outcome[1].name
        self.ends_vary, self.steady_survival = endings_have_causes(factors, graph), None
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
        self.coverage = (
            None if visited is None or self.categorical else Coverage(visited.T[self.ranged].to(self.dtype))
        )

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
        if self.coverage is not None:
            novelty = self.coverage(after.index_select(0, self.ranged))
            forecast = forecast._replace(novelty=larger(novelty, forecast.novelty))
        return after, forecast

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
        visited: Tensor | None = None,
        optimism: float = 0.0,
        living: float = 0.0,
    ) -> None:
        # Where an ending is a loss, one may lie just past the range that episodes are known to survive, in
        # any factor. Endings are too few to learn that in time, so plans keep inside it unless exploring.
        ends = endings_have_causes(task.factors, graph)
        wary = ends and visited is None and critic is not None and bool(critic.bounds[0] >= 0)
        names = [factor.name for factor in task.declared.state if reward or wary]
        names += [] if reward else [task.factors.outcome[0].name]
        super().__init__(model, graph, names, [], visited)
        self.task, self.reward, self.living = task, reward, living
        # The bonus is in units of a usual reward.
        unit = float(model.scale[0, self.width] + model.shift[0, self.width].abs().float()) or 1.0
        self.bonus = optimism * unit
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
        if forecast.novelty is not None:
            reward = reward + self.bonus * forecast.novelty
        survival = self.survival(forecast)
        if self.extent is not None and survival is not None:
            outside = (after.clamp(*self.extent) != after).index_select(0, self.ranged).any(0)
            survival = survival * (1 - UNKNOWN_HAZARD * outside)
        return self.step_of(shape, after, reward, survival)
