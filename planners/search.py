"""Beam search over categorical actions that drops states already seen."""

from dataclasses import dataclass
from functools import lru_cache
from math import inf

import torch
from torch import Generator, Tensor

from grader.planners.problem import Plan, Problem


@dataclass(frozen=True)
class Search:
    """Tries every action from the best `samples / actions` new states of each depth.

    While that beam holds all new states, this is breadth-first search. So that paths of different lengths
    compare, a path is valued as if its last reward went on to the horizon, unless the episode ends.
    """

    samples: int

    def __call__(self, problem: Problem, generator: Generator, guesses: Tensor | None = None) -> Plan:
        options = problem.actions.every
        count, problems, device = len(options), len(problem.start), options.device
        width = max(1, self.samples // count)
        discounts = [problem.discount**t for t in range(problem.horizon)]
        rows = torch.arange(problems, device=device)[:, None]

        state, paths = problem.start[:, None], rows.new_zeros(problems, 1, problem.horizon)
        total, alive = state.new_zeros(problems, 1), state.new_ones(problems, 1)
        seen = _fingerprint(problem.identify(state))
        best_value, best_path, best_length = total - inf, paths, torch.ones_like(rows)

        for t, discount in enumerate(discounts):
            beam = state.shape[1]
            actions = options.repeat(beam, 1).expand(problems, -1, -1)
            state, reward, survival = problem.step(state.repeat_interleave(count, 1), actions)
            if problem.steps_left is not None:
                alive = alive * (problem.steps_left > t)[:, None]
            alive = alive.repeat_interleave(count, 1)
            total = total.repeat_interleave(count, 1) + discount * alive * reward
            keys = _fingerprint(problem.identify(state))
            usable = (alive > 0) & keys.isfinite()
            alive = alive if survival is None else alive * survival
            remaining = sum(discounts[t + 1 :])
            value = (total + remaining * alive * reward).nan_to_num(-inf, -inf, -inf).where(usable, -inf)

            top, winner = value.max(1, keepdim=True)
            better = top > best_value
            winning_path = paths[rows, winner // count]
            winning_path[..., t] = winner % count
            best_path = winning_path.where(better[..., None], best_path)
            best_value, best_length = top.maximum(best_value), best_length.masked_fill(better, t + 1)

            hopeful = (alive > 0.01) & (total + remaining * alive * problem.ceiling > best_value)
            kept, fresh = _best_unseen(keys, value.where(hopeful, -inf), seen, width)
            if fresh.is_cpu:  # on an accelerator, looking would stall it, so the shapes stay fixed
                needed = int(fresh.sum(1).max())
                if not needed:
                    break
                kept, fresh = kept[:, :needed], fresh[:, :needed]
            state, total, alive = state[rows, kept], total[rows, kept], alive[rows, kept].where(fresh, 0)
            paths = paths[rows, kept // count]
            paths[..., t] = kept % count
            seen = torch.cat([seen, keys[rows, kept].where(fresh, inf)], 1).sort().values
        return Plan(options[best_path[:, 0]], best_value[:, 0], best_length[:, 0])


def _best_unseen(keys: Tensor, value: Tensor, seen: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The indices of the best candidates with distinct keys outside `seen`, and which of them are real."""
    keys, order = keys.sort()
    value = value.gather(1, order)
    first = keys != keys.roll(1, 1)
    first[:, 0] = True
    group = first.cumsum(1) - 1
    group_best = torch.full_like(value, -inf).scatter_reduce_(1, group, value, "amax")
    places = torch.arange(keys.shape[1], device=keys.device).where(value == group_best.gather(1, group), 0)
    chosen = torch.zeros_like(group).scatter_reduce_(1, group, places, "amax")
    keys = keys.gather(1, chosen)
    known = seen.gather(1, torch.searchsorted(seen, keys).clamp_(max=seen.shape[1] - 1)) == keys
    top = group_best.masked_fill(known, -inf).topk(min(width, keys.shape[1]))
    return order.gather(1, chosen.gather(1, top.indices)), top.values > -inf


def _fingerprint(states: Tensor) -> Tensor:
    """One number for each state; exact for small integers, which float64 sums without rounding."""
    return (states.double() * _multipliers(states.shape[-1], states.device)).sum(-1)


@lru_cache(maxsize=16)
def _multipliers(columns: int, device: torch.device) -> Tensor:
    return torch.randint(2**38, (columns,), generator=Generator().manual_seed(0)).double().to(device)
