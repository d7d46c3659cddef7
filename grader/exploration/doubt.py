"""The bonus for steps whose outcome would settle a doubtful edge."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from grader.control.knowledge import Knowledge
from grader.control.particles import doubtful_edges
from grader.control.simulators import ImaginedSteps
from grader.models.outputs import Prediction
from grader.models.predictor import MaskedPredictor

Scorer = Callable[[ImaginedSteps], Tensor]


@torch.no_grad()
def with_doubt(bonus: Scorer, known: Knowledge) -> Scorer:
    """Add to a `bonus` what a step would tell `known` of its most doubtful edge.

    An edge of probability q pays 4 q (1 - q) times the squared Hellinger distance between the forecasts with
    it and without. So it pays 1 where it is a toss-up and the outcome would decide it, and nothing where both
    graphs predict the same. That is weighed by `explore.doubt`.
    """
    graph, model = known.model_graph.over(known.task.factors), known.model
    doubt = (
        known.config.explore.doubt * 4 * graph.probability * (1 - graph.probability) * doubtful_edges(known)
    )
    if not doubt.any():
        return bonus
    edge = np.unravel_index(doubt.argmax(), doubt.shape)  # each costs two passes for every imagined step

    def forecaster(present: bool) -> Callable[[Tensor], Prediction]:
        mask = graph.mask
        mask[edge] = present
        return MaskedPredictor(model, [int(edge[1])], mask).bind(model.mask.new_tensor(mask)[..., None])

    weight, with_it, without = float(doubt[edge]), forecaster(True), forecaster(False)

    def score(steps: ImaginedSteps) -> Tensor:
        inputs = torch.cat([steps.states.T, steps.actions.T])
        return bonus(steps) + weight * _hellinger(with_it(inputs), without(inputs))

    return score


def _hellinger(one: Prediction, other: Prediction) -> Tensor:
    """The squared distance for each row, from 0 for the same distributions to 1 for disjoint ones."""
    overlaps = []
    if one.categories and other.categories:
        overlaps.append((one.categories.chances() * other.categories.chances()).sqrt().sum(1))
    if one.numbers and other.numbers:
        first, second = (
            (own.units.scale * own.log_noise.mean(0).exp()).clamp(min=1e-12)
            for own in (one.numbers, other.numbers)
        )
        gap, variance = one.numbers.likeliest() - other.numbers.likeliest(), first**2 + second**2
        overlaps.append(((2 * first * second / variance).sqrt() * (-(gap**2) / (4 * variance)).exp()).float())
    return (1 - torch.cat(overlaps).prod(0)).clamp(min=0)
