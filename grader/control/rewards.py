"""A user's reward function, and what the rewards seen so far say about endings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.core.codec import Codec
from grader.core.errors import InputError
from grader.core.task import Task
from grader.data.replay import Replay

RewardFunction = Callable[[Any, Any, Any], Any]
RARELY = 0.05


def ask_reward(task: Task, reward: RewardFunction, state: Tensor, action: Tensor, after: Tensor) -> Tensor:
    """A user's function on [columns, rows], which it gets as batches in the form of the task's spaces."""

    def native(codec: Codec, columns: Tensor) -> Any:
        rows = columns[: codec.width].T + columns.new_tensor(codec.offsets)
        return codec.build(lambda leaf, own: rows[:, own].reshape(len(rows), *leaf.shape))

    given = reward(native(task.states, state), native(task.actions, action), native(task.states, after))
    rewards = torch.as_tensor(given, dtype=state.dtype, device=state.device)
    if rewards.numel() != state.shape[1]:
        raise InputError(
            f"the reward function got {state.shape[1]} rows but returned {rewards.numel()} values"
        )
    return rewards.flatten()


@torch.no_grad()
def ask_one_reward(task: Task, reward: RewardFunction, dtype: torch.dtype, *step: np.ndarray) -> float:
    """For one state row, action row and next state row."""
    return float(ask_reward(task, reward, *(torch.tensor(row[:, None], dtype=dtype) for row in step)))


@torch.no_grad()
def living_bonus(
    task: Task, replay: Replay, reward: RewardFunction | None, as_tensor: Callable[[np.ndarray], Tensor]
) -> float:
    """What to add to every reward, so that a penalised ending is no escape from the cost of going on.

    A value looks past the time limit, where enough small costs outweigh any penalty. So if endings pay less
    than other steps hardly ever do, costs are counted from their mean.
    """
    steps = replay.online()
    ended, paid = steps.terminated == 1, steps.rewards
    if ended.all() or not ended.any():
        return 0.0
    if reward is not None:
        inputs, after = as_tensor(steps.inputs.T), as_tensor(steps.targets.T)
        paid = ask_reward(task, reward, inputs, inputs[task.factors.state_width :], after).cpu().numpy()
    penalised = np.quantile(paid[ended], 1 - RARELY) < np.quantile(paid[~ended], RARELY)
    return max(0.0, -float(paid[~ended].mean())) if penalised else 0.0
