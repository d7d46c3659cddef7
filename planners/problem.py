"""What a planner is, what it is given, and what it returns.

Planners work on a batch of problems, such as one for each running episode, and try many candidates for each.
States and actions are float32 tensors of shape [problems, candidates, columns]; states are float64 where
single precision would round their changes away. Candidate plans put time first: [horizon, problems,
candidates, action columns]. Steps are fastest on tensors whose columns each lie together in memory, as those
from `Actions.sample` do.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from grader.planners.options import checked_count


class Step(NamedTuple):
    """What the model predicts for one action of every candidate.

    Attributes:
        state: The next state, [problems, candidates, state columns].
        reward: The reward for this step, [problems, candidates].
        survival: The chance that the episode goes on after this step, [problems, candidates]. It is None if
            the episode always does.
    """

    state: Tensor
    reward: Tensor
    survival: Tensor | None = None


class Plan(NamedTuple):
    """A planner's answer: one sequence of actions for each problem.

    Attributes:
        actions: [problems, horizon, action columns]. The problems come first here, unlike in candidate plans.
        value: The return that the planner expects of each plan, [problems].
        length: How many of each plan's actions are meant, [problems], as integers from 1 to the horizon.
            The actions after them are padding.
    """

    actions: Tensor
    value: Tensor
    length: Tensor


@dataclass(frozen=True)
class Actions:
    """The actions that may be taken, whatever the environment's action space is.

    An action is a row of floats. A categorical column holds the index of its category, so `Discrete(4)` is
    one column with the values 0.0, 1.0, 2.0 and 3.0.

    Attributes:
        levels: For each column, its number of categories, or 0 if it is continuous.
        low: The least value of each column, [action columns]. It is 0 for a categorical one.
        high: The greatest value of each column, [action columns]. It is `levels - 1` for a categorical one.
    """

    levels: tuple[int, ...]
    low: Tensor
    high: Tensor

    @property
    def count(self) -> float:
        """The number of distinct actions, which is infinite if any column is continuous."""
        return prod(self.levels) or inf

    @cached_property
    def categorical(self) -> Tensor:
        """Whether each column is categorical, as booleans of shape [action columns]."""
        return torch.tensor([levels > 0 for levels in self.levels], device=self.low.device)

    @cached_property
    def every(self) -> Tensor:
        """All actions, [count, action columns]. Only for a space whose columns are all categorical."""
        axes = [torch.arange(levels, device=self.low.device) for levels in self.levels]
        return torch.cartesian_prod(*axes).reshape(-1, len(axes)).float()

    def sample(self, shape: tuple[int, ...], generator: Generator) -> Tensor:
        """Draw actions uniformly and independently.

        Args:
            shape: How many to draw. For candidate plans this is (horizon, problems, candidates).
            generator: The source of randomness.

        Returns:
            [*shape, action columns].
        """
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
    """A batch of planning problems that share their dynamics.

    Most planners need three calls: `actions.sample` draws candidate plans, `returns` scores them, and `best`
    turns the winners into a `Plan`. A planner that decides step by step calls `step` itself.

    Attributes:
        start: The state that each problem starts in, [problems, state columns]. It may hold more than the
            environment's state, so pass it on to `step` and do not rely on its columns. Every tensor that a
            planner makes belongs on `start.device`.
        step: The model. It takes states, [problems, candidates, state columns], and actions, [problems,
            candidates, action columns], and returns a `Step`. There may be any number of candidates, but the
            problems must all be there, in the order of `start`.
        actions: The actions that may be taken.
        horizon: How many steps a plan has.
        discount: The reward of step t counts `discount ** t` times.
        steps_left: How many steps each episode has left, [problems]. Later rewards do not count. It is None
            if every episode outlasts the horizon.
        ceiling: No step pays more than this, which lets a search stop early.
        identify: Takes states, [problems, candidates, state columns], to the columns that tell them apart. A
            search may treat two states as the same if they are equal under this.
        tail: The terminal value. It takes the states at the horizon, [problems, candidates, state columns],
            to the return that is still to come, [problems, candidates]. It is None if there is no such value.
    """

    start: Tensor
    step: Callable[[Tensor, Tensor], Step]
    actions: Actions
    horizon: int
    discount: float = 1.0
    steps_left: Tensor | None = None
    ceiling: float = inf
    identify: Callable[[Tensor], Tensor] = lambda state: state
    tail: Callable[[Tensor], Tensor] | None = None

    def roll_out(self, plans: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run candidate plans through the model. `returns` adds the terminal value to this.

        Args:
            plans: [steps, problems, candidates, action columns].

        Returns:
            Three tensors. The first is the discounted sum of rewards, [problems, candidates]. The second, of
            the same shape, is the weight of whatever follows: the discount by then, times the chance that the
            episode is still going. The third is the last state, [problems, candidates, state columns].
        """
        state = self.start[:, None].expand(-1, plans.shape[2], -1)
        total = state.new_zeros(plans.shape[1:3])
        alive: Tensor | None = None  # None while nothing can have ended
        for t, action in enumerate(plans):
            state, reward, survival = self.step(state, action)
            if self.steps_left is not None:
                alive = _if_alive(alive, (self.steps_left > t).float().unsqueeze(1))
            total.add_(_if_alive(alive, reward), alpha=self.discount**t)
            if survival is not None:
                alive = _if_alive(alive, survival)
        return total, _if_alive(alive, torch.full_like(total, self.discount ** len(plans))), state

    def returns(self, plans: Tensor) -> Tensor:
        """Score candidate plans, allowing for the discount, termination, `steps_left` and `tail`.

        Args:
            plans: [horizon, problems, candidates, action columns].

        Returns:
            The return of each plan, [problems, candidates]. It is -inf where the model's prediction is not
            finite, so that such a plan never wins.
        """
        total, weight, state = self.roll_out(plans)
        # Zero times the state carries a NaN in the state over into the return.
        total = total + _if_alive(weight, 0 * state.sum(-1) + (self.tail(state) if self.tail else 0))
        return total.float().nan_to_num(-inf, -inf, -inf)

    def trace(self, plans: Tensor) -> Tensor:
        """Predict the states along one plan for each problem.

        Args:
            plans: [problems, steps, action columns], as in `Plan.actions`.

        Returns:
            The start and the state after each action, [steps + 1, problems, state columns].
        """
        states = [self.start[:, None]]
        for action in plans.transpose(0, 1):
            states.append(self.step(states[-1], action[:, None]).state)
        return torch.stack(states)[:, :, 0]

    def best(self, plans: Tensor, returns: Tensor) -> Plan:
        """Pick each problem's best candidate.

        Args:
            plans: [horizon, problems, candidates, action columns].
            returns: Their scores, [problems, candidates].

        Returns:
            The plan with the highest score for each problem, at its full length.
        """
        value, winner = returns.max(1)
        actions = plans[:, torch.arange(len(winner), device=winner.device), winner].transpose(0, 1)
        return Plan(actions, value, torch.full_like(winner, self.horizon))


def _if_alive(alive: Tensor | None, value: Tensor) -> Tensor:
    """Whatever a model makes up after an episode's end, NaN included, counts for nothing."""
    return value if alive is None else (alive * value).masked_fill_(alive.logical_not(), 0)


class Planner(ABC):
    """Finds a good sequence of actions for each problem in a batch. A subclass overrides `__call__`.

    The constructor of a subclass gets the user's `planner.options` as keywords. It also gets the settings
    `planner.samples` and `planner.iterations`, if it has arguments of those names.

    Args:
        samples: How many candidates are tried at once for each problem.

    Attributes:
        samples: How many candidates it steps at once. The controller sizes its batches of problems by this.
        refines: Whether it improves on guesses. If so, it is given the rest of its last plan as a warm start,
            or the policy's proposals where there is no last plan.
        exhaustive: Whether it tries every categorical action, so that a plan may be followed to its end.
    """

    samples: int = 700
    refines: bool = False
    exhaustive: bool = False

    def __init__(self, samples: int = 700) -> None:
        self.samples = checked_count("samples", samples)

    @abstractmethod
    def __call__(self, problem: Problem, generator: Generator, guesses: Tensor | None = None) -> Plan:
        """Make a plan for each problem in the batch. Gradients are switched off during the call.

        Args:
            problem: The starts, the dynamics and the actions that may be taken.
            generator: The source of every random draw, so that a seeded run can be repeated. It is on the
                same device as the problem.
            guesses: Plans that are worth trying, [horizon, problems, guesses, action columns], with the most
                promising first. A planner gets them only if `refines` is true, and not on every call.

        Returns:
            The chosen actions and their value. `problem.best` builds this from scored candidates.
        """
