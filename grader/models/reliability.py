"""How far a plan can lean on the model, for each categorical column and action.

A network is sure of itself even where it has seen nothing, and a search finds exactly those places. So each
step tests the model before the model learns from it, and plans prefer the actions that pass.
"""

from math import inf, prod

import torch
from torch import Tensor, nn

from grader.core.factors import Factors

MAX_ACTIONS = 4096
MEMORY = 0.7  # the weight left to older tests after each round
CAUTION = 6  # a forecast counts as if it had to come true this many times
LEAST_TRUST, FULL_TRUST = 0.2, 0.9


class Reliability(nn.Module):
    """Tensors are [state columns, joint actions]."""

    strides: Tensor
    tests: Tensor
    misses: Tensor
    largest_change: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, factors: Factors) -> None:
        super().__init__()
        levels = factors.causes.levels[factors.state_width :].tolist()
        self.applies = 0 < prod(levels) <= MAX_ACTIONS  # other actions cannot be told apart, and are trusted
        strides = [prod(levels[i + 1 :]) if self.applies else 0 for i in range(len(levels))]
        self.register_buffer("strides", torch.tensor([strides]).double(), persistent=False)
        shape = factors.state_width, prod(levels) if self.applies else 1
        for name, start in {
            "tests": 0,
            "misses": 0,
            "largest_change": 0,
            "lowest": inf,
            "highest": -inf,
        }.items():
            self.register_buffer(name, torch.full(shape, float(start)))

    def locate(self, actions: Tensor) -> Tensor:
        """[action columns, rows] to the number of each joint action."""
        return (self.strides @ actions.double())[0].long()

    def record(self, inputs: Tensor, after: Tensor, forecast: Tensor | None) -> None:
        """New steps as [columns, rows], with what the model expected of them, if there was a model."""
        if not self.applies:
            return
        before, after = inputs[: len(after)].float(), after.float()
        which = self.locate(inputs[len(after) :]).expand_as(after)
        self.largest_change.scatter_reduce_(1, which, (after - before).abs(), "amax")
        self.lowest.scatter_reduce_(1, which, after, "amin")
        self.highest.scatter_reduce_(1, which, after, "amax")
        if forecast is not None:
            self.tests.mul_(MEMORY).scatter_add_(1, which, torch.ones_like(after))
            self.misses.mul_(MEMORY).scatter_add_(1, which, (forecast != after).float())

    def trust(self) -> Tensor:
        """Full where an action has always left a column alone or always set it to one value.

        The column's other actions share one error rate, since each alone has too few tests.
        """
        intricate = (self.largest_change > 0) & (self.lowest != self.highest)
        misses, tests = ((counts * intricate).sum(1, keepdim=True) for counts in (self.misses, self.tests))
        trust = (1 - misses / tests.clamp(min=1)) ** CAUTION
        return trust.clamp(min=LEAST_TRUST).where(intricate & (trust < FULL_TRUST), 1)
