"""The steps that an agent has taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from grader.core.factors import Factors
from grader.core.transitions import Transitions
from grader.data.outliers import AT_REST, find_outliers, find_outlying_rewards

JITTER = 1e-3


@dataclass(frozen=True)
class Replay:
    """Row i of each array is one step, oldest first."""

    inputs: np.ndarray  # the state, then the action
    targets: np.ndarray  # the next state, the reward and termination; NaN where a log did not record them
    goals: np.ndarray
    episodes: np.ndarray
    elapsed: np.ndarray  # steps before this one in its episode
    planned: np.ndarray  # false for a random action
    masks: np.ndarray  # the actions that were allowed; it has no columns if the environment never said

    @classmethod
    def empty(cls, factors: Factors, goal_width: int) -> Self:
        widths = len(factors.causes.levels), len(factors.effects.levels), goal_width
        inputs, targets, goals = (np.zeros((0, width)) for width in widths)
        numbers = np.zeros(0, np.int64)
        return cls(inputs, targets, goals, numbers, numbers, np.zeros(0, bool), np.zeros((0, 0), bool))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        width = max(part.masks.shape[1] for part in parts)
        parts = [
            part if part.masks.shape[1] == width else replace(part, masks=np.ones((len(part), width), bool))
            for part in parts
        ]
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def states(self) -> np.ndarray:
        """The state before each step."""
        return self.inputs[:, : self.next_states.shape[1]]

    @property
    def actions(self) -> np.ndarray:
        """The action of each step."""
        return self.inputs[:, self.next_states.shape[1] :]

    @property
    def next_states(self) -> np.ndarray:
        """The state after each step."""
        return self.targets[:, :-2]

    @property
    def rewards(self) -> np.ndarray:
        """The reward of each step."""
        return self.targets[:, -2]

    @property
    def terminated(self) -> np.ndarray:
        """1 for a step that ended its episode, other than by a time limit or by reaching a goal."""
        return self.targets[:, -1]

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    def online(self) -> Self:
        """Without the steps that came from a log."""
        logged = np.isnan(self.terminated)
        return self.take(~logged) if logged.any() else self

    def least_changes(self) -> np.ndarray:
        """For each state column, the jitter that is no change: a tiny share of its changes."""
        sizes = np.nan_to_num(np.abs(self.next_states - self.states))
        return np.maximum(JITTER * (sizes**2).sum(0) / (sizes.sum(0) + 1e-300), AT_REST)

    def changes(self) -> np.ndarray:
        """Which state columns each step changes, [steps, columns]."""
        return np.abs(self.next_states - self.states) > self.least_changes()

    def outliers(self, factors: Factors) -> np.ndarray:
        """For each step, whether it holds a faulty reading of the state, the action or the reward."""
        faulty = find_outliers(self.transitions(factors))
        rewards = np.where(faulty, np.nan, self.rewards)
        return faulty | find_outlying_rewards(self.inputs, rewards, self.terminated == 1)

    def transitions(self, factors: Factors) -> Transitions:
        return Transitions(factors, self.inputs, self.targets, self.episodes)

    def to_plain(self) -> dict[str, Any]:
        return {name: torch.tensor(array) for name, array in vars(self).items()}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        arrays = {name: tensor.cpu().numpy() for name, tensor in plain.items()}
        return cls(**{"masks": np.zeros((len(arrays["inputs"]), 0), bool)} | arrays)  # new in format 4
