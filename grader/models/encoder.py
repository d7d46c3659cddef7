"""What the policy and the value read: the state, the goal, and the way from one to the other."""

import numpy as np
import torch
from torch import Tensor, nn

from grader.models.features import SPREAD, Features
from grader.models.nearest import Nearest

REACH = 10.0  # features are clipped at this many standard deviations
NEAR = 0.2  # within about this many standard deviations of the goal, the direction to it fades


class Encoder(nn.Module):
    """From states and goals to features. A column that cannot matter, by the graph, reads as zero.

    Args:
        state_levels: The categories of each state column; 0 for a continuous one.
        goal_levels: The same for the goal's columns.
        nearest: Puts objects in order first, if they come in varying numbers.

    Attributes:
        source: For each feature, the state or goal column that it comes from.
        relevant: 1 for each feature that may be read.
    """

    source: Tensor
    positions: Tensor  # `Nearest.positions`, [3, columns]
    offsets: Tensor  # the features that come from those
    relevant: Tensor
    continuous: Tensor
    weights: Tensor  # with `bias`, the achieved goal as a function of the state
    bias: Tensor
    gap_gain: Tensor

    def __init__(
        self, state_levels: np.ndarray, goal_levels: np.ndarray, nearest: Nearest | None = None
    ) -> None:
        super().__init__()
        self.nearest = nearest
        width, goals = len(state_levels), len(goal_levels)
        positions = torch.tensor(nearest.positions if nearest else [], dtype=torch.long).view(-1, 3).T
        state_levels = np.where(np.isin(np.arange(width), positions[0]), 0, state_levels)
        self.features, self.has_goal = Features(np.r_[state_levels, goal_levels]), goals > 0
        gaps = width + torch.arange(goals)
        offsets = torch.isin(self.features.source, positions[0]).nonzero()[:, 0]
        source = torch.cat([self.features.source, self.features.source[offsets], gaps, gaps])
        for name, value in {"positions": positions, "offsets": offsets, "source": source}.items():
            self.register_buffer(name, value, persistent=False)
        self.register_buffer("continuous", torch.tensor(goal_levels == 0), persistent=False)
        self.register_buffer("relevant", torch.ones(len(self.source)))
        self.register_buffer("weights", torch.zeros(goals, width, dtype=torch.float64))
        self.register_buffer("bias", torch.zeros(goals, dtype=torch.float64))
        self.register_buffer("gap_gain", torch.ones(goals))

    def __len__(self) -> int:
        return len(self.source)

    def calibrate(self, states: Tensor, goals: Tensor) -> None:
        """Set the units from `states` and the `goals` that were set, each [rows, columns]."""
        states = self._from_the_agent(states)
        if self.has_goal:  # in hindsight, achieved goals are desired too
            states, goals = states.repeat(2, 1), torch.cat([goals, self.achieved(states)])
            spread = goals.std(0, correction=0).float()
            self.gap_gain = (1 / spread).where(spread > 0, 0)
        self.features.calibrate(torch.cat([states, goals], 1))

    def achieved(self, states: Tensor) -> Tensor:
        """The goals that [..., columns] of `states` achieve."""
        return states @ self.weights.T.to(states) + self.bias.to(states)

    def forward(self, states: Tensor, goals: Tensor) -> Tensor:
        """From [rows, columns] of `states` and `goals`, to [rows, features]."""
        states = self._from_the_agent(states)
        features = self.features(torch.cat([states, goals], 1).T).T
        features = features.where(self.features.categorical.T, features / SPREAD)
        if len(self.offsets):  # which side an item is on matters more than how far
            sides = states[:, self.features.source[self.offsets]].float() * self.features.gain[self.offsets].T
            features = torch.cat([features, (sides / (SPREAD * NEAR)).tanh()], 1)
        if self.has_goal:
            gap = (goals - self.achieved(states)).float()
            scaled = gap * self.gap_gain * self.continuous * self.relevant[-gap.shape[1] :]
            # The direction stays sharp close to the goal, where the gap itself is too small to read.
            direction = 2 * scaled / (scaled.norm(dim=1, keepdim=True) + NEAR)
            features = torch.cat([features, scaled.where(self.continuous, gap != 0), direction], 1)
        return features.clamp(-REACH, REACH) * self.relevant

    def _from_the_agent(self, states: Tensor) -> Tensor:
        """The items of each Sequence, nearest first, and with their offsets in place of their positions."""
        if self.nearest is None:
            return states
        states, (columns, anchors, filled) = self.nearest(states), self.positions
        return states.index_copy(1, columns, (states[:, columns] - states[:, anchors]) * states[:, filled])
