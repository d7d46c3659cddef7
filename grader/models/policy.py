"""The goal-conditioned policy pi(action | state, goal, graph)."""

from collections.abc import Callable
from math import log, pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from grader.codec import Codec
from grader.factors import Side
from grader.models.features import Features
from grader.models.mechanisms import Perceptrons


class Choice(NamedTuple):
    """A distribution over each action column. Continuous ones are measured in half-ranges from the middle."""

    logits: Tensor  # [columns, values, rows]
    mean: Tensor  # [columns, rows]
    log_noise: Tensor


class Policy(nn.Module):
    """A network for each action factor, over a row that holds a state and a goal.

    As in the world model, a network sees only the columns that its row of `reads` allows.
    """

    reads: Tensor
    outputs: Tensor
    padding: Tensor
    low: Tensor
    high: Tensor
    categorical: Tensor

    def __init__(
        self, levels: np.ndarray, actions: Side, codec: Codec, width: int, generator: Generator
    ) -> None:
        """`levels` counts the categories of each input column."""
        super().__init__()
        self.features, self.all_categorical = Features(levels), bool(actions.levels.all())
        # Each action column has a logit for each value; a continuous one uses two, as mean and noise.
        values = np.arange(max(2, actions.levels.max()))
        size = len(values) * max(map(len, actions.columns))
        outputs = np.zeros((codec.width, len(values)), dtype=np.int64)
        for factor, columns in enumerate(actions.columns):
            outputs[columns] = factor * size + np.arange(len(columns) * len(values)).reshape(-1, len(values))
        self.heads = Perceptrons(
            (len(actions.names), 1), len(self.features), len(levels), width, size, generator
        )
        self.register_buffer("reads", torch.ones(len(actions.names), len(levels)))
        padding = np.where(values < np.maximum(actions.levels, 1)[:, None], 0, -np.inf)
        for name, value in {"low": codec.low, "high": codec.high, "padding": padding}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32)[..., None], persistent=False)
        self.register_buffer("outputs", torch.tensor(outputs.ravel()), persistent=False)
        self.register_buffer("categorical", torch.tensor(actions.levels > 0)[:, None], persistent=False)

    def forward(self, situations: Tensor) -> Tensor:
        """The likeliest action for each row: [rows, state and goal columns] to [rows, action columns]."""
        return self.draw(self.bind()(situations.T)).T

    def bind(self) -> Callable[[Tensor], Choice]:
        """The distribution for [state and goal columns, rows], under the present weights."""
        network = self.heads.bind(slice(None), None, self.features.source, self.reads[..., None])

        def choice(situations: Tensor) -> Choice:
            outputs = network(self.features(situations)).flatten(0, 2).float().index_select(0, self.outputs)
            outputs = outputs.unflatten(0, self.padding.shape[:2])
            return Choice(outputs + self.padding, outputs[:, 0], 1.5 * outputs[:, 1].tanh() - 1)

        return choice

    def draw(self, choice: Choice, generator: Generator | None = None, heat: Tensor | float = 1.0) -> Tensor:
        """[action columns, rows]: the likeliest action, plus `heat` times noise from `generator`."""
        logits, mean, log_noise = choice
        if generator is not None:
            logits = logits - heat * torch.empty_like(logits).exponential_(generator=generator).log()
            mean = mean + heat * log_noise.exp() * torch.empty_like(mean).normal_(generator=generator)
        value = self.low + (mean.clamp(-1, 1) + 1) / 2 * (self.high - self.low)
        return torch.where(self.categorical, logits.max(1).indices, value)

    def log_likelihood(self, choice: Choice, actions: Tensor) -> Tensor:
        """One for each row."""
        chosen = choice.logits.log_softmax(1).gather(1, (actions * self.categorical).long()[:, None])[:, 0]
        if self.all_categorical:
            return chosen.sum(0)
        error = 2 * (actions - self.low) / (self.high - self.low).clamp(min=1e-12) - 1 - choice.mean
        density = -0.5 * (error / choice.log_noise.exp()).square() - choice.log_noise - 0.5 * log(2 * pi)
        return chosen.where(self.categorical, density).sum(0)
