"""The goal-conditioned policy pi(action | state, goal, graph)."""

from itertools import pairwise
from math import log, pi

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from grader.models.features import Features
from grader.models.mechanisms import initial


class Policy(nn.Module):
    """Reads a state and a goal side by side in one row, and of the state only the columns in `reads`."""

    reads: Tensor
    low: Tensor
    high: Tensor
    categorical: Tensor
    padding: Tensor

    def __init__(
        self,
        levels: np.ndarray,
        actions: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        width: int,
        generator: Generator,
    ) -> None:
        """`levels` and `actions` count the categories of each input column and action column."""
        super().__init__()
        self.features = Features(levels)
        # Each action column has a logit for each value; a continuous one uses two, as mean and noise.
        values = np.arange(max(2, actions.max()))
        sizes = [len(self.features), width, width, len(actions) * len(values)]
        self.weights = nn.ParameterList(
            initial(generator, after, before, fan_in=fan_in)
            for (before, after), fan_in in zip(
                pairwise(sizes), (len(levels), width / 2, 100 * width), strict=True
            )
        )
        self.biases = nn.ParameterList(nn.Parameter(torch.zeros(size, 1)) for size in sizes[1:])
        self.register_buffer("reads", torch.ones(len(levels), 1))
        padding = np.where(values < np.maximum(actions, 1)[:, None], 0, -np.inf)
        for name, value in {"low": low, "high": high, "padding": padding}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32)[..., None], persistent=False)
        self.register_buffer("categorical", torch.tensor(actions > 0)[:, None], persistent=False)

    def forward(self, situations: Tensor) -> Tensor:
        """The likeliest action for each row: [rows, state and goal columns] to [rows, action columns]."""
        return self.sample(situations.T).T

    def sample(self, situations: Tensor, generator: Generator | None = None) -> Tensor:
        """[columns, rows] to [action columns, rows]; with no generator, the likeliest action."""
        logits, mean, log_noise = self._distribution(situations)
        if generator is not None:
            logits = logits - torch.empty_like(logits).exponential_(generator=generator).log()
            mean = mean + log_noise.exp() * torch.empty_like(mean).normal_(generator=generator)
        value = self.low + (mean.clamp(-1, 1) + 1) / 2 * (self.high - self.low)
        return torch.where(self.categorical, logits.max(1).indices, value)

    def log_likelihood(self, situations: Tensor, actions: Tensor) -> Tensor:
        """One for each row. Continuous actions are measured in half-ranges."""
        logits, mean, log_noise = self._distribution(situations)
        chosen = logits.log_softmax(1).gather(1, (actions * self.categorical).long()[:, None])[:, 0]
        error = 2 * (actions - self.low) / (self.high - self.low).clamp(min=1e-12) - 1 - mean
        density = -0.5 * (error / log_noise.exp()).square() - log_noise - 0.5 * log(2 * pi)
        return chosen.where(self.categorical, density).sum(0)

    def _distribution(self, situations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = self.features(situations) * self.reads[self.features.source]
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = torch.addmm(bias, weight, functional.relu(hidden) if layer else hidden)
        outputs = hidden.float().unflatten(0, self.padding.shape[:2])
        return outputs + self.padding, outputs[:, 0], 1.5 * outputs[:, 1].tanh() - 1
