"""Model-predictive control of a batch of episodes: plan, act, and keep a plan while it comes true."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, repeat
from math import inf

import numpy as np
import torch
from torch import Generator, Tensor

from grader.control.goal_seeking import GoalSimulator
from grader.control.imagination import Imagination
from grader.control.particles import averaged
from grader.control.planning import Planning
from grader.control.search_memory import SearchMemory
from grader.control.simulators import Simulator
from grader.control.situations import Situation, masks_of, policy_actions
from grader.control.steering import Steering
from grader.core.action_masks import nearest_allowed, obey
from grader.core.errors import InputError
from grader.core.fusion import Captured
from grader.models.masks import MaskModel
from grader.planners import MPPI, CrossEntropy, Shooting
from grader.planners.problem import Actions, Plan, Problem, Step

ROWS_IN_A_BATCH = 2**14
LONGEST_PAUSE = 31


@dataclass
class Controller:
    """Chooses actions by planning.

    A plan is followed while it comes true, and only if it beats the policy.
    """

    simulator: Simulator
    planning: Planning
    actions: Actions
    generator: Generator
    tolerance: np.ndarray | None  # how far each state column may drift from its forecast; None for any way
    masks: MaskModel | None = None
    guide: Imagination | None = None  # the policy and the value, where they serve the simulator's objective
    particles: Sequence[tuple[Simulator, float]] = ()  # versions of the simulator that plans are scored on
    memory: SearchMemory = field(default_factory=SearchMemory)

    @torch.inference_mode()
    def __call__(self, situations: Sequence[Situation]) -> np.ndarray:
        """An action row for each situation."""
        origins = {s: self._on_course(s) for s in situations}
        astray = [s for s, expected in origins.items() if expected is None]
        for situation in astray if self.planning.planner.exhaustive else ():
            self._note_surprise(situation)
        astray = self._without_working_plan(astray)
        astray = [s for s in astray if not self._recall(s)]
        # Episodes that are alike share a batch: in whether there is a plan to refine, and in steps left.
        for _, alike in groupby(sorted(astray, key=lambda s: (self._refines(s), s.elapsed)), self._refines):
            group = list(alike)
            size = (
                len(group)
                if self.actions.low.is_cuda
                else max(1, ROWS_IN_A_BATCH // self.planning.planner.samples)
            )
            for first in range(0, len(group), size):
                self._replan(group[first : first + size])
        alone = [s for s in situations if s.prefers_policy]
        own = iter(policy_actions(self.simulator.known, alone) if alone else ())
        actions = torch.stack([next(own) if s.prefers_policy else s.remaining[0] for s in situations])
        if (allowed := masks_of(situations, self.simulator.device)) is not None:
            actions = nearest_allowed(actions, allowed, list(self.actions.levels))
        if self.simulator.curiosity is not None:
            self.simulator.visit(self._tensor([s.state for s in situations]), actions)
        if self.planning.commit > 1 and self.tolerance is not None:
            # Forecasts build on forecasts, so that a slow drift from the plan shows too.
            states = self._tensor(
                [s.state if expected is None else expected for s, expected in origins.items()]
            )
            forecasts = self.simulator.likeliest(states, actions)
            for situation, state, action in zip(situations, forecasts, actions.tolist(), strict=True):
                situation.expected = situation.elapsed + 1, state
                situation.latest = np.r_[situation.state, action]
        return actions.cpu().numpy().astype(float)

    def pose(
        self, states: Tensor, goals: Tensor, steps_left: Sequence[int] = (), allowed: Tensor | None = None
    ) -> Problem:
        simulator, settings = self.simulator, self.planning
        horizon = min(settings.horizon, max(steps_left, default=settings.horizon))
        ends = states.new_tensor(steps_left) if min(steps_left, default=horizon) < horizon else None
        start, step = simulator.begin(states, goals)

        def tail(state: Tensor) -> Tensor:
            assert self.guide is not None
            values = self.guide.value(
                state[..., : simulator.width].flatten(0, 1), goals.repeat_interleave(state.shape[1], 0)
            )
            return simulator.terminal_value(state, values.view(state.shape[:2]))

        return Problem(
            start,
            self._within_masks(self.memory.avoiding(step, simulator.width), states, allowed),
            self.actions,
            horizon,
            settings.discount,
            ends,
            simulator.ceiling,
            simulator.identify,
            tail if simulator.valued and max(steps_left, default=inf) > horizon else None,
        )

    def solve(self, problem: Problem, goals: Tensor, earlier: Tensor | None = None) -> Plan:
        """Plan for `problem` and its `goals`, from any `earlier` plans and the policy's proposals."""
        if self.guide is not None and self.planning.steers:
            return self._steer(self.guide, problem, goals, problem.horizon)[0]
        guesses = [] if earlier is None else [earlier]
        if self.guide and self.guide.known.config.policy.proposals and self.planning.planner.refines:
            guesses.append(self._propose(self.guide, problem, goals))
        plan = self.planning.planner(problem, self.generator, torch.cat(guesses, 2) if guesses else None)
        return _checked(plan, problem)

    def decide(
        self,
        states: Tensor,
        goals: Tensor,
        steps_left: Sequence[int],
        allowed: Tensor | None,
        earlier: Tensor | None,
    ) -> tuple[Plan, Tensor]:
        """Make a batch of plans, with no trip to the host unless the planner makes one.

        Args:
            states: Where they start, [plans, columns].
            goals: Their goals.
            steps_left: In each episode, if that matters.
            allowed: The action masks in those states, if there are any.
            earlier: The rest of the last plans, to refine.

        Returns:
            The plans, and whether each beats the policy.
        """
        problem = self.pose(states, goals, steps_left, allowed)
        if self.particles:
            versions, shares = zip(*self.particles, strict=True)
            problem = averaged(
                [replace(self, simulator=s).pose(states, goals, steps_left, allowed) for s in versions],
                shares,
            )
        if self.guide is not None and self.planning.steers:
            return self._steer(self.guide, problem, goals, self.planning.commit)
        plan = self.solve(problem, goals, None if earlier is None else earlier[: problem.horizon])
        if self.guide is not None and self.planning.checked:
            return plan, self.guide.prefers_plans(states, goals, plan.actions, self.generator)
        return plan, torch.ones_like(plan.length, dtype=torch.bool)

    @cached_property
    def _decide(self) -> Captured[tuple[Plan, Tensor]]:
        """A user's planner or bonus may keep count of things in Python, which a replay would not."""
        plain = type(self.planning.planner) in (Shooting, CrossEntropy, MPPI) and not self.simulator.curiosity
        return Captured(self.decide, self.generator, plain and self.simulator.known.captures)

    def _steer(self, guide: Imagination, problem: Problem, goals: Tensor, steps: int) -> tuple[Plan, Tensor]:
        """Search among offsets to the policy, and keep those that beat it.

        Gives the actions of some `steps`.
        """
        steering = Steering(guide, goals)
        none = steering.offsets.low.new_zeros(problem.horizon, len(goals), 1, len(steering.offsets.low))
        plan = self.planning.planner(steering.pose(problem), self.generator, none)
        wins = torch.ones_like(plan.length, dtype=torch.bool)
        if self.planning.checked:
            states = problem.start[:, : self.simulator.width]
            wins = guide.prefers_plans(states, goals, plan.actions, self.generator, steering.act)
        return steering.actions(
            problem, plan._replace(actions=plan.actions * wins[:, None, None]), steps
        ), wins

    def _within_masks(
        self, step: Callable[[Tensor, Tensor], Step], starts: Tensor, allowed: Tensor | None
    ) -> Callable[[Tensor, Tensor], Step]:
        """`step` under the masks `allowed` in the starting states, and under the learned ones elsewhere."""
        if self.masks is None and allowed is None:
            return step

        def masked(state: Tensor, action: Tensor) -> Step:
            own = state[..., : self.simulator.width]
            mask = self.masks(own) if self.masks else own.new_ones(1, dtype=torch.bool)
            if allowed is not None:
                mask = allowed[:, None].where((own == starts[:, None]).all(-1, keepdim=True), mask)
            return step(state, nearest_allowed(action, mask, list(self.actions.levels)))

        return masked

    def _on_course(self, situation: Situation) -> np.ndarray | None:
        """The state that the plan expected by now, if the world agrees and the plan has steps to go."""
        age = situation.elapsed - situation.planned_at
        if situation.prefers_policy and 0 < age < self.planning.commit + situation.pause:
            return situation.state
        if age >= self.planning.commit or not len(situation.remaining):
            return None
        if situation.mask is not None:
            action = situation.remaining[0].cpu().numpy()
            if (obey(action, situation.mask, np.array(self.actions.levels)) != action).any():
                return None
        if self.tolerance is None or situation.prefers_policy:
            return situation.state
        step, expected = situation.expected or (-1, situation.state)
        agrees = step == situation.elapsed and (np.abs(situation.state - expected) <= self.tolerance).all()
        return expected if agrees else None

    def _note_surprise(self, situation: Situation) -> None:
        step, expected = situation.expected or (-1, situation.state)
        if self.tolerance is None or situation.latest is None or step != situation.elapsed:
            return
        if (np.abs(situation.state - expected) > self.tolerance).any() and self.simulator.is_exact:
            self.memory.note(situation.latest)

    def _without_working_plan(self, situations: list[Situation]) -> list[Situation]:
        """After a surprise, trying the rest of a searched plan costs far less than searching again."""
        tried = [
            s
            for s in situations
            if s.mask is None and len(s.remaining) and s.elapsed - s.planned_at < self.planning.commit
        ]
        simulator = self.simulator
        if not tried or not isinstance(simulator, GoalSimulator) or not self.planning.planner.exhaustive:
            return situations
        problem = self.pose(*self._starts(tried))
        lengths = [
            min(len(s.remaining), left)
            for s, left in zip(tried, self._steps_left(tried) or repeat(1000), strict=False)
        ]
        states = problem.trace(torch.stack([_held(s.remaining, max(lengths)) for s in tried]))
        reached = simulator.reached(states[lengths, range(len(tried))]).tolist()
        working = {situation for situation, works in zip(tried, reached, strict=True) if works}
        return [situation for situation in situations if situation not in working]

    def _recall(self, situation: Situation) -> bool:
        if (plan := self.memory.plans.get(self._key(situation))) is not None:
            situation.plan, situation.planned_at = plan, situation.elapsed
        return plan is not None

    def _key(self, situation: Situation) -> bytes:
        parts = situation.state, situation.goal, situation.mask
        return b"".join(part.tobytes() for part in parts if part is not None)

    def _refines(self, situation: Situation) -> bool:
        return self.planning.planner.refines and len(situation.remaining) > 0 and not situation.prefers_policy

    def _replan(self, situations: list[Situation]) -> None:
        horizon, earlier = self.planning.horizon, None
        if self._refines(situations[0]):
            earlier = torch.stack([_held(s.remaining, horizon) for s in situations], 1)[:, :, None]
        plan, wins = self._decide(*self._starts(situations), earlier)
        for situation, actions, length, won in zip(
            situations, plan.actions, plan.length.tolist(), wins.tolist(), strict=True
        ):
            situation.plan, situation.planned_at = actions[:length], situation.elapsed
            situation.prefers_policy = not won
            situation.pause = (
                0 if won or not self.planning.steers else min(2 * situation.pause + 1, LONGEST_PAUSE)
            )
            if self.planning.planner.exhaustive and not (
                self.simulator.curiosity or self._steps_left(situations)
            ):
                self.memory.plans[self._key(situation)] = situation.plan

    def _starts(self, situations: list[Situation]) -> tuple[Tensor, Tensor, list[int], Tensor | None]:
        """The arguments of `pose`. Past the horizon, one number of steps left is as good as another."""
        states = self._tensor([s.state for s in situations])
        goals = self._tensor([s.goal for s in situations])
        steps_left = [min(left, self.planning.horizon + 1) for left in self._steps_left(situations)]
        return states, goals, steps_left, masks_of(situations, self.simulator.device)

    def _steps_left(self, situations: list[Situation]) -> list[int]:
        """A goal must be met in time. Rewards are sought as if the episode went on."""
        if not isinstance(self.simulator, GoalSimulator):
            return []
        return [s.time_limit - s.elapsed % s.time_limit for s in situations if s.time_limit]

    def _propose(self, guide: Imagination, problem: Problem, goals: Tensor) -> Tensor:
        """Roll the policy out in the model. The first proposal is its likeliest, the rest ever noisier."""
        policy, count, plans = guide.known.policy, guide.known.config.policy.proposals, []
        assert policy is not None
        state, goals = problem.start[:, None].expand(-1, count, -1), goals.repeat_interleave(count, 0)
        heat = torch.linspace(0, 1, count, device=state.device).repeat(len(state))[:, None]
        for _ in range(problem.horizon):
            _, choice = guide.choice(state[..., : self.simulator.width].flatten(0, 1), goals)
            action = policy.act(choice, self.generator, heat).unflatten(0, state.shape[:2])
            state = problem.step(state, action).state
            plans.append(action.nan_to_num())
        return torch.stack(plans)

    def _tensor(self, rows: list[np.ndarray]) -> Tensor:
        return torch.tensor(np.array(rows), dtype=self.simulator.dtype, device=self.simulator.device)


def _checked(plan: Plan, problem: Problem) -> Plan:
    """A user's planner may return anything, and a wrong shape would otherwise pass for other actions."""
    if not isinstance(plan, Plan):
        raise InputError(
            f"a planner must return a Plan, such as problem.best(...); got {type(plan).__name__}"
        )
    problems, columns, shape = len(problem.start), len(problem.actions.levels), tuple(plan.actions.shape)
    if len(shape) != 3 or shape[::2] != (problems, columns) or not shape[1]:
        expected = problems, problem.horizon, columns
        raise InputError(f"Plan.actions must be [problems, horizon, action columns], {expected}; got {shape}")
    if tuple(getattr(plan.length, "shape", ())) != (problems,) or plan.length.is_floating_point():
        raise InputError(f"Plan.length must be a tensor with a whole number for each of {problems} problems")
    return plan


def _held(plan: Tensor, steps: int) -> Tensor:
    """A plan cut to `steps`, or held at its last action until then."""
    return plan[torch.arange(steps, device=plan.device).clamp(max=len(plan) - 1)]
