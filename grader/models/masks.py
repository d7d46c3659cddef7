"""Which actions an environment allows in a state, learned from its masks, so that plans keep to them."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from grader.core.action_masks import nearest_allowed
from grader.models.features import Features
from grader.models.surrogate import Surrogate

UPDATES = 150  # each round
MOST_ROWS = 1024
SWAYS = 0.01  # the masks follow a column if other values of it change this share of them


@dataclass(frozen=True)
class MaskModel:
    """A forbidden action is never taken, so the world model alone would make up what it does."""

    features: Features  # of the state
    levels: list[int]  # of the action columns
    network: Surrogate | None = None
    reads: tuple[int, ...] = ()  # the state columns that the masks follow

    def fitted(self, states: Tensor, masks: Tensor) -> Self:
        """The model after more learning from [rows, state columns] and their [rows, values] of masks."""
        self.features.calibrate(states)
        network = Surrogate.fit(self.features(states.T).T, masks, UPDATES, self.network)
        model = replace(self, network=network.to(states.device))
        rows = states[:: len(states) // MOST_ROWS + 1]
        masks, others = model(rows), rows.roll(len(rows) // 2, 0)
        swapped = (
            others.where(own, rows) for own in torch.eye(rows.shape[1], dtype=torch.bool, device=rows.device)
        )
        sways = [float((model(each) != masks).any(1).float().mean()) for each in swapped]
        return replace(model, reads=tuple(column for column, sway in enumerate(sways) if sway > SWAYS))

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
