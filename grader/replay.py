"""The steps that an agent has taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from grader.factors import Factors
from grader.transitions import Transitions


@dataclass(frozen=True)
class Replay:
    """Row i of each array is one step, oldest first."""

    inputs: np.ndarray  # the state, then the action
    targets: np.ndarray  # the next state, the reward and termination; NaN where a log did not record them
    goals: np.ndarray
    episodes: np.ndarray
    elapsed: np.ndarray  # steps before this one in its episode
    planned: np.ndarray  # false for a random action

    @classmethod
    def empty(cls, factors: Factors, goal_width: int) -> Self:
        widths = len(factors.causes.levels), len(factors.effects.levels), goal_width
        inputs, targets, goals = (np.zeros((0, width)) for width in widths)
        return cls(inputs, targets, goals, np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, bool))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    def online(self) -> Self:
        """Without the steps that came from a log."""
        logged = np.isnan(self.targets[:, -1])
        return self.take(~logged) if logged.any() else self

    def transitions(self, factors: Factors) -> Transitions:
        return Transitions(factors, self.inputs, self.targets, self.episodes)

    def to_plain(self) -> dict[str, Any]:
        return {name: torch.tensor(array) for name, array in vars(self).items()}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        return cls(**{name: tensor.cpu().numpy() for name, tensor in plain.items()})
