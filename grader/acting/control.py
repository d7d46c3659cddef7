"""Model-predictive control of a batch of episodes: plan, act, and keep a plan while it comes true."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor

from grader.acting.simulators import GoalSimulator, Simulator
from grader.config import PlannerSettings
from grader.errors import InputError
from grader.models.policy import Policy
from grader.planners.problem import Actions, Plan, Planner, Problem
from grader.planners.sampling import MPPI, CrossEntropy, Shooting
from grader.planners.search import Search
from grader.task import Task

MAX_SEARCH_ACTIONS = 4096
SURPRISE = 0.1  # a continuous column this many deviations from its forecast calls for a new plan
ROWS_IN_A_BATCH = 2**14


@dataclass(frozen=True)
class Planning:
    """The planner's settings, with the defaults that the task's spaces imply."""

    planner: Planner
    samples: int
    horizon: int
    commit: int
    discount: float

    @classmethod
    def choose(cls, settings: PlannerSettings, task: Task) -> Self:
        few_actions = 0 < task.actions.levels.prod(dtype=float) <= MAX_SEARCH_ACTIONS
        name = settings.name or ("search" if task.categorical and few_actions else "cem")
        if name == "search" and not few_actions:
            raise InputError(f"search needs at most {MAX_SEARCH_ACTIONS:,} categorical actions; use cem")
        samples = settings.samples or (128 if name in ("cem", "mppi") else 700)
        planners: dict[str, Planner] = {
            "search": Search(samples),
            "shooting": Shooting(samples),
            "cem": CrossEntropy(samples, settings.iterations),
            "mppi": MPPI(samples, settings.iterations),
        }
        furthest = 100 if name == "search" else 30
        horizon = settings.horizon or min(task.time_limit or furthest, furthest)
        commit = settings.commit or (horizon if name == "search" else max(1, horizon // 6))
        return cls(planners[name], samples, horizon, commit, settings.discount)


@dataclass
class Situation:
    """Where one episode stands, and the plan that it is following."""

    state: np.ndarray
    goal: np.ndarray
    elapsed: int = 0
    plan: Tensor | None = field(default=None, repr=False)
    planned_at: int = 0
    expected: tuple[int, Tensor] | None = field(default=None, repr=False)  # a step, and the state at it


@dataclass
class Controller:
    simulator: Simulator
    planning: Planning
    actions: Actions
    generator: Generator
    tolerance: Tensor  # for each of the simulator's columns
    time_limit: int | None = None
    policy: Policy | None = None
    proposals: int = 0

    @torch.inference_mode()
    def __call__(self, situations: Sequence[Situation]) -> np.ndarray:
        """An action row for each situation."""
        states = self._tensor([situation.state for situation in situations])
        due = [i for i, situation in enumerate(situations) if not self._on_course(situation, states[i])]
        # Episodes with a like number of steps left share a batch, and so a horizon.
        due.sort(key=lambda i: situations[i].elapsed)
        size = max(1, ROWS_IN_A_BATCH // self.planning.samples) if states.is_cpu else len(situations)
        for first in range(0, len(due), size):
            self._replan([situations[i] for i in due[first : first + size]])
        actions = torch.stack([s.plan[s.elapsed - s.planned_at] for s in situations if s.plan is not None])
        if self.planning.commit > 1:
            for i in set(range(len(situations))) - set(due):
                states[i] = situations[i].expected[1]  # type: ignore[index]
            targets = states.new_zeros(len(self.simulator.dynamics.restore), len(states), dtype=torch.long)
            expected = states.T.index_copy(
                0, self.simulator.columns, self._forecast(states, actions, targets)
            )
            for situation, state in zip(situations, expected.T, strict=True):
                situation.expected = situation.elapsed + 1, state
        return actions.cpu().numpy().astype(float)

    @torch.inference_mode()
    def plan(
        self, states: Tensor, goals: Tensor, steps_left: list[int] | None = None, guess: Tensor | None = None
    ) -> tuple[Plan, Problem]:
        """`guess` is [problems, horizon or more, action columns]."""
        horizon = min(self.planning.horizon, max(steps_left or [self.planning.horizon]))
        ends = states.new_tensor(steps_left) if steps_left and min(steps_left) < horizon else None
        simulator = self.simulator
        start, step = simulator.begin(states, goals)
        problem = Problem(
            start,
            step,
            self.actions,
            horizon,
            self.planning.discount,
            ends,
            simulator.ceiling,
            simulator.identify,
        )
        guesses = None if guess is None else guess.transpose(0, 1)[:horizon, :, None]
        if (
            guesses is None
            and self.policy
            and self.proposals
            and isinstance(self.planning.planner, CrossEntropy)
        ):
            guesses = self._propose(self.policy, problem, goals)
        return self.planning.planner(problem, self.generator, guesses), problem

    def _replan(self, situations: list[Situation]) -> None:
        fresh = [s for s in situations if s.plan is None or s.elapsed - s.planned_at >= len(s.plan)]
        if 0 < len(fresh) < len(situations) and isinstance(self.planning.planner, CrossEntropy):
            self._replan(fresh)
            return self._replan([s for s in situations if all(s is not other for other in fresh)])
        guess = None if fresh else torch.stack([self._shifted(s) for s in situations])
        steps_left = None
        if self.time_limit and isinstance(self.simulator, GoalSimulator):
            steps_left = [self.time_limit - s.elapsed % self.time_limit for s in situations]
        plan, _ = self.plan(
            self._tensor([s.state for s in situations]),
            self._tensor([s.goal for s in situations]),
            steps_left,
            guess,
        )
        for situation, actions, length in zip(situations, plan.actions, plan.length.tolist(), strict=True):
            situation.plan, situation.planned_at = actions[:length], situation.elapsed
        return None

    def _forecast(self, states: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        dynamics = self.simulator.dynamics
        return dynamics(torch.cat([states, actions], 1).T, targets).values[
            dynamics.columns < self.simulator.width
        ]

    def _on_course(self, situation: Situation, state: Tensor) -> bool:
        if situation.plan is None or situation.expected is None or situation.expected[0] != situation.elapsed:
            return False
        if situation.elapsed - situation.planned_at >= min(self.planning.commit, len(situation.plan)):
            return False
        return bool(((state - situation.expected[1])[self.simulator.columns].abs() <= self.tolerance).all())

    def _shifted(self, situation: Situation) -> Tensor:
        """What is left of the plan, held at its last action."""
        assert situation.plan is not None
        steps = (
            torch.arange(self.planning.horizon, device=situation.plan.device)
            + situation.elapsed
            - situation.planned_at
        )
        return situation.plan[steps.clamp(max=len(situation.plan) - 1)]

    def _propose(self, policy: Policy, problem: Problem, goals: Tensor) -> Tensor:
        """Roll the policy out in the model. The first proposal is its likeliest, and the rest are drawn."""
        state = problem.start[:, None].expand(-1, self.proposals, -1)
        goals, plans = goals[:, None].expand(-1, self.proposals, -1), []
        for _ in range(problem.horizon):
            situations = torch.cat([state[..., : self.simulator.width], goals], -1)
            action = policy.sample(situations.flatten(0, 1).T, self.generator).T.unflatten(0, state.shape[:2])
            action[:, 0] = policy(situations[:, 0])
            state = problem.step(state, action).state
            plans.append(action.nan_to_num())
        return torch.stack(plans)

    def _tensor(self, rows: list[np.ndarray]) -> Tensor:
        return torch.tensor(np.array(rows), dtype=torch.float32, device=self.simulator.device)
