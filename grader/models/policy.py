"""The goal-conditioned policy pi(action | state, goal, graph), for actions of any kind."""

from math import log, pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from grader.core.objects import Objects
from grader.core.task import Task
from grader.models.encoder import Encoder
from grader.models.nearest import Nearest
from grader.models.networks import MLPs

LEAST_LOG_STD, MOST_LOG_STD = -5.0, 1.0
IMPOSSIBLE = -1e4  # a logit; unlike minus infinity, it keeps the entropy finite


class Choice(NamedTuple):
    """A tanh-squashed Gaussian for each continuous action column, and a softmax for each categorical one."""

    mean: Tensor  # [rows, continuous columns], before the squashing
    log_std: Tensor
    log_chances: Tensor  # [rows, categorical columns, most values]

    def entropies(self, drawn: Tensor) -> Tensor:
        """The mean entropy of the continuous columns, estimated at `drawn`, and that of the categorical."""
        squashing = 2 * (drawn - functional.softplus(2 * drawn)) + log(4)  # log(1 - tanh^2)
        continuous = (self.log_std + squashing + 0.5 * log(2 * pi) + 0.5).sum()
        return torch.stack([continuous, -(self.log_chances.exp() * self.log_chances).sum()]) / len(drawn)


class Policy(nn.Module):
    """Each action factor reads only the columns that its row of `reads` allows.

    One network serves all factors. It runs once for each distinct row of `reads`.

    Args:
        task: The spaces and the factors.
        width: The units in each hidden layer.
        generator: The source of the first weights.
    """

    reads: Tensor  # [action factors, state and goal columns]
    gates: Tensor  # its distinct rows, over the features
    gate_of_output: Tensor
    owner_of_output: Tensor
    order: Tensor  # the action's continuous columns, then its categorical ones
    middle: Tensor
    half_range: Tensor
    padding: Tensor
    mask_places: Tensor
    least_passes = 1

    def __init__(self, task: Task, width: int, generator: Generator) -> None:
        super().__init__()
        factors, codec = task.factors, task.actions
        nearest = (
            Nearest(factors, factors, Objects(factors.sequences))
            if factors.sequences and not task.goals
            else None
        )
        self.encoder = Encoder(factors.causes.levels[: factors.state_width], task.goal_levels, nearest)
        numbers, choices = np.flatnonzero(codec.levels == 0), np.flatnonzero(codec.levels)
        self.continuous, self.levels = len(numbers), codec.levels[choices].tolist()
        values, owner = np.arange(max(self.levels, default=1)), factors.causes.owner[factors.state_width :]
        exists = values < codec.levels[choices, None]
        self.sizes = [len(numbers), len(numbers), exists.size]
        self.network = MLPs(1, len(self.encoder), width, sum(self.sizes), generator)
        constants = {
            "order": np.r_[numbers, choices],
            "middle": np.float32((codec.high + codec.low)[numbers] / 2),
            "half_range": np.float32((codec.high - codec.low)[numbers] / 2),
            "padding": np.float32(IMPOSSIBLE * ~exists),
            "mask_places": (exists.cumsum() - 1).reshape(exists.shape),
            "owner_of_output": owner[np.r_[numbers, numbers, choices.repeat(len(values))]]
            - len(factors.state),
            "gates": 0,
            "gate_of_output": 0,
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value), persistent=False)
        self.register_buffer(
            "reads", torch.ones(len(factors.action), factors.state_width + len(task.goal_levels))
        )
        self.register_load_state_dict_post_hook(Policy._follow_reads)
        self._follow_reads()

    def set_reads(self, reads: Tensor) -> None:
        """Let each action factor see only the state and goal columns in its row of `reads`."""
        self.reads.copy_(reads)
        self._follow_reads()

    def keep_shape(self) -> None:
        """From now on, run the network once for each action factor, so that no graph changes a shape."""
        self.least_passes = len(self.reads)
        self._follow_reads()

    def forward(self, situations: Tensor) -> Tensor:
        """The likeliest action for each row: [rows, state and goal columns] to [rows, action columns]."""
        states, goals = situations.tensor_split([situations.shape[1] - len(self.encoder.bias)], 1)
        return self.act(self.choice(self.encoder(states, goals)))

    def choice(self, features: Tensor, allowed: Tensor | None = None) -> Choice:
        """The distribution for the encoder's [rows, `features`], within the action masks `allowed`."""
        if len(self.gates) == 1:
            outputs = self.network(features)[0]
        else:
            passes = self.network((features * self.gates[:, None]).flatten(0, 1))[0].unflatten(
                0, (len(self.gates), -1)
            )
            outputs = passes.gather(0, self.gate_of_output.expand(1, features.shape[0], -1))[0]
        mean, spread, logits = outputs.float().split(self.sizes, 1)
        log_std = LEAST_LOG_STD + (MOST_LOG_STD - LEAST_LOG_STD) * (spread + 1).sigmoid()
        logits = logits.unflatten(1, self.padding.shape)
        if not self.levels:
            return Choice(mean, log_std, logits.detach())
        logits = logits + self.padding
        if allowed is not None:
            logits = logits + IMPOSSIBLE * ~allowed[:, self.mask_places]
        return Choice(mean, log_std, logits.log_softmax(2))

    def act(self, choice: Choice, generator: Generator | None = None, heat: Tensor | float = 1.0) -> Tensor:
        """Action rows: the likeliest of `choice` or, given a `generator`, draws with noise of this `heat`."""
        numbers, logits = choice.mean, choice.log_chances
        if generator is not None:
            gumbel = -torch.empty_like(logits).exponential_(generator=generator).log()
            noise = choice.log_std.exp() * torch.empty_like(numbers).normal_(generator=generator)
            numbers, logits = numbers + heat * noise, logits + (heat * gumbel.flatten(1)).view_as(logits)
        parts = torch.cat([self.middle + self.half_range * numbers.tanh(), logits.argmax(2)], 1)
        return parts.index_select(1, self.order.argsort())

    def standardise(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """From rows of `actions`: their continuous columns from -1 to 1, and their categories' indices."""
        numbers, indices = actions.index_select(1, self.order).tensor_split([self.continuous], 1)
        return ((numbers - self.middle) / self.half_range.clamp(min=1e-12)).float(), indices.long()

    def log_likelihood(self, choice: Choice, actions: Tensor) -> Tensor:
        """Of each row of `actions` under `choice`, with continuous columns Gaussian about the likeliest."""
        numbers, indices = self.standardise(actions)
        density = -0.5 * (numbers - choice.mean.tanh()).square() - 0.5 * log(2 * pi)
        return density.sum(1) + choice.log_chances.gather(2, indices[..., None]).sum((1, 2))

    def _follow_reads(self, *_: object) -> None:
        gates, gate_of_factor = self.reads[:, self.encoder.source].unique(dim=0, return_inverse=True)
        self.gates = functional.pad(gates, (0, 0, 0, max(0, self.least_passes - len(gates))))
        self.gate_of_output, self.encoder.relevant = gate_of_factor[self.owner_of_output], self.gates.amax(0)
