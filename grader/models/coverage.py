"""How seldom each continuous column has had a value, which draws exploration to the edge of the known."""

import torch
from torch import Tensor

BINS, MARGIN = 24, 4  # over the range seen so far, and beyond it on each side
FAMILIAR = 10  # a value seen this often is half as novel as one never seen


class Coverage:
    def __init__(self, seen: Tensor) -> None:
        """`seen` is [columns, rows]."""
        self.low, high = seen.aminmax(dim=1, keepdim=True)
        self.gain = (BINS / (high - self.low)).where(high > self.low, 0)
        counts = seen.new_zeros(len(seen), BINS + 2 * MARGIN + 1).scatter_add_(
            1, self._bins(seen), torch.ones_like(seen)
        )
        self.novelty = (FAMILIAR / (FAMILIAR + counts)).float()

    def __call__(self, values: Tensor) -> Tensor:
        """From 0 to 1 for each row of [columns, rows]."""
        return self.novelty.gather(1, self._bins(values)).amax(0)

    def _bins(self, values: Tensor) -> Tensor:
        return ((values - self.low) * self.gain + MARGIN).nan_to_num().clamp(0, BINS + 2 * MARGIN).long()
