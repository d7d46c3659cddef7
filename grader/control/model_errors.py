"""How wrong the model has been on fresh steps, and where it expects to be."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from grader.control.knowledge import ROWS_AT_ONCE, Knowledge
from grader.core.factors import squared
from grader.data.outliers import AT_REST
from grader.data.replay import Replay
from grader.models.angles import on_circle
from grader.models.predictor import MaskedPredictor

# The model doubts a step where it expects both so many times its usual error, and this share of variance.
UNUSUAL_DOUBT, SLIGHT_DOUBT = 3.0, 0.1
ERROR_MEMORY = 0.7  # the weight left to older errors after each round


def prediction_errors(known: Knowledge, steps: Replay, forecast: np.ndarray | None = None) -> np.ndarray:
    """Score the model on some steps.

    Args:
        known: Holds the model.
        steps: Real steps.
        forecast: The result of `forecast` for them, if it is at hand.

    Returns:
        For each step, the mean over columns of the squared error in variances. A wrong category is 1.
    """
    forecast = known.forecast(steps.inputs) if forecast is None else forecast
    columns = slice(known.task.states.width)
    # With these steps in it, the spread suits even a column that has only now begun to move.
    spread = np.maximum(known.model.scale[0, columns, 0].cpu().numpy(), steps.targets[:, columns].std(0))
    gaps = on_circle(forecast[:, columns] - steps.targets[:, columns], known.periods[columns]) / np.where(
        spread > AT_REST, spread, 1
    )
    return squared(gaps, known.task.declared.effects.levels).mean(1)


def try_model(known: Knowledge, steps: Replay) -> np.ndarray | None:
    """Weigh the errors of `known` on `steps` that it has not learned from. Returns its forecast, if any."""
    if not known.fitted:
        return None
    weigh_errors(known, steps, forecast := known.forecast(steps.inputs)[:, : known.task.factors.state_width])
    return forecast


@torch.no_grad()
def sure_test(known: Knowledge) -> Callable[[Tensor], Tensor]:
    """A function from [rows, cause columns] to whether `known` is about as sure there as usual."""
    predictor = MaskedPredictor(known.model, known.relevant_effects or known.effects)
    # A column that mostly rests is measured against the changes that it makes when it moves.
    moving = known.replay.take(slice(-ROWS_AT_ONCE, None)).changes().mean(0)
    weights = torch.tensor(np.where(known.task.factors.causes.levels[: len(moving)], 1, moving))
    predict = predictor.bind(bfloat16=known.in_bfloat16)
    weights = weights.to(known.model.mask)[predictor.columns] / len(predictor.columns)

    @torch.no_grad()
    def doubt(inputs: Tensor) -> Tensor:
        return torch.cat([weights @ predict(rows.T).doubt() for rows in inputs.split(ROWS_AT_ONCE // 8)])

    usual = doubt(known.as_tensor(known.replay.inputs[:: len(known.replay) // 256 + 1])).median()
    limit = (UNUSUAL_DOUBT * usual).clamp(min=SLIGHT_DOUBT)
    return lambda inputs: doubt(inputs) <= limit


def weigh_errors(known: Knowledge, steps: Replay, forecast: np.ndarray | None = None) -> None:
    """Add to the `trust` of `known` its `forecast` of `steps`, against that of no change.

    A step that the model doubted costs it nothing, since no imagined trajectory goes on through one.
    """
    width = known.task.factors.state_width
    forecast = known.forecast(steps.inputs)[:, :width] if forecast is None else forecast
    recent = known.replay.take(slice(-ROWS_AT_ONCE, None))
    levels = known.task.factors.effects.levels[:width]
    sure = sure_test(known)(known.as_tensor(steps.inputs)).cpu().numpy()[:, None]
    misses, changes, usual = (
        squared(on_circle(np.nan_to_num(gaps), known.periods), levels).mean(0)
        for gaps in (
            (forecast - steps.next_states) * sure,
            *(s.next_states - s.states for s in (steps, recent)),
        )
    )
    # A wild forecast counts as no worse than a useless one. A column at rest is no evidence either way.
    errors = np.array([np.minimum(misses, np.maximum(changes, usual)), changes]) * (changes > AT_REST**2)
    known.errors.mul_(ERROR_MEMORY).add_(known.errors.new_tensor(errors))
    values = [_values(known, states, steps.goals) for states in (forecast, steps.next_states)]
    value_error = float((values[0] - values[1]).square().mean().sqrt())
    known.value_errors.mul_(ERROR_MEMORY).add_(known.value_errors.new_tensor([value_error, 1]))


@torch.no_grad()
def _values(known: Knowledge, states: np.ndarray, goals: np.ndarray) -> Tensor:
    if known.policy is None or known.value is None:
        return torch.zeros(1)
    features = known.policy.encoder(known.as_tensor(states), known.as_tensor(goals))
    return known.value(features, known.policy.choice(features))
