"""How often the model's forecasts have been wrong, for each categorical column and action.

A network is sure of itself even where it has seen nothing, and a search finds exactly those places. So each
step tests the model before the model learns from it, and plans lean on the actions that pass.
"""

from math import prod

import torch
from torch import Tensor, nn

from grader.factors import Factors

MAX_ACTIONS = 4096
MEMORY = 0.7  # the weight left to older tests after each round
NEGLIGIBLE = 0.1


class Reliability(nn.Module):
    tests: Tensor
    misses: Tensor
    strides: Tensor

    def __init__(self, factors: Factors) -> None:
        super().__init__()
        levels = factors.causes.levels[factors.state_width :].tolist()
        # Continuous or countless actions are not told apart, and are trusted.
        self.shape = levels if 0 < prod(levels) <= MAX_ACTIONS else []
        strides = [prod(self.shape[i + 1 :]) * bool(self.shape) for i in range(len(levels))]
        self.register_buffer("strides", torch.tensor([strides]).double(), persistent=False)
        self.register_buffer("tests", torch.zeros(prod(self.shape)))
        self.register_buffer("misses", torch.zeros(factors.state_width, prod(self.shape)))

    def locate(self, actions: Tensor) -> Tensor:
        """[action columns, rows] to the number of each joint action."""
        return (self.strides @ actions.double())[0].long()

    def record(self, actions: Tensor, missed: Tensor) -> None:
        """`missed` is Boolean, [state columns, rows]."""
        which = self.locate(actions)
        self.tests = self.tests * MEMORY + torch.bincount(which, minlength=len(self.tests))
        self.misses = (self.misses * MEMORY).index_add(1, which, missed.float())

    def trust(self) -> Tensor:
        """[state columns, joint actions]. Each action column scales the overall rate, as in naive Bayes."""
        tests, misses = self.tests.view(1, *self.shape), self.misses.view(-1, *self.shape)

        def total(counts: Tensor, but: int | None = None) -> Tensor:
            axes = [axis for axis in range(1, counts.ndim) if axis != but]
            return counts.sum(axes, keepdim=True) if axes else counts

        rate = overall = (total(misses) + 1e-6) / (total(tests) + 1)
        for axis in range(1, tests.ndim):
            rate = rate * (total(misses, axis) + overall / 2) / (total(tests, axis) + 0.5) / overall
        return 1 - rate.clamp(max=0.9).where(rate > NEGLIGIBLE, 0).reshape(self.misses.shape)
