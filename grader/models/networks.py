"""The plain perceptrons of the policy, the value and the outcomes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional


class MLPs(nn.Module):
    """Several perceptrons with two layer-normed hidden layers, run in one pass.

    Args:
        copies: How many there are.
        inputs: The features that each takes.
        width: The units in each hidden layer.
        outputs: The values that each gives.
        generator: The source of the first weights.
        normed: Whether the hidden layers are normalised, which keeps outputs bounded far from the data.
    """

    def __init__(
        self, copies: int, inputs: int, width: int, outputs: int, generator: Generator, normed: bool = True
    ) -> None:
        super().__init__()
        self.normed, self.hidden_dtype = normed, torch.float32

        def uniform(*shape: int, bound: float) -> nn.Parameter:
            return nn.Parameter(torch.empty(copies, *shape).uniform_(-bound, bound, generator=generator))

        self.first, self.first_bias = (uniform(rows, width, bound=inputs**-0.5) for rows in (inputs, 1))
        self.second, self.second_bias = (uniform(rows, width, bound=width**-0.5) for rows in (width, 1))
        self.last = uniform(outputs, width, bound=0.1 * width**-0.5)
        self.last_bias = uniform(1, outputs, bound=0)

    def forward(self, features: Tensor) -> Tensor:
        """From [rows, inputs] or [copies, rows, inputs] of `features`, to [copies, rows, outputs]."""
        hidden = torch.baddbmm(self.first_bias, features.expand(len(self.first), -1, -1), self.first)
        bias, hidden, second = (
            part.to(self.hidden_dtype) for part in (self.second_bias, hidden, self.second)
        )
        hidden = self._activate(torch.baddbmm(bias, self._activate(hidden), second))
        return torch.baddbmm(self.last_bias, hidden.float(), self.last.mT)

    def _activate(self, hidden: Tensor) -> Tensor:
        return (functional.layer_norm(hidden, hidden.shape[-1:]) if self.normed else hidden).relu_()


@contextmanager
def hidden_layers_in(dtype: torch.dtype, *networks: MLPs) -> Iterator[None]:
    """Run the hidden layers of these `networks` in `dtype`.

    Weights, inputs and outputs keep their precision.
    """
    try:
        for network in networks:
            network.hidden_dtype = dtype
        yield
    finally:
        for network in networks:
            network.hidden_dtype = torch.float32
