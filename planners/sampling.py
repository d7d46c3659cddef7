"""Planners that sample whole action sequences: random shooting, the cross-entropy method and MPPI."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Generator, Tensor

from grader.planners.problem import Plan, Problem

# Samples are shared out among these step-to-step correlations: some tasks need jitter, others long pushes.
CORRELATIONS = (0.0, 0.7, 0.9, 0.97)
BOLDNESS = (1.0, 1.0, 0.3, 1.0, 0.1)  # and among these shares of the spread, since some need a fine touch
ELITE_SHARE, MOMENTUM = 0.1, 0.1
TEMPERATURE = 0.1  # MPPI's, as a share of the gap between the best and the median return


@dataclass(frozen=True)
class Shooting:
    """The best of `samples` uniformly random plans."""

    samples: int

    def __call__(self, problem: Problem, generator: Generator, guesses: Tensor | None = None) -> Plan:
        plans = problem.actions.sample((problem.horizon, len(problem.start), self.samples), generator)
        if guesses is not None:
            plans[:, :, : guesses.shape[2]] = guesses[:, :, : self.samples]
        return problem.best(plans, problem.returns(plans))


@dataclass(frozen=True)
class CrossEntropy:
    """Refits a distribution over plans to the best samples.

    It is Gaussian in continuous columns and categorical in the others, so it serves any action space.
    """

    samples: int
    iterations: int

    def __call__(self, problem: Problem, generator: Generator, guesses: Tensor | None = None) -> Plan:
        belief = _Belief(problem)
        if guesses is not None:
            belief.centre_on(guesses[:, :, 0])
        for _ in range(self.iterations):
            plans = belief.sample(self.samples, generator)
            plans[:, :, -1] = belief.mode()
            if guesses is not None:
                plans[:, :, : guesses.shape[2]] = guesses[:, :, : self.samples]
            returns = problem.returns(plans)
            plan = problem.best(plans, returns)
            belief.refit(plans, self.weigh(returns))
            guesses = plan.actions.transpose(0, 1)[:, :, None]  # the best so far is never lost
        return self.choose(plan, belief)

    def weigh(self, returns: Tensor) -> Tensor:
        elites = returns.topk(max(1, round(self.samples * ELITE_SHARE)))
        return torch.zeros_like(returns).scatter_(1, elites.indices, elites.values.isfinite() + 1e-12)

    def choose(self, best: Plan, belief: "_Belief") -> Plan:
        return best


@dataclass(frozen=True)
class MPPI(CrossEntropy):
    """Weighs every sample by its exponentiated return, and acts on their average."""

    def weigh(self, returns: Tensor) -> Tensor:
        regret = returns.amax(1, keepdim=True) - returns
        typical = regret.nan_to_num(torch.nan, torch.nan).nanmedian(1, keepdim=True).values.clamp(min=1e-9)
        return (-regret / (TEMPERATURE * typical)).exp().nan_to_num(1.0)

    def choose(self, best: Plan, belief: "_Belief") -> Plan:
        average = belief.mode().transpose(0, 1)
        return best._replace(actions=best.actions.where(belief.actions.categorical, average))


def varied_plans(problem: Problem, count: int, generator: Generator) -> Tensor:
    """Plans that range from jitter to long pushes."""
    return _Belief(problem).sample(count, generator)


class _Belief:
    """Independent distributions for each [step, problem, 1, column]; noise is correlated over steps."""

    def __init__(self, problem: Problem) -> None:
        self.actions = actions = problem.actions
        shape = (problem.horizon, len(problem.start), 1, len(actions.levels))
        self.mean = ((actions.low + actions.high) / 2).expand(shape)
        self.std = ((actions.high - actions.low) / 2).expand(shape)
        self.values = torch.arange(max(actions.levels), device=actions.low.device).view(-1, 1, 1, 1, 1)
        self.chances = ((self.values <= actions.high) / (actions.high + 1).clamp(min=1)).expand(-1, *shape)

    def centre_on(self, plan: Tensor) -> None:
        self.mean = plan[:, :, None]
        self.std = self.std / 2
        self.chances = self.chances.lerp((self.mean == self.values).float(), 0.5)

    def sample(self, count: int, generator: Generator) -> Tensor:
        horizon, problems, _, columns = self.mean.shape
        groups = len(CORRELATIONS)
        white = torch.randn(
            groups,
            horizon,
            problems * columns * -(-count // groups),
            generator=generator,
            device=self.mean.device,
        )
        noise = (_smoothers(horizon, white.device) @ white).view(groups, horizon, problems, columns, -1)
        noise = noise.permute(1, 2, 3, 0, 4).flatten(3)[..., :count].transpose(2, 3)
        boldness = noise.new_tensor(BOLDNESS).repeat(-(-count // len(BOLDNESS)))[:count, None]
        plans = torch.addcmul(self.mean, self.std, noise * boldness)
        if len(self.values):
            drawn = (torch.special.ndtr(noise) > self.chances.cumsum(0)[:-1]).sum(0)
            plans = plans.where(~self.actions.categorical, drawn)
        return plans.clamp_(self.actions.low, self.actions.high)

    def mode(self) -> Tensor:
        mode = (
            self.mean.where(~self.actions.categorical, self.chances.argmax(0))
            if len(self.values)
            else self.mean
        )
        return mode[:, :, 0].clamp(self.actions.low, self.actions.high)

    def refit(self, plans: Tensor, weights: Tensor) -> None:
        weights = (weights / weights.sum(1, keepdim=True))[..., None]
        mean = (plans * weights).sum(2, keepdim=True)
        std = ((plans - mean).square() * weights).sum(2, keepdim=True).sqrt()
        self.mean, self.std = mean.lerp(self.mean, MOMENTUM), std.lerp(self.std, MOMENTUM)
        self.chances = ((plans == self.values) * weights).sum(3, keepdim=True).lerp(self.chances, MOMENTUM)


@lru_cache(maxsize=256)
def _smoothers(horizon: int, device: torch.device) -> Tensor:
    """For each correlation, the matrix that turns white noise into a unit-variance AR(1) series."""
    steps = torch.arange(horizon, dtype=torch.float64)
    covariance = torch.tensor(CORRELATIONS)[:, None, None] ** (steps[:, None] - steps).abs()
    return torch.linalg.cholesky(covariance).float().to(device)
