"""The value of a state, which lets a plan see past its horizon."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Generator, Tensor, nn

from grader.models.features import Features
from grader.models.mechanisms.base import Sizes
from grader.models.mechanisms.perceptrons import Perceptrons


class Critic(nn.Module):
    """Reads only the columns in `reads`, and stays within what the rewards can add up to."""

    reads: Tensor
    bounds: Tensor
    extent: Tensor  # the lowest and highest of each column in states from which an episode went on

    def __init__(self, levels: np.ndarray, width: int, generator: Generator) -> None:
        super().__init__()
        self.features = Features(levels)
        self.network = Perceptrons(Sizes(1, 1, len(self.features), len(levels), 1), generator, width)
        self.register_buffer("reads", torch.ones(1, len(levels), 1))
        self.register_buffer("bounds", torch.zeros(2))
        self.register_buffer(
            "extent", torch.tensor([-torch.inf, torch.inf]).view(2, 1, 1).repeat(1, len(levels), 1).double()
        )

    def bind(self) -> Callable[[Tensor], Tensor]:
        """From [state columns, rows] to a logit for each row, of its value's place between the bounds."""
        network = self.network.bind(slice(None), None, self.features.source, self.reads)
        read = self.features.reader()
        return lambda states: network(read(states)).flatten()

    def value(self, logits: Tensor) -> Tensor:
        return self.bounds[0].lerp(self.bounds[1], logits.sigmoid())

    def place(self, values: Tensor) -> Tensor:
        """From 0 to 1, between the bounds."""
        return ((values - self.bounds[0]) / (self.bounds[1] - self.bounds[0]).clamp(min=1e-12)).clamp(0, 1)
