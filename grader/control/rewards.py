"""A user's reward function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.core.codec import Codec
from grader.core.errors import InputError
from grader.core.task import Task

RewardFunction = Callable[[Any, Any, Any], Any]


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
