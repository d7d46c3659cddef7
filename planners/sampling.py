"""Planners that sample whole action sequences: random shooting, the cross-entropy method and MPPI."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from grader.planners.distribution import CORRELATIONS, SPREAD_SHARES, PlanDistribution
from grader.planners.options import checked_count, checked_number, checked_numbers
from grader.planners.problem import Plan, Planner, Problem

MAX_CORRELATION = 0.9999  # nearer to 1, the noise's covariance is singular in single precision


class Shooting(Planner):
    """Random shooting: the best of many uniformly random plans.

    Args:
        samples: How many plans are tried for each problem.
    """

    def __call__(self, problem: Problem, generator: Generator, guesses: Tensor | None = None) -> Plan:
        """Draw the plans, and score each of them once.

        Args:
            problem: What to plan for.
            generator: The source of randomness.
            guesses: Plans to try in place of as many random ones, as in `Planner`.

        Returns:
            The best plan for each problem.
        """
        plans = problem.actions.sample((problem.horizon, len(problem.start), self.samples), generator)
        _include(guesses, plans)
        return problem.best(plans, problem.returns(plans))


class CrossEntropy(Planner):
    """The cross-entropy method (CEM): by turns, sample plans and refit their distribution to the best.

    The distribution is Gaussian in continuous columns and categorical in the others, so it serves any action
    space. From iCEM (Pinneri et al. 2020) it takes coloured noise, kept elites, and acting on the best sample
    and not on the mean. Unlike iCEM, its noise is a mix of AR(1) processes, it keeps only the one best plan
    from each iteration, and the number of samples does not shrink.

    A subclass may override `weigh` and `choose`, as `MPPI` does.

    Args:
        samples: How many plans are tried for each problem in each iteration.
        iterations: How many times the distribution is sampled and refitted.
        elite_share: The share of the samples, the elites, that the distribution is refitted to.
        momentum: The share of the old distribution that a refit keeps.
        correlations: The step-to-step correlations of the noise, each for an equal part of the samples.
            0 gives jitter, and values near 1 give long pushes.
        spread_shares: Factors on the standard deviation, which the samples take in turn. Small ones search
            finely around the mean.
    """

    samples = 128
    refines = True

    def __init__(
        self,
        samples: int = 128,
        iterations: int = 3,
        *,
        elite_share: float = 0.1,
        momentum: float = 0.1,
        correlations: Sequence[float] = CORRELATIONS,
        spread_shares: Sequence[float] = SPREAD_SHARES,
    ) -> None:
        super().__init__(samples)
        self.iterations = checked_count("iterations", iterations)
        self.elite_share = checked_number("elite_share", elite_share, zero=False, at_most=1)
        self.momentum = checked_number("momentum", momentum, below=1)
        self.correlations = checked_numbers("correlations", correlations, below=MAX_CORRELATION)
        self.spread_shares = checked_numbers("spread_shares", spread_shares)

    def __call__(self, problem: Problem, generator: Generator, guesses: Tensor | None = None) -> Plan:
        """Sample, score and refit, `iterations` times.

        Args:
            problem: What to plan for.
            generator: The source of randomness.
            guesses: Plans to try in the first iteration, as in `Planner`. The search centres on the first.

        Returns:
            What `choose` makes of the last iteration.
        """
        distribution = PlanDistribution(problem, self.correlations, self.spread_shares)
        if guesses is not None:
            distribution.centre_on(guesses[:, :, 0])
        for _ in range(self.iterations):
            plans = distribution.sample(self.samples, generator)
            plans[:, :, -1] = distribution.mode()
            _include(guesses, plans)
            returns = problem.returns(plans)
            plan = problem.best(plans, returns)
            distribution.refit(plans, self.weigh(returns), self.momentum)
            guesses = plan.actions.transpose(0, 1)[:, :, None]  # the best so far is never lost
        return self.choose(plan, distribution)

    def weigh(self, returns: Tensor) -> Tensor:
        """Decide how much each sample counts in the refit.

        Args:
            returns: [problems, samples], with -inf where a rollout broke down.

        Returns:
            Weights of the same shape: 1 for the elites and 0 for the rest.
        """
        elites = returns.topk(max(1, round(self.samples * self.elite_share)))
        return torch.zeros_like(returns).scatter_(1, elites.indices, elites.values.isfinite() + 1e-12)

    def choose(self, best: Plan, distribution: PlanDistribution) -> Plan:
        """Decide what to act on, once the iterations are over.

        Args:
            best: The best sample of all iterations.
            distribution: The distribution after its last refit.

        Returns:
            The best sample.
        """
        return best


class MPPI(CrossEntropy):
    """Model predictive path integral control (Williams et al. 2017).

    It weighs every sample by its exponentiated return, and acts on their weighted average. Unlike the paper,
    it refits the spread too, has no cost on the controls, and scales its temperature to the returns. It draws
    its samples as `CrossEntropy` does.

    Args:
        samples: How many plans are tried for each problem in each iteration.
        iterations: How many times the distribution is sampled and refitted.
        temperature: The softmax's temperature, as a share of the gap between the best and the median return.
            A lower one gives the best samples more of the weight.
        momentum: The share of the old distribution that a refit keeps.
        correlations: The step-to-step correlations of the noise, each for an equal part of the samples.
        spread_shares: Factors on the standard deviation, which the samples take in turn.
    """

    def __init__(
        self,
        samples: int = 128,
        iterations: int = 3,
        *,
        temperature: float = 0.1,
        momentum: float = 0.1,
        correlations: Sequence[float] = CORRELATIONS,
        spread_shares: Sequence[float] = SPREAD_SHARES,
    ) -> None:
        super().__init__(
            samples, iterations, momentum=momentum, correlations=correlations, spread_shares=spread_shares
        )
        self.temperature = checked_number("temperature", temperature, zero=False)

    def weigh(self, returns: Tensor) -> Tensor:
        """Weigh the samples by a softmax of their returns.

        Args:
            returns: [problems, samples], with -inf where a rollout broke down.

        Returns:
            Weights of the same shape, of which the best sample's is 1.
        """
        regret = returns.amax(1, keepdim=True) - returns
        typical = regret.nan_to_num(torch.nan, torch.nan).nanmedian(1, keepdim=True).values.clamp(min=1e-9)
        return (-regret / (self.temperature * typical)).exp().nan_to_num(1.0)

    def choose(self, best: Plan, distribution: PlanDistribution) -> Plan:
        """Act on the average.

        Args:
            best: The best sample of all iterations.
            distribution: The distribution after its last refit.

        Returns:
            The distribution's mean in the continuous columns. Categories cannot be averaged, so they come
            from the best sample, and so does the value.
        """
        average = distribution.mode().transpose(0, 1)
        return best._replace(actions=best.actions.where(distribution.actions.categorical, average))


def varied_plans(problem: Problem, count: int, generator: Generator) -> Tensor:
    """Draw plans that range from jitter to long pushes, as CEM does in its first iteration.

    Args:
        problem: Gives the horizon, the number of problems and the actions.
        count: How many plans to draw for each problem.
        generator: The source of randomness.

    Returns:
        [horizon, problems, count, action columns].
    """
    return PlanDistribution(problem).sample(count, generator)


def _include(guesses: Tensor | None, plans: Tensor) -> None:
    """Overwrite the first of the plans with as many guesses as fit."""
    if guesses is not None:
        plans[:, :, : guesses.shape[2]] = guesses[:, :, : plans.shape[2]]
