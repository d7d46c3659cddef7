"""From real or imagined steps to n-step backups, with hindsight relabelling (Andrychowicz et al., 2017)."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from grader.control.imagination import Imagination, Trajectories
from grader.control.objective import Objective
from grader.data.replay import Replay

IDLE_GOALS = 0.15  # the share of the hindsight goals that are kept although nothing moved
SHORTLY, EVENTFUL = 8, 0.7  # steps before a change in the achieved goal, and their least share of the backups


class Backups(NamedTuple):
    """Rows to learn from: Q(features, action) = reward + discount x V(next features)."""

    features: Tensor
    numbers: Tensor  # the action's continuous columns, from -1 to 1
    indices: Tensor  # its categorical ones
    reward: Tensor
    discount: Tensor
    next_features: Tensor
    allowed: Tensor  # the action masks before and after, [rows, 2, values]; no values if there are none

    def sample(self, count: int, generator: Generator) -> Self:
        """`count` rows, drawn with replacement by `generator`."""
        rows = torch.randint(len(self.reward), (count,), generator=generator, device=self.reward.device)
        return type(self)(*(part.index_select(0, rows) for part in self))


class Source(NamedTuple):
    """The real steps of a round, and how backups are drawn from them."""

    steps: Trajectories
    sure: Tensor  # whether the model is sure of each
    interest: Tensor  # how much more often than others each is drawn
    idle: float  # the share after which the achieved goal stays as it is for a while

    @classmethod
    def of(cls, steps: Trajectories, sure: Tensor, objective: Objective) -> Self:
        """Where the goal of `objective` mostly rests, the few `steps` that move it get most backups."""
        events = eventful(steps, objective)
        idle = 1 - float(events.float().mean())
        return cls(
            steps, sure, (events * idle / (1.001 - idle) * EVENTFUL / (1 - EVENTFUL)).clamp(min=1), idle
        )


def real_trajectories(replay: Replay, objective: Objective) -> Trajectories:
    """The steps of `replay` by episode, with the rewards that `objective` pays.

    A missing step parts an episode.
    """
    steps, known = replay.take(np.argsort(replay.episodes, kind="stable")), objective.known
    ends = np.flatnonzero(np.r_[(np.diff(steps.episodes) != 0) | (np.diff(steps.elapsed) != 1), True])
    states, actions, after, goals = map(
        known.as_tensor, (steps.states, steps.actions, steps.next_states, steps.goals)
    )
    rewards = (
        objective.given(states, actions, after) if known.reward else known.as_tensor(steps.rewards).float()
    )
    ended, last = (
        torch.tensor(a, device=known.device)
        for a in (steps.terminated == 1, ends.repeat(np.diff(np.r_[-1, ends])))
    )
    return Trajectories(states, actions, after, goals, rewards, ended, last)


def highest_value(steps: Trajectories, discount: float) -> float:
    """A value somewhat above the best discounted return in `steps`.

    No backup exceeds it. Otherwise an error at the edge of the data can feed on itself through imagined
    steps.
    """
    rows = torch.arange(len(steps.last), device=steps.last.device)
    usual = torch.zeros_like(steps.rewards).scatter_reduce(
        0, steps.last, steps.rewards, "mean", include_self=False
    )
    returns, span = steps.rewards + usual * ~steps.ended * discount / (1 - discount), 1
    while (further := rows + span <= steps.last).any():  # each pass doubles the steps that are summed
        returns, span = returns + discount**span * returns.roll(-span) * further, 2 * span
    return float(returns.max() + returns.std(correction=0).maximum(returns.max().abs() / 2))


def relabel(
    steps: Trajectories,
    rows: Tensor,
    objective: Objective,
    later: float,
    anywhere: float,
    generator: Generator,
) -> Tensor:
    """Choose a goal for some steps.

    Args:
        steps: Real or imagined steps.
        rows: Those that need a goal.
        objective: Says what goal a state achieves.
        later: The share that get a later state of their own episode, as often near as far.
        anywhere: The share that get a state from any episode.
        generator: The source of these choices.

    Returns:
        A goal for each row. The rest get one that the task set.
    """
    if objective.goal is None:
        return steps.goals[rows]
    kind, when, where, luck = torch.rand(4, len(rows), generator=generator, device=rows.device)
    future = (rows + ((steps.last[rows] - rows + 2) ** when).long() - 1).minimum(steps.last[rows])
    other = (where * (len(steps.last) - 1)).long()
    achieved = objective.achieved(steps.next_states[future.where(kind < later, other)])
    # A goal that is met by doing nothing teaches the policy to keep away from what it should move.
    idle = ((achieved - objective.achieved(steps.states[rows])).abs() <= objective.least_change).all(1)
    kept = (kind < later + anywhere) & ~(idle & (luck > IDLE_GOALS))
    return achieved.where(kept[:, None], steps.goals[other if anywhere else rows])


def eventful(steps: Trajectories, objective: Objective) -> Tensor:
    """Which of `steps` come shortly before a change in the achieved goal, by `objective`.

    All, if there is none.
    """
    if objective.goal is None:
        return torch.ones_like(steps.ended)
    changes = objective.achieved(steps.next_states) - objective.achieved(steps.states)
    so_far = pad((changes.abs() > objective.least_change).any(1).cumsum(0), (1, 0))
    rows = torch.arange(len(changes), device=changes.device)
    return so_far[(rows + SHORTLY).minimum(steps.last) + 1] > so_far[rows]


def n_step_backups(
    steps: Trajectories, rows: Tensor, goals: Tensor, n: int, imagination: Imagination
) -> Backups:
    """Sum up to `n` rewards from each of the `rows` of `steps`, for `goals`, with no importance weights."""
    known, objective = imagination.known, imagination.objective
    assert known.policy is not None
    ahead, last = torch.arange(n, device=rows.device), steps.last[rows, None]
    window = (rows[:, None] + ahead).minimum(last).flatten()
    outcome = (
        steps.next_states[window],
        goals.repeat_interleave(n, 0),
        steps.rewards[window],
        steps.ended[window],
    )
    rewards, ended = (part.view(-1, n) for part in objective.pay(*outcome))
    counts = (rows[:, None] + ahead <= last) & (ended.cumsum(1) == ended.long())
    length, goes_on = counts.sum(1), ~(ended & counts).any(1)
    # After an ending no value is read, so the policy learns at the first state instead.
    states = steps.states[rows]
    after = steps.next_states[rows + length - 1].where(goes_on[:, None], states)
    allowed = (
        known.masks(torch.stack([states, after], 1)) if known.masks else counts[:, None, :0].expand(-1, 2, -1)
    )
    return Backups(
        known.policy.encoder(states, goals),
        *known.policy.standardise(steps.actions[rows]),
        (rewards * counts) @ objective.discount**ahead,
        goes_on * objective.discount**length,
        known.policy.encoder(after, goals),
        allowed,
    )


@torch.no_grad()
def draw_backups(source: Source, imagination: Imagination, count: int, generator: Generator) -> Backups:
    """Mix real steps with the policy's imagined ones, as far as the model is trusted.

    Args:
        source: The real steps. Imagined trajectories start from them.
        imagination: The model, the objective and the policy.
        count: About how many rows to make.
        generator: The source of all randomness.

    Returns:
        The backups.
    """
    known, objective = imagination.known, imagination.objective
    settings, (real, sure, interest, idle) = known.config.policy, source

    hindsight = settings.hindsight * (1 + 1.5 * idle)

    def starts(count: int, weights: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.multinomial(weights * interest, count, replacement=True, generator=generator)
        return rows, relabel(real, rows, objective, hindsight, settings.random_goals, generator)

    length = min(settings.rollout, known.task.time_limit or settings.rollout)
    imagined_share = settings.imagined * known.trust
    rollouts = int(count * imagined_share * sure.float().mean()) // length
    # What is never imagined keeps its whole share among the real steps.
    real_rows = starts(max(1, count - rollouts * length), 1 - 0.999 * imagined_share * sure)
    parts = [n_step_backups(real, *real_rows, settings.n_step, imagination)]
    if rollouts >= known.model.members:
        rows, goals = starts(rollouts, sure.float())
        whole = imagination.follow_policy(real.states[rows], goals, length, generator)
        imagined, happens = imagination.while_sure(*whole, length)
        rows = happens.nonzero()[:, 0]
        relabelled = relabel(imagined, rows, objective, hindsight, 0, generator)
        parts.append(n_step_backups(imagined, rows, relabelled, settings.n_step, imagination))
    return Backups._make(map(torch.cat, zip(*parts, strict=True)))
