"""A small network in place of a function of the environment, so that plans and saved runs need no code."""

from dataclasses import dataclass
from math import cos, pi
from typing import Self

import torch
from torch import Generator, Tensor
from torch.nn import functional

WIDTH, BATCH, LEARNING_RATE = 64, 256, 0.02


@dataclass(frozen=True)
class Surrogate:
    """A perceptron with two hidden layers, from [rows, features] to [rows, outputs] of values from 0 to 1."""

    weights: list[Tensor]  # each layer's matrix, then its bias

    @classmethod
    def fit(cls, features: Tensor, targets: Tensor, updates: int, start: Self | None = None) -> Self:
        """Minimise the cross-entropy, on the CPU and with a fixed seed.

        Args:
            features: [rows, features], of about unit size.
            targets: [rows, outputs], from 0 to 1.
            updates: Gradient steps.
            start: An earlier fit to go on from.
        """
        with torch.inference_mode(False), torch.enable_grad():
            generator = Generator().manual_seed(0)
            features, targets = features.float().cpu().clone(), targets.float().cpu().clone()
            sizes = features.shape[1], WIDTH, WIDTH, targets.shape[1]
            weights = [weight.cpu().clone() for weight in start.weights] if start else []
            for before, after in zip(sizes, sizes[1:] if start is None else (), strict=False):
                weights += [torch.randn(after, before, generator=generator) / before**0.5, torch.zeros(after)]
            network = cls([weight.requires_grad_() for weight in weights])
            optimizer = torch.optim.Adam(weights, fused=True)
            for update in range(updates):
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * cos(pi / 2 * update / updates) ** 2
                rows = torch.randint(len(features), (BATCH,), generator=generator)
                optimizer.zero_grad()
                logits = network._logits(features[rows])
                functional.binary_cross_entropy_with_logits(logits, targets[rows]).backward()
                optimizer.step()
        return cls([weight.detach() for weight in weights])

    def __call__(self, features: Tensor) -> Tensor:
        return self._logits(features.float()).sigmoid()

    def to(self, device: torch.device) -> Self:
        return type(self)([weight.to(device) for weight in self.weights])

    def _logits(self, hidden: Tensor) -> Tensor:
        for layer in range(0, len(self.weights), 2):
            hidden = functional.leaky_relu(hidden) if layer else hidden
            hidden = functional.linear(hidden, *self.weights[layer : layer + 2])
        return hidden
