"""Which actions an environment allows in a state, learned from its masks, so that plans keep to them."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from grader.core.action_masks import nearest_allowed
from grader.models.features import Features
from grader.models.surrogate import Surrogate

UPDATES = 150  # each round


@dataclass(frozen=True)
class MaskModel:
    """A forbidden action is never taken, so the world model alone would make up what it does."""

    features: Features  # of the state
    levels: list[int]  # of the action columns
    network: Surrogate | None = None

    def fitted(self, states: Tensor, masks: Tensor) -> Self:
        """The model after more learning from [rows, state columns] and their [rows, values] of masks."""
        self.features.calibrate(states)
        network = Surrogate.fit(self.features(states.T).T, masks, UPDATES, self.network)
        return replace(self, network=network.to(states.device))

    def __call__(self, states: Tensor) -> Tensor:
        """The likeliest masks of [..., state columns]."""
        assert self.network is not None
        features = self.features(states.reshape(-1, states.shape[-1]).T).T
        return (self.network(features) > 0.5).view(*states.shape[:-1], -1)

    def to(self, device: torch.device) -> Self:
        return replace(
            self, features=self.features.to(device), network=self.network and self.network.to(device)
        )

    def correct(self, states: Tensor, actions: Tensor) -> Tensor:
        """The actions that would really be taken in these states."""
        return nearest_allowed(actions, self(states), self.levels)
