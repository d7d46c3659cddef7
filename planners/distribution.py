"""The distribution over plans that the cross-entropy method and MPPI sample from and refit."""

from functools import lru_cache

import torch
from torch import Generator, Tensor

from grader.planners.problem import Problem

CORRELATIONS = (0.0, 0.7, 0.9, 0.97)  # some tasks need jitter, and others need long pushes
SPREAD_SHARES = (1.0, 1.0, 0.3, 1.0, 0.1)  # and some need a fine touch


class PlanDistribution:
    """A Gaussian for each continuous column of each step, and a categorical distribution for the others.

    It starts out wide enough to cover all actions. Its noise is coloured, which means correlated from one
    step to the next, as in iCEM (Pinneri et al. 2020). iCEM draws noise with a power-law spectrum. Here the
    samples are shared out among several AR(1) processes.

    Args:
        problem: Gives the horizon, the number of problems and the actions.
        correlations: The step-to-step correlations of the noise. Each serves an equal part of the samples.
        spread_shares: Factors on the standard deviation, which the samples take in turn.

    Attributes:
        mean: [horizon, problems, 1, action columns].
        std: The standard deviations, in the shape of `mean`.
        chances: The probability of each category, [categories, horizon, problems, 1, action columns].
    """

    def __init__(
        self,
        problem: Problem,
        correlations: tuple[float, ...] = CORRELATIONS,
        spread_shares: tuple[float, ...] = SPREAD_SHARES,
    ) -> None:
        self.actions = actions = problem.actions
        self.correlations, self.spread_shares = correlations, spread_shares
        shape = (problem.horizon, len(problem.start), 1, len(actions.levels))
        self.mean = ((actions.low + actions.high) / 2).expand(shape)
        self.std = ((actions.high - actions.low) / 2).expand(shape)
        self.categories = torch.arange(max(actions.levels), device=actions.low.device).view(-1, 1, 1, 1, 1)
        uniform = (self.categories <= actions.high) / (actions.high + 1).clamp(min=1)
        self.chances = uniform.expand(-1, *shape)

    def centre_on(self, plan: Tensor) -> None:
        """Move to a warm start, and halve the spread.

        Args:
            plan: [horizon, problems, action columns].
        """
        self.mean = plan[:, :, None]
        self.std = self.std / 2
        self.chances = self.chances.lerp((self.mean == self.categories).float(), 0.5)

    def sample(self, count: int, generator: Generator) -> Tensor:
        """Draw plans within the bounds of the actions.

        Args:
            count: How many plans to draw for each problem.
            generator: The source of randomness.

        Returns:
            [horizon, problems, count, action columns].
        """
        horizon, problems, _, columns = self.mean.shape
        groups, device = len(self.correlations), self.mean.device
        draws = problems * columns * -(-count // groups)
        white = torch.randn(groups, horizon, draws, generator=generator, device=device)
        noise = _colouring(self.correlations, horizon, device) @ white
        noise = noise.view(groups, horizon, problems, columns, -1)
        noise = noise.permute(1, 2, 3, 0, 4).flatten(3)[..., :count].transpose(2, 3)
        plans = torch.addcmul(self.mean, self.std, noise * _in_turn(self.spread_shares, count, device))
        if len(self.categories):
            # Categories are drawn through the same noise, so that they too persist from step to step.
            drawn = (torch.special.ndtr(noise) > self.chances.cumsum(0)[:-1]).sum(0)
            plans = plans.where(~self.actions.categorical, drawn)
        return plans.clamp_(self.actions.low, self.actions.high)

    def mode(self) -> Tensor:
        """Find the likeliest plan.

        Returns:
            [horizon, problems, action columns].
        """
        mode = self.mean
        if len(self.categories):
            mode = mode.where(~self.actions.categorical, self.chances.argmax(0))
        return mode[:, :, 0].clamp(self.actions.low, self.actions.high)

    def refit(self, plans: Tensor, weights: Tensor, momentum: float) -> None:
        """Move towards the weighted samples.

        Args:
            plans: [horizon, problems, candidates, action columns].
            weights: [problems, candidates]. They need not sum to 1.
            momentum: The share of the old parameters that is kept.
        """
        weights = (weights / weights.sum(1, keepdim=True))[..., None]
        mean = (plans * weights).sum(2, keepdim=True)
        std = ((plans - mean).square() * weights).sum(2, keepdim=True).sqrt()
        chances = ((plans == self.categories) * weights).sum(3, keepdim=True)
        self.mean, self.std = mean.lerp(self.mean, momentum), std.lerp(self.std, momentum)
        self.chances = chances.lerp(self.chances, momentum)


@lru_cache(maxsize=256)
def _in_turn(values: tuple[float, ...], count: int, device: torch.device) -> Tensor:
    """[count, 1]. It is kept, since a copy from the host would make a GPU wait."""
    return torch.tensor([[values[place % len(values)]] for place in range(count)], device=device)


@lru_cache(maxsize=256)
def _colouring(correlations: tuple[float, ...], horizon: int, device: torch.device) -> Tensor:
    """For each correlation, the matrix that turns white noise into a unit-variance AR(1) series."""
    steps = torch.arange(horizon, dtype=torch.float64)
    covariance = torch.tensor(correlations)[:, None, None] ** (steps[:, None] - steps).abs()
    return torch.linalg.cholesky(covariance).float().to(device)
