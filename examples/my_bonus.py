"""An exploration bonus of your own. From this folder:

grader explore Pendulum-v1 --explore.bonus my_bonus:MyBonus --explore.options '{neighbours: 3}'
"""

import torch
from torch import Tensor

from grader.exploration import Bonus, BonusContext, ImaginedSteps


class MyBonus(Bonus):
    """Pays for the distance from a predicted state to its nearest neighbours among the states seen so far."""

    def __init__(self, neighbours: int = 5) -> None:
        super().__init__()
        self.neighbours = neighbours

    def update(self, context: BonusContext) -> None:
        self.spread = context.states.std(0, correction=0).clamp(min=1e-6)
        self.seen = context.states[:: len(context.states) // 256 + 1] / self.spread

    def forward(self, steps: ImaginedSteps) -> Tensor:
        distances = torch.cdist(steps.next_states / self.spread, self.seen)  # [rows, seen]
        nearest = distances.topk(min(self.neighbours, len(self.seen)), largest=False).values
        return nearest.mean(1).tanh()  # [rows]
