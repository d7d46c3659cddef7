"""Scoring a plan on several versions of the model: the members of the ensemble, or graphs drawn from q.

Each particle follows one version for the whole plan, and a plan's return is the mean over the particles. With
members and sampled outcomes, this is the trajectory sampling of PETS that Chua et al. (2018) call
TS-infinity.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from grader.control.knowledge import Knowledge
from grader.control.simulators import Simulator
from grader.control.tabular import TabularSimulator
from grader.models.dynamics import Forecast
from grader.models.predictor import MaskedPredictor
from grader.planners.problem import Problem, Step

DOUBT = 0.05  # an edge whose probability is nearer than this to 0 or 1 is taken as settled


def doubtful_edges(known: Knowledge) -> np.ndarray:
    """Marks the edges into states on which q is undecided, as [causes, effects] of the whole model.

    Only where the bound has decided q can the networks be asked what they predict under another graph.
    """
    probability = known.model_graph.over(known.task.factors).probability
    is_state = np.arange(probability.shape[1]) < len(known.task.factors.state)
    return (
        (abs(probability - 0.5) < 0.5 - DOUBT)
        & is_state
        & (known.model_graph.info.get("decided_by") == "bound")
    )


def particles_of(
    known: Knowledge, simulator: Simulator, generator: Generator
) -> list[tuple[Simulator, float]]:
    """The versions of a simulator that plans are scored on.

    Args:
        known: The model, q and the settings.
        simulator: The likeliest graph and the ensemble's mean, with the objective.
        generator: The source of the graphs and of the sampled outcomes.

    Returns:
        Each version with its share of the score. The list is empty if `simulator` alone will do.
    """
    if isinstance(simulator, TabularSimulator):  # it has summed over all outcomes already
        return []
    simulated = np.unique(known.task.factors.effects.owner[simulator.columns.tolist()]).tolist()
    if known.config.recipe.particles:
        count, members = known.config.planner.particles, known.model.members
        versions = [(simulated, None, particle % members, 1 / count) for particle in range(count)]
    elif simulator.curiosity is not None:  # to collect steps, one graph will do, at a quarter of the time
        return []
    else:
        versions = _drawn_graphs(known, simulated, generator)
    particles: list[tuple[Simulator, float]] = []
    for effects, mask, member, share in versions:
        own: Any = copy(simulator)
        # The first particle pays the whole exploration bonus, which would cost as much again in each.
        own.bonus_weight = 0 if particles else getattr(simulator, "bonus_weight", 0) / share
        if effects:
            sampler = None if member is None else generator
            own.dynamics = _Version(known, own, effects, len(effects) < len(simulated), mask, member, sampler)
        particles.append((own, share))
    return particles


def averaged(problems: Sequence[Problem], shares: Sequence[float]) -> Problem:
    """One problem whose return is the mean of those of `problems`, weighed by their `shares`.

    Its state is theirs side by side, and then each one's share among those that have not ended.
    """
    first = problems[0]
    sizes = [first.start.shape[1]] * len(problems) + [len(problems)]

    def step(state: Tensor, action: Tensor) -> Step:
        *states, weights = state.split(sizes, -1)
        steps = [problem.step(own, action) for problem, own in zip(problems, states, strict=True)]
        reward, survival = _mean([own.reward for own in steps], weights), None
        if steps[0].survival is not None:
            weights = weights * torch.stack([own.survival for own in steps], -1)  # type: ignore[misc]
            survival = weights.sum(-1).float()
            weights = weights / survival.clamp(min=1e-30)[..., None]
        return Step(torch.cat([*(own.state for own in steps), weights], -1), reward, survival)

    def tail(state: Tensor) -> Tensor:
        *states, weights = state.split(sizes, -1)
        return _mean([p.tail(own) for p, own in zip(problems, states, strict=True) if p.tail], weights)

    def identify(state: Tensor) -> Tensor:
        return torch.cat([first.identify(own) for own in state.split(sizes, -1)[:-1]], -1)

    weights = [torch.full_like(first.start[:, :1], share) for share in shares]
    start = torch.cat([*(problem.start for problem in problems), *weights], 1)
    return replace(first, start=start, step=step, identify=identify, tail=first.tail and tail)


def _mean(values: list[Tensor], weights: Tensor) -> Tensor:
    return (torch.stack(values, -1) * weights).where(weights > 0, 0).sum(-1).float()


def _drawn_graphs(known: Knowledge, simulated: list[int], generator: Generator) -> list[Any]:
    """Each distinct draw: the effects that it changes, its mask, no member, and its share of the draws."""
    doubtful, count = doubtful_edges(known), known.config.graph.samples
    doubtful &= np.isin(np.arange(doubtful.shape[1]), simulated)
    if not (count and doubtful.any()):
        return []
    graph = known.model_graph.over(known.task.factors)
    # Stratified, so that each edge is present in about its share of even a few draws.
    noise = torch.rand(2, count, int(doubtful.sum()), generator=generator, device=known.device).cpu().numpy()
    draws = (noise[0].argsort(0) + noise[1]) / count < graph.probability[doubtful]
    versions = []
    for draw, times in zip(*np.unique(draws, axis=0, return_counts=True), strict=True):
        mask = graph.mask
        mask[doubtful] = draw
        versions.append((np.flatnonzero((mask != graph.mask).any(0)).tolist(), mask, None, times / count))
    return versions if any(effects for effects, *_ in versions) else []


class _Version:
    """Stands in for a simulator's `Dynamics`, with some `effects` under another `mask` or one `member`."""

    @torch.no_grad()
    def __init__(
        self,
        known: Knowledge,
        simulator: Any,
        effects: list[int],
        partial: bool,
        mask: np.ndarray | None,
        member: int | None,
        sampler: Generator | None,
    ) -> None:
        self.usual, self.sampler = simulator.dynamics, sampler
        self.watched, self.needs_usual = self.usual.watched, partial or bool(simulator.bonus_weight)
        predictor = MaskedPredictor(known.model, effects, mask, member)
        self.predict = predictor.bind(None if mask is None else known.model.mask.new_tensor(mask)[..., None])
        own, order, self.split = predictor.columns.tolist(), self.usual.columns.tolist(), predictor.split
        self.places = predictor.columns.new_tensor([order.index(column) for column in own])
        pairs = [(at, own.index(column)) for at, column in enumerate(self.watched) if column in own]
        self.watched_at, self.watched_from = predictor.columns.new_tensor(pairs).view(-1, 2).T

    def __call__(self, inputs: Tensor, targets: Tensor) -> Forecast:
        prediction, aims = self.predict(inputs), targets[self.watched_at]
        values = prediction.draw(self.sampler) if self.sampler else prediction.likeliest()
        hit = (values[self.watched_from] == aims).float()
        stay = torch.zeros_like(hit)
        if len(aims) and prediction.categories and not self.sampler:
            stay, moves = (part[self.watched_from - self.split] for part in prediction.categories.outlook())
            hit = moves.gather(1, aims[:, None])[:, 0]
        usual = self.usual(inputs, targets) if self.needs_usual else Forecast(values, stay, hit, None)
        return Forecast(
            usual.values.index_copy(0, self.places, values.to(usual.values)),
            usual.stay.index_copy(0, self.watched_at, stay.to(usual.stay)),
            usual.hit.index_copy(0, self.watched_at, hit.to(usual.hit)),
            usual.novelty,
        )
