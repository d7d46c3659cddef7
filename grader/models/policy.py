"""The goal-conditioned policy pi(action | state, goal, graph)."""

from collections.abc import Callable
from math import log, pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from grader.core.codec import Codec
from grader.core.factors import Side
from grader.models.features import Features
from grader.models.mechanisms.base import Sizes
from grader.models.mechanisms.perceptrons import Perceptrons


class Choice(NamedTuple):
    """A distribution over each action column. Continuous ones are measured in half-ranges from the middle."""

    logits: Tensor  # [columns, values, rows]; a continuous column has its mean and noise in the first two

    def gaussian(self) -> tuple[Tensor, Tensor]:
        """The mean and the log of the noise, each [columns, rows]."""
        return self.logits[:, 0], 1.5 * self.logits[:, 1].tanh() - 1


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
        self.features, self.levels = Features(levels), actions.levels.tolist()
        self.any_categorical, self.all_categorical = bool(actions.levels.any()), bool(actions.levels.all())
        # Each action column has a logit for each value; a continuous one uses two, as mean and noise.
        values = np.arange(max(2, actions.levels.max()))
        size = len(values) * max(map(len, actions.columns))
        outputs = np.zeros((codec.width, len(values)), dtype=np.int64)
        for factor, columns in enumerate(actions.columns):
            outputs[columns] = factor * size + np.arange(len(columns) * len(values)).reshape(-1, len(values))
        self.heads = Perceptrons(
            Sizes(len(actions.names), 1, len(self.features), len(levels), size), generator, width
        )
        self.register_buffer("reads", torch.ones(len(actions.names), len(levels)))
        padding = np.where((values < actions.levels[:, None]) | (actions.levels[:, None] == 0), 0, -np.inf)
        self.padded = bool(padding.any())
        for name, value in {"low": codec.low, "high": codec.high, "padding": padding}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32)[..., None], persistent=False)
        self.register_buffer("outputs", torch.tensor(outputs.ravel()), persistent=False)
        self.register_buffer("categorical", torch.tensor(actions.levels > 0)[:, None], persistent=False)

    def forward(self, situations: Tensor) -> Tensor:
        """The likeliest action for each row: [rows, state and goal columns] to [rows, action columns]."""
        return self.draw(self.bind()(situations.T)).T

    def bind(self) -> Callable[[Tensor], Choice]:
        """The distribution for [state and goal columns, rows]."""
        network = self.heads.bind(slice(None), None, self.features.source, self.reads[..., None])
        read, outputs, padding = self.features.reader(), self.outputs, self.padding

        def choice(situations: Tensor) -> Choice:
            logits = network(read(situations)).index_select(0, outputs).view(*padding.shape[:2], -1)
            return Choice(logits + padding if self.padded else logits)

        return choice

    def draw(self, choice: Choice, generator: Generator | None = None, heat: Tensor | float = 1.0) -> Tensor:
        """[action columns, rows]: the likeliest action, plus `heat` times noise from `generator`."""
        logits, mean = choice.logits, choice.logits[:, 0]
        if generator is not None:
            logits = logits - heat * torch.empty_like(logits).exponential_(generator=generator).log()
            mean = mean + heat * choice.gaussian()[1].exp() * torch.empty_like(mean).normal_(
                generator=generator
            )
        if self.all_categorical:
            return logits.max(1).indices.float()
        value = self.low + (mean.clamp(-1, 1) + 1) / 2 * (self.high - self.low)
        return torch.where(self.categorical, logits.max(1).indices, value) if self.any_categorical else value

    def restrict(self, choice: Choice, allowed: Tensor) -> Choice:
        """The distribution among the values that the action masks `allowed`, [rows, values], leave."""
        logits = choice.logits.clone()
        for column, own in enumerate(allowed.T.split(self.levels)):
            logits[column, : len(own)].masked_fill_(~own, -torch.inf)
        return Choice(logits)

    def standardise(self, actions: Tensor) -> Tensor:
        """[action columns, rows] in the units of a `Choice`."""
        return actions.where(
            self.categorical, 2 * (actions - self.low) / (self.high - self.low).clamp(min=1e-12) - 1
        )

    def log_likelihood(self, choice: Choice, taken: Tensor) -> Tensor:
        """One for each row of `taken`, which is from `standardise`."""
        if self.any_categorical:
            indices = taken if self.all_categorical else taken * self.categorical
            chosen = choice.logits.log_softmax(1).gather(1, indices.long().unsqueeze(1)).squeeze(1)
            if self.all_categorical:
                return chosen.sum(0)
        mean, log_noise = choice.gaussian()
        density = -0.5 * ((taken - mean) / log_noise.exp()).square() - log_noise - 0.5 * log(2 * pi)
        return (chosen.where(self.categorical, density) if self.any_categorical else density).sum(0)
