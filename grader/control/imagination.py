"""Rolling the model forward with sampled outcomes, each row under one member of the ensemble.

This is the trajectory sampling of PETS (Chua et al., 2018). Its rollouts teach the value, as in MBPO (Janner
et al., 2019), and decide between a plan and the policy.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from grader.control.knowledge import Knowledge
from grader.control.model_errors import sure_test
from grader.control.objective import Objective
from grader.core.fusion import Captured
from grader.models.policy import Choice
from grader.models.predictor import MaskedPredictor

STEADY = 0.1  # in standard deviations of the value
MARGIN = 0.25  # imagined states stay within the range seen so far, widened by this share on each side
# The further a plan may stray from the policy, and the less bounded the value, the more a search can exploit.
STEERING_CAUTION, GOAL_CAUTION, REWARD_CAUTION = 0.1, 0.5, 4.0
# What offsets to the policy must gain, in standard deviations of the value: enough to repay their time, and
# far more if the model is mistrusted, since the value has then learned nothing of the states that they reach.
SLIGHT_GAIN, MISTRUSTED_GAIN = 0.002, 0.6


class Trajectories(NamedTuple):
    """Real or imagined steps. Those of one episode lie together, in order."""

    states: Tensor
    actions: Tensor
    next_states: Tensor
    goals: Tensor
    rewards: Tensor
    ended: Tensor  # other than by reaching a goal
    last: Tensor  # the row of the latest step of the same episode


class Imagined(NamedTuple):
    """One step of each of some imagined trajectories."""

    actions: Tensor
    next_states: Tensor
    rewards: Tensor
    ended: Tensor  # other than by reaching a goal
    over: Tensor  # for any reason


class Imagination:
    """The model of `known`, in `bfloat16` or not, with its objective and policy, for the present weights."""

    @torch.no_grad()
    def __init__(self, known: Knowledge, bfloat16: bool = False) -> None:
        self.known, self.objective, model = known, Objective(known), known.model
        effects = known.relevant_effects
        predictors = [
            MaskedPredictor(model, effects, member=m) for m in range(model.members if effects else 0)
        ]
        self.members = [(predictor.columns, predictor.bind(bfloat16=bfloat16)) for predictor in predictors]
        seen = np.nan_to_num(np.vstack([known.replay.states, known.replay.next_states]))
        margin = MARGIN * np.ptp(seen, axis=0)
        self.low, self.high = known.as_tensor(seen.min(0) - margin), known.as_tensor(seen.max(0) + margin)
        self.least_gain = SLIGHT_GAIN + MISTRUSTED_GAIN * (1 - known.trust) ** 2
        self._policy_steps: dict[Generator, Captured[Imagined]] = {}

    def choice(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Choice]:
        """The features of [rows, columns] of `states` and `goals`, and the policy's distribution there."""
        known = self.known
        assert known.policy is not None
        features = known.policy.encoder(states, goals)
        return features, known.policy.choice(features, known.masks(states) if known.masks else None)

    def value(self, states: Tensor, goals: Tensor) -> Tensor:
        """The value of following the policy from each of the `states` towards its goal in `goals`."""
        assert self.known.value is not None
        return self.known.value(*self.choice(states, goals))

    def step(self, states: Tensor, actions: Tensor, goals: Tensor, generator: Generator) -> Imagined:
        """Draw what `actions` do in `states`, for `goals`, with `generator`."""
        after = self._next_states(states, actions, generator)
        rewards, chance = self.objective.predict(states, actions, after)
        ended = torch.empty_like(chance).uniform_(generator=generator) < chance
        rewards = rewards[:, 1].where(ended, rewards[:, 0])
        return Imagined(actions, after, rewards, ended, self.objective.pay(after, goals, rewards, ended)[1])

    def follow_policy(
        self, states: Tensor, goals: Tensor, steps: int, generator: Generator
    ) -> tuple[Trajectories, Tensor]:
        """`roll_out` from `states` to `goals` for some `steps`, with the policy's draws from `generator`."""
        if generator not in self._policy_steps:
            step = partial(self._policy_step, generator)
            self._policy_steps[generator] = Captured(step, generator, self.known.captures)
        return roll_out(states, goals, steps, lambda _, states: self._policy_steps[generator](states, goals))

    def _next_states(self, states: Tensor, actions: Tensor, generator: Generator | None) -> Tensor:
        """Draws or, with no `generator`, the likeliest. Each member takes an equal run of the rows."""
        after, inputs = states.clone(), torch.cat([states, actions], 1)
        parts = (rows.tensor_split(max(1, len(self.members))) for rows in (inputs, after))
        for (columns, predict), rows, own in zip(self.members, *parts, strict=False):
            prediction = predict(rows.T)
            own.index_copy_(
                1, columns, (prediction.draw(generator) if generator else prediction.likeliest()).T.to(own)
            )
        after = after.nan_to_num_().clamp_(self.low, self.high)
        if self.objective.goal is not None:
            after[:, self.known.task.states.width :] = self.objective.achieved(after)
        return after

    def _policy_step(self, generator: Generator, states: Tensor, goals: Tensor) -> Imagined:
        assert self.known.policy is not None
        return self.step(
            states, self.known.policy.act(self.choice(states, goals)[1], generator), goals, generator
        )

    def is_steady(self, states: Tensor, actions: Tensor, goals: Tensor, generator: Generator) -> Tensor:
        """Whether the noise that `generator` draws, for `actions` in `states`, keeps the value for `goals`.

        Noise that is slight in a column's own units can still throw a state out of a narrow, valuable region,
        such as that of a body at rest.
        """
        assert self.known.value is not None
        drawn, expected = (self._next_states(states, actions, own) for own in (generator, None))
        return (
            self.value(drawn, goals) - self.value(expected, goals)
        ).abs() <= STEADY * self.known.value.scale

    def while_sure(self, steps: Trajectories, happens: Tensor, length: int) -> tuple[Trajectories, Tensor]:
        """Cut a result of `roll_out`, of this `length`, before each first step that the model doubts."""
        sure = self.is_sure(torch.cat([steps.states, steps.actions], 1))
        happens = (happens & sure).view(-1, length).cummin(1).values
        return steps._replace(last=_last_rows(happens)), happens.flatten()

    @cached_property
    def is_sure(self) -> Callable[[Tensor], Tensor]:
        """From [rows, cause columns] to whether the model is about as sure of that step as usual."""
        return sure_test(self.known)

    def prefers_plans(
        self,
        states: Tensor,
        goals: Tensor,
        plans: Tensor,
        generator: Generator,
        steer: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Try each plan and the policy on particles, so that no plan wins by one member's error or by luck.

        Args:
            states: Where the plans start, [plans, columns].
            goals: Their goals.
            plans: Their actions, [plans, steps, columns].
            generator: The source of the outcomes' randomness.
            steer: If the plans are offsets to the policy, this makes actions of states, goals and offsets.

        Returns:
            For each plan, whether it beats the policy by the margin that `planner.caution` sets.
        """
        settings, policy, steps = self.known.config.planner, self.known.policy, plans.shape[1]
        assert policy is not None and self.known.value is not None and settings.particles
        shape = settings.particles, 2, len(plans)
        states, goals, plans = (
            part.repeat(2 * settings.particles, *[1] * (part.dim() - 1)) for part in (states, goals, plans)
        )
        planned = torch.arange(2, device=states.device).view(1, 2, 1).expand(shape).reshape(-1, 1) == 0

        def act(step: int, states: Tensor) -> Tensor:
            if steer is not None:
                return steer(states, goals, plans[:, step] * planned)
            own = policy.act(self.choice(states, goals)[1])
            actions = plans[:, step].where(planned, own)
            return self.known.masks.correct(states, actions) if self.known.masks else actions

        trace, happens = roll_out(
            states, goals, steps, lambda step, now: self.step(now, act(step, now), goals, generator)
        )
        rewards, ended = self.objective.pay(trace.next_states, trace.goals, trace.rewards, trace.ended)
        discounts = self.objective.discount ** torch.arange(steps + 1, device=states.device)
        later = (
            self.value(trace.next_states[steps - 1 :: steps], goals) * (happens & ~ended)[steps - 1 :: steps]
        )
        returns = torch.cat([(rewards * happens).view(-1, steps), later[:, None]], 1) @ discounts
        gains = returns.view(shape).diff(dim=1)[:, 0].neg()
        doubt = gains.std(0, correction=0) / settings.particles**0.5 + self.known.value_error
        usual = STEERING_CAUTION if steer else GOAL_CAUTION if self.objective.goal else REWARD_CAUTION
        margin = (usual if settings.caution is None else settings.caution) * doubt
        return gains.mean(0) > (margin + self.least_gain * self.known.value.scale if steer else margin)


def roll_out(
    states: Tensor, goals: Tensor, steps: int, advance: Callable[[int, Tensor], Imagined]
) -> tuple[Trajectories, Tensor]:
    """Imagine a trajectory from each state.

    Args:
        states: The starts, [rows, columns].
        goals: The goal of each.
        steps: The length of a trajectory.
        advance: From the number of a step and its states to what happens in it.

    Returns:
        The steps, and which of them come before their trajectory's end.
    """
    trace, alive = [], torch.ones(len(states), dtype=torch.bool, device=states.device)
    for number in range(steps):
        step = advance(number, states)
        trace.append((states, step.actions, step.next_states, goals, step.rewards, step.ended, alive))
        states, alive = step.next_states, alive & ~step.over
    *parts, happens = (torch.stack(part, 1).flatten(0, 1) for part in zip(*trace, strict=True))
    return Trajectories._make([*parts, _last_rows(happens.view(-1, steps))]), happens


def _last_rows(happens: Tensor) -> Tensor:
    """From [trajectories, steps] of whether each step happens, to `Trajectories.last`."""
    count, steps = happens.shape
    return (steps * torch.arange(count, device=happens.device) + happens.sum(1) - 1).repeat_interleave(steps)
