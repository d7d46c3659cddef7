"""The count-based bonus, which is the default of `grader train`."""

import torch
from torch import Tensor

from grader.control.simulators import ImaginedSteps
from grader.exploration.bonus import Bonus, BonusContext

MARGIN = 4  # bins beyond the range seen so far, on each side


class Novelty(Bonus):
    """Pays for the rarest value that a step gives a continuous column, or for the model's own doubt if more.

    Args:
        bins: How many equal bins each column's range so far is cut into.
        familiar: A bin with this many visits is half as novel as an empty one.
    """

    def __init__(self, bins: int = 24, familiar: float = 10) -> None:
        super().__init__()
        self.bins, self.familiar = bins, familiar

    def update(self, context: BonusContext) -> None:
        levels = context.model.factors.effects.levels
        self.columns = context.columns.new_tensor([c for c in context.columns.tolist() if not levels[c]])
        seen = context.states.T[self.columns]
        self.low, high = seen.aminmax(dim=1, keepdim=True)
        self.gain = (self.bins / (high - self.low)).where(high > self.low, 0)
        counts = seen.new_zeros(len(seen), self.bins + 2 * MARGIN + 1)
        counts.scatter_add_(1, self._bin_of(seen), torch.ones_like(seen))
        self.novelty = (self.familiar / (self.familiar + counts)).float()

    def forward(self, steps: ImaginedSteps) -> Tensor:
        if not len(self.columns):
            return steps.model_doubt
        bins = self._bin_of(steps.next_states.T.index_select(0, self.columns))
        return self.novelty.gather(1, bins).amax(0).maximum(steps.model_doubt)

    def _bin_of(self, values: Tensor) -> Tensor:
        return ((values - self.low) * self.gain + MARGIN).nan_to_num().clamp(0, self.bins + 2 * MARGIN).long()
