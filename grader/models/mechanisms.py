"""A small network for each effect and ensemble member, all run in one batched pass.

An effect sees a cause only through a product with its entry of the mask. So where that entry is 0, the
cause cannot change the output by a single bit.
"""

from collections.abc import Callable

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

# [used features, rows] to [effects, members, outputs, rows]
Network = Callable[[Tensor], Tensor]


def initial(generator: Generator, *shape: int, fan_in: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape, generator=generator) / fan_in**0.5)


class Mechanisms(nn.Module):
    """Every parameter is [effects, members, ...]."""

    def bind(self, effects: Tensor | slice, used: Tensor | None, owner: Tensor, mask: Tensor) -> Network:
        """The function for some effects, under `mask`, [those effects, causes, 1 or rows].

        It reads the features `used` (None for all), of which the i-th belongs to the cause `owner[i]`.
        """
        raise NotImplementedError

    @torch.no_grad()
    def shrink(self, factors: Tensor) -> None:
        """Scale each effect's nonlinear weights by its factor."""
        for name, weight in self.named_parameters():
            if not name.endswith(("bias", "linear")):
                weight.mul_(factors[:, None, None, None])


class Perceptrons(Mechanisms):
    """Two hidden layers, beside a linear path that carries simple physics beyond the data."""

    def __init__(
        self,
        shape: tuple[int, int],
        features: int,
        columns: int,
        width: int,
        outputs: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.first = initial(generator, *shape, width, features, fan_in=columns)
        self.first_bias = initial(generator, *shape, width, 1, fan_in=4)
        self.second = initial(generator, *shape, width, width, fan_in=width)
        self.second_bias = nn.Parameter(torch.zeros(*shape, width, 1))
        self.last = initial(generator, *shape, outputs, width, fan_in=100 * width)
        self.last_bias = nn.Parameter(torch.zeros(*shape, outputs, 1))
        self.linear = nn.Parameter(torch.zeros(*shape, outputs, features))

    def bind(self, effects: Tensor | slice, used: Tensor | None, owner: Tensor, mask: Tensor) -> Network:
        first, linear = self.first[effects], self.linear[effects]
        if used is not None:
            first, linear = first.index_select(3, used), linear.index_select(3, used)
        shape, gate = first.shape[:2], mask.index_select(1, owner)
        for_each_row = gate.shape[2] > 1
        if not for_each_row:
            first, linear = first * gate.mT[:, None], linear * gate.mT[:, None]
        first, linear = first.flatten(0, 1), linear.flatten(0, 1)
        first_bias, second, second_bias, last, last_bias = (
            parameter[effects].flatten(0, 1)
            for parameter in (self.first_bias, self.second, self.second_bias, self.last, self.last_bias)
        )

        def network(features: Tensor) -> Tensor:
            if for_each_row:
                features = (features * gate).repeat_interleave(shape[1], 0)
            else:
                features = features.expand(len(first), -1, -1)
            hidden = torch.baddbmm(first_bias, first, features).relu_()
            hidden = torch.baddbmm(second_bias, second, hidden).relu_()
            return torch.baddbmm(last_bias, last, hidden).baddbmm(linear, features).unflatten(0, shape)

        return network


class Recurrent(Mechanisms):
    """The GRADER authors' design: encode each parent, run a GRU over them, and decode its last state."""

    def __init__(
        self,
        shape: tuple[int, int],
        features: int,
        columns: int,
        width: int,
        outputs: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.encoder = initial(generator, *shape, width, features, fan_in=1)
        self.from_input = initial(generator, *shape, 3 * width, width, fan_in=width)
        self.from_hidden = initial(generator, *shape, 3 * width, width, fan_in=width)
        self.bias = nn.Parameter(torch.zeros(*shape, 3 * width, 1))
        self.decoder = initial(generator, *shape, outputs, width, fan_in=width)
        self.decoder_bias = nn.Parameter(torch.zeros(*shape, outputs, 1))

    def bind(self, effects: Tensor | slice, used: Tensor | None, owner: Tensor, mask: Tensor) -> Network:
        encoder, from_input, from_hidden, bias, decoder, decoder_bias = (
            p[effects] for p in self.parameters()
        )
        causes = [(cause, (owner == cause).nonzero()[:, 0]) for cause in owner.unique().tolist()]

        def network(features: Tensor) -> Tensor:
            hidden = features.new_zeros(*encoder.shape[:3], features.shape[1])
            for cause, own in causes:
                encoded = functional.relu(encoder[..., own if used is None else used[own]] @ features[own])
                reset, update, new = (from_input @ encoded + bias).chunk(3, 2)
                past_reset, past_update, past_new = (from_hidden @ hidden).chunk(3, 2)
                proposal = (new + (reset + past_reset).sigmoid() * past_new).tanh()
                opening = (update + past_update).sigmoid() * mask[:, cause, None, None]
                hidden = hidden + opening * (proposal - hidden)
            return decoder @ hidden + decoder_bias

        return network
