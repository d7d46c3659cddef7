"""Steps as flat rows: what discovery and the models learn from."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from grader.core.factors import Factors


@dataclass(frozen=True)
class Transitions:
    """Row i is one step. Values are finite, and categorical columns hold indices from 0."""

    factors: Factors
    inputs: np.ndarray  # [rows, cause columns]: the state, then the action
    targets: np.ndarray  # [rows, effect columns]: the next state, then the outcomes
    episodes: np.ndarray  # [rows], integer ids

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: np.ndarray | slice) -> Self:
        """The steps that `rows` picks, as indices, a Boolean mask or a slice."""
        return type(self)(self.factors, self.inputs[rows], self.targets[rows], self.episodes[rows])

    def select(self, names: Collection[str]) -> Self:
        """The same steps with only the factors in `names`."""
        causes, effects = (
            np.isin(side.names, list(names))[side.owner]
            for side in (self.factors.causes, self.factors.effects)
        )
        return type(self)(
            self.factors.select(names), self.inputs[:, causes], self.targets[:, effects], self.episodes
        )
