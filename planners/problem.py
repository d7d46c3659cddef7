"""What every planner is given, and what it returns.

Tensors are [problems, candidates, columns]. An action is a row of floats, in which a categorical column
holds an index. Steps are fastest on tensors whose columns each lie together in memory.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod
from typing import NamedTuple, Protocol

import torch
from torch import Generator, Tensor


class Step(NamedTuple):
    state: Tensor
    reward: Tensor  # [problems, candidates]
    survival: Tensor | None = None  # the chance that the episode goes on; None if it always does


class Plan(NamedTuple):
    actions: Tensor  # [problems, horizon, columns]
    value: Tensor  # [problems]
    length: Tensor  # [problems]: how many of the actions are meant


@dataclass(frozen=True)
class Actions:
    """A box of actions. `levels` is 0 for a continuous column; a categorical one spans 0 to levels - 1."""

    levels: tuple[int, ...]
    low: Tensor
    high: Tensor

    @property
    def count(self) -> float:
        return prod(self.levels) or inf

    @cached_property
    def categorical(self) -> Tensor:
        return torch.tensor([levels > 0 for levels in self.levels], device=self.low.device)

    @cached_property
    def every(self) -> Tensor:
        """All actions of a categorical space, [count, columns]."""
        axes = [torch.arange(levels, device=self.low.device) for levels in self.levels]
        return torch.cartesian_prod(*axes).reshape(-1, len(axes)).float()

    def sample(self, shape: tuple[int, ...], generator: Generator) -> Tensor:
        # Drawn with the columns first, where elementwise work is fastest.
        unit = torch.rand(len(self.levels), prod(shape), generator=generator, device=self.low.device)
        actions = torch.addcmul(self.low[:, None], unit, (self.high - self.low + self.categorical)[:, None])
        actions = (
            actions.floor_()
            if all(self.levels)
            else actions.floor().where(self.categorical[:, None], actions)
        )
        return actions.T.unflatten(0, shape)


@dataclass(frozen=True)
class Problem:
    """A batch of planning problems that share their dynamics."""

    start: Tensor  # [problems, columns]
    step: Callable[[Tensor, Tensor], Step]
    actions: Actions
    horizon: int
    discount: float = 1.0
    steps_left: Tensor | None = None  # [problems]: no later step can be taken
    ceiling: float = inf  # no step pays more, which lets a search stop early
    identify: Callable[[Tensor], Tensor] = lambda state: state  # states alike under this are the same
    tail: Callable[[Tensor], Tensor] | None = None  # the value of a state at the horizon

    def roll_out(self, plans: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From [horizon, problems, candidates, columns]: the reward, the weight of what follows, the end."""
        state = self.start[:, None].expand(-1, plans.shape[2], -1)
        total = state.new_zeros(plans.shape[1:3])
        alive: Tensor | None = None  # None while nothing can have ended
        for t, action in enumerate(plans):
            state, reward, survival = self.step(state, action)
            if self.steps_left is not None:
                alive = _while(alive, (self.steps_left > t).float().unsqueeze(1))
            total.add_(_while(alive, reward), alpha=self.discount**t)
            if survival is not None:
                alive = _while(alive, survival)
        return total, _while(alive, torch.full_like(total, self.discount ** len(plans))), state

    def returns(self, plans: Tensor) -> Tensor:
        """The discounted return of each plan; -inf if its rollout breaks down."""
        total, weight, state = self.roll_out(plans)
        total = total + _while(weight, 0 * state.sum(-1) + (self.tail(state) if self.tail else 0))
        return total.nan_to_num(-inf, -inf, -inf)

    def trace(self, plans: Tensor) -> Tensor:
        """The states along one plan for each problem, the start included: [steps + 1, problems, columns]."""
        states = [self.start[:, None]]
        for action in plans.transpose(0, 1):
            states.append(self.step(states[-1], action[:, None]).state)
        return torch.stack(states)[:, :, 0]

    def best(self, plans: Tensor, returns: Tensor) -> Plan:
        value, winner = returns.max(1)
        actions = plans[:, torch.arange(len(winner), device=winner.device), winner].transpose(0, 1)
        return Plan(actions, value, torch.full_like(winner, self.horizon))


def _while(alive: Tensor | None, value: Tensor) -> Tensor:
    """Whatever a model makes up after an episode's end, NaN included, counts for nothing."""
    return value if alive is None else (alive * value).masked_fill_(alive.logical_not(), 0)


class Planner(Protocol):
    def __call__(self, problem: Problem, generator: Generator, guesses: Tensor | None = None) -> Plan:
        """`guesses`, [horizon, problems, any number, columns], are plans worth trying."""
