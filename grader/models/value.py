"""The value of an action in a state, given a goal: twin critics with slowly following targets.

Continuous actions are the critics' inputs. Categorical ones pick among their outputs, so an expectation over
them is exact, as in Hybrid SAC (Delalleau et al., 2019). Values are learned in units that follow them
(Pop-Art; van Hasselt et al., 2016), so no reward needs scaling.
"""

from copy import deepcopy
from math import log, prod

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from grader.config.schema import PolicySettings
from grader.models.networks import MLPs
from grader.models.policy import Choice, Policy

MOST_JOINT_ACTIONS = 256  # with more, each categorical column has outputs of its own, and they add up
FIRST_TEMPERATURE = 0.03  # in standard deviations of the value


class Value(nn.Module):
    """The critics of a `policy`, sized by `settings`, with first weights from `generator`."""

    shift: Tensor
    scale: Tensor  # 0 until the first units are set
    bounds: Tensor  # no value lies outside these

    def __init__(self, policy: Policy, settings: PolicySettings, generator: Generator) -> None:
        super().__init__()
        self.levels, self.pessimism = policy.levels, settings.pessimism
        self.joint = len(self.levels) > 1 and prod(self.levels) <= MOST_JOINT_ACTIONS
        choices = prod(self.levels) if self.joint else policy.padding.numel()
        self.critics = MLPs(
            2, len(policy.encoder) + policy.continuous, settings.value_width, 1 + choices, generator
        )
        self.targets = deepcopy(self.critics).requires_grad_(False)
        # The weights of the continuous and the categorical columns' entropy.
        self.log_temperatures = nn.Parameter(torch.full((2,), log(FIRST_TEMPERATURE)))
        self.register_buffer("shift", torch.zeros(()))
        self.register_buffer("scale", torch.zeros(()))
        self.register_buffer("bounds", torch.tensor([-torch.inf, torch.inf]))

    def forward(self, features: Tensor, choice: Choice) -> Tensor:
        """The value of following the policy's `choice` from each row of `features`, in the reward's units."""
        return self.in_rewards(self.cautious(features, choice.mean.tanh(), choice.log_chances.exp()))

    def cautious(self, features: Tensor, numbers: Tensor, chances: Tensor) -> Tensor:
        """The targets' estimate, leaning to the lower one, in Pop-Art's units. It takes what `twins` does."""
        twins = self.twins(features, numbers, chances, self.targets)
        return twins.mean(0).lerp(twins.amin(0), self.pessimism)

    def twins(self, features: Tensor, numbers: Tensor, chances: Tensor, networks: MLPs) -> Tensor:
        """Both estimates of an action's value.

        Args:
            features: The encoder's, [rows, features].
            numbers: The continuous action columns, from -1 to 1.
            chances: Of each categorical column's values, [rows, columns, most values]; one-hot for an action.
            networks: The critics or their targets.

        Returns:
            [2, rows], in Pop-Art's units.
        """
        outputs = networks(torch.cat([features, numbers], 1)).float()
        if not self.levels:
            return outputs[..., 0]
        weights = chances.flatten(1)
        if self.joint:
            weights = chances.new_ones(len(chances), 1)
            for column, count in enumerate(self.levels):
                weights = (weights[:, :, None] * chances[:, column, None, :count]).flatten(1)
        return (outputs * functional.pad(weights, (1, 0), value=1)).sum(2)

    def in_rewards(self, values: Tensor) -> Tensor:
        """`values` in Pop-Art's units, as discounted sums of rewards."""
        return torch.addcmul(self.shift, self.scale, values).clamp(*self.bounds)

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """Move the targets towards the critics by this `rate`."""
        for target, weight in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            target.lerp_(weight, rate)

    @torch.no_grad()
    def rescale(self, wanted: Tensor) -> None:
        """Move the units towards those of the `wanted` values, and leave every estimate as it was."""
        scale, shift = torch.std_mean(wanted, correction=0)
        scale = scale.maximum(0.05 * shift.abs())
        if not scale:
            return
        if self.scale:
            shift, scale = self.shift.lerp(shift, 0.2), self.scale.lerp(scale, 0.2)
            for network in (self.critics, self.targets):
                network.last.mul_(self.scale / scale)
                network.last_bias.mul_(self.scale / scale)[..., 0] += (self.shift - shift) / scale
        self.shift.copy_(shift)  # in place, since a captured update reads them
        self.scale.copy_(scale)
