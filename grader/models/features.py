"""Flat columns as network inputs: standardised where continuous, one-hot where categorical."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

SPREAD = 2.0  # a feature's deviation; above 1, sharp thresholds are learned sooner
REACH = 50.0  # features are clipped here, so that no rollout can overflow


def varies(spread: Tensor, mean: Tensor) -> Tensor:
    """Whether a column moves by more than the rounding of its values."""
    return spread > 1e-30 + 1e-14 * mean.abs()


class Features(nn.Module):
    """Feature i reads the column `source[i]` and no other."""

    source: Tensor
    centre: Tensor
    gain: Tensor
    categorical: Tensor

    def __init__(self, levels: np.ndarray) -> None:
        super().__init__()
        counts = np.maximum(levels, 1)
        source = np.repeat(np.arange(len(levels)), counts)
        values = np.concatenate([np.arange(count) for count in counts])
        self.register_buffer("source", torch.tensor(source), persistent=False)
        self.register_buffer("categorical", torch.tensor(levels[source] > 0)[:, None], persistent=False)
        self.register_buffer("centre", torch.tensor(values, dtype=torch.float64)[:, None])
        self.register_buffer("gain", torch.ones(len(source), 1))
        self.levels = levels
        self.any_categorical, self.all_categorical = bool(levels.any()), bool(levels.all())

    def __len__(self) -> int:
        return len(self.source)

    def calibrate(self, rows: Tensor) -> None:
        """Standardise by [rows, columns]. A column that has never changed reads as zero."""
        std, mean = (value[self.source, None] for value in torch.std_mean(rows, 0, correction=0))
        self.centre = self.centre.where(self.categorical, mean.double())
        self.gain = self.gain.where(self.categorical, (SPREAD / std.float()).where(varies(std, mean), 0))

    def forward(self, columns: Tensor) -> Tensor:
        return self.reader()(columns)

    def reader(self, used: Tensor | slice = slice(None)) -> Callable[[Tensor], Tensor]:
        """From [columns, rows] to [`used` features, rows], in the present units."""
        source, centre, gain, categorical = (
            part[used] for part in (self.source, self.centre, self.gain, self.categorical)
        )
        centres = {torch.float64: centre, torch.float32: centre.float()}

        def read(columns: Tensor) -> Tensor:
            values, centre = columns.index_select(0, source), centres[columns.dtype]
            if self.all_categorical:
                return (values == centre).float()
            scaled = ((values - centre) * gain).clamp(-REACH, REACH).to(gain.dtype)
            return torch.where(categorical, values == centre, scaled) if self.any_categorical else scaled

        return read
