"""Change-point detection: noticing that a mechanism of the environment has changed.

Two signs must agree in two consecutive windows of steps. The prediction errors on new steps jump, and even
after learning from those steps the model cannot fit them as it does the old ones. Only steps whose parents
lie in their earlier range count, since errors elsewhere may be mere extrapolation.
"""

import torch
from torch import Tensor

from grader.exploration.row_losses import Rows
from grader.models.predictor import MaskedPredictor
from grader.models.world import WorldModel

FEWEST_ROWS, FEWEST_FAMILIAR, MOST_OLD_ROWS = 40, 15, 2048
WINDOWS_KEPT = 8
USUAL = 0.8  # an error above this quantile of the earlier ones is a miss
GAUSSIAN = 1.28  # that quantile of the model's own noise
ALARM = 0.55  # a window with more than this share of misses is a sign of change
WIDESPREAD = 0.25  # if this share of the columns has changed, the rest are taken to have changed too


class ChangeDetector:
    """Tracks the prediction errors of the `width` state columns, to tell when they jump."""

    def __init__(self, width: int) -> None:
        self.forecast_errors = torch.zeros(width, 0)  # [state columns, steps], before learning from each

    @torch.no_grad()
    def changed(self, predictor: MaskedPredictor, rows: Rows, fresh: int) -> list[int]:
        """Record the errors on new steps, and test for a change.

        Args:
            predictor: The model under its graph.
            rows: The stored steps, oldest first.
            fresh: How many of the last rows the model has not yet learned from.

        Returns:
            The indices of the state columns whose mechanisms have changed.
        """
        count, window = rows[0].shape[1], max(fresh, FEWEST_ROWS)
        old = max(0, count - 2 * window)
        picked = [*range(0, old, old // MOST_OLD_ROWS + 1), *range(old, count)]
        inputs, targets = (part[:, picked] for part in rows)
        errors, surprises = self._errors(predictor, inputs, targets)
        history = torch.cat([self.forecast_errors, errors[:, -fresh:]], 1)
        self.forecast_errors = history = history[:, -WINDOWS_KEPT * window :]
        if min(history.shape[1], count) < 4 * window:
            return []
        before, recent = inputs.tensor_split([-2 * window], 1)
        outside = (recent.clamp(*before.aminmax(dim=1, keepdim=True)) != recent).float()
        familiar = (_parents(predictor.model) @ outside == 0)[: len(errors)].cpu()
        alarms, erring = (
            _jumped(history, steps, 0) & _jumped(surprises, steps, GAUSSIAN)
            for steps in (familiar, familiar | True)
        )
        if ((outside[: len(errors)].mean(1).cpu() > 0.5) & ~erring).any():
            return []  # a well predicted column has left its range, and may be an undiscovered parent
        if alarms.sum() >= max(2, WIDESPREAD * len(alarms)):
            alarms[:] = True
        if alarms.any():
            self.forecast_errors = history[:, :0]
        return alarms.nonzero()[:, 0].tolist()

    def state_dict(self) -> dict[str, Tensor]:
        """The recorded errors, for a checkpoint."""
        return {"forecast_errors": self.forecast_errors.clone()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore the `state` that `state_dict` gave."""
        self.forecast_errors = state["forecast_errors"].cpu()

    def _errors(self, predictor: MaskedPredictor, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For each state column and row: the error's size, and that in units of the model's noise."""
        prediction = predictor.bind()(inputs)
        gaps = (prediction.likeliest() - targets[predictor.columns]).abs()
        gaps[predictor.split :] = 2 * GAUSSIAN * gaps[predictor.split :].clamp(max=1)
        noise = torch.ones_like(gaps)
        if numbers := prediction.numbers:
            noise[: predictor.split] = (numbers.units.scale * numbers.log_noise.mean(0).exp()).clamp(
                min=1e-30
            )
        plain, relative = (
            torch.zeros_like(targets)
            .index_copy(0, predictor.columns, sizes)[: len(self.forecast_errors)]
            .float()
            .cpu()
            for sizes in (gaps, gaps / noise)
        )
        return plain, relative


def _parents(model: WorldModel) -> Tensor:
    """[effect columns, cause columns]."""
    return model.mask[model.factors.causes.owner][:, model.factors.effects.owner].T


def _jumped(errors: Tensor, familiar: Tensor, least: float) -> Tensor:
    """For each column, whether the familiar steps of both of the last two windows are mostly misses."""
    before, recent = errors.tensor_split([-familiar.shape[1]], 1)
    bar = before.nanquantile(USUAL, 1, keepdim=True).clamp(min=least)
    misses, tried = (steps.unflatten(1, (2, -1)).sum(2) for steps in ((recent > bar) & familiar, familiar))
    return (misses > ALARM * tried.clamp(min=FEWEST_FAMILIAR)).all(1)
