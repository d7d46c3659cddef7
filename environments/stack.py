"""Stack: build the tower that the goal describes, one rigid block at a time."""

import numpy as np
from gymnasium import spaces

from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.environments.checks import fraction
from grader.environments.goal_task import GoalTask
from grader.environments.stack_physics import RADIUS, Block, physics, place

LEVELS = 5
KINDS = EMPTY = 5  # of colours and of shapes; a level holds one of them, or EMPTY
STATE = {"colors": range(LEVELS), "shapes": range(LEVELS, 2 * LEVELS)}
ACTION = {"color": 0, "shape": 1, "stop": 2}


class Stack(GoalTask):
    """Build a given tower from blocks of several shapes and colours."""

    metadata = GoalTask.metadata | {"render_fps": 2}

    def __init__(
        self,
        split: str = "iid",
        phase: str = "train",
        render_mode: str | None = None,
        placement_noise: float = 0.0,
    ) -> None:
        """Set up the table. This needs PyBullet.

        Args:
            split: How the test phase differs from training: `iid`, `spurious` or `composition`.
            phase: `train` or `test`.
            render_mode: `rgb_array`, or None for no pictures.
            placement_noise: The deviation of where a block is released, in block radii, from 0 to 1.
        """
        super().__init__(split, phase, render_mode)
        self.placement_noise, self.max_steps = fraction("placement_noise", placement_noise), LEVELS

        states = spaces.MultiDiscrete([KINDS + 1] * 2 * LEVELS)
        self.declare_spaces(states, spaces.MultiDiscrete([KINDS, KINDS, 2]), goal_columns=range(2 * LEVELS))
        self.factors = Factors.from_spaces(states, self.action_space, STATE, ACTION)
        parents = {"colors": ["colors", "color", "stop"], "shapes": ["shapes", "shape", "stop"]}
        if placement_noise:
            parents["colors"] += ["shapes", "shape"]  # they decide what topples
        self.true_graph = Graph.certain(
            self.factors, [(c, e) for e, causes in parents.items() for c in causes]
        )
        self.tower: list[Block] = []
        physics()  # a missing PyBullet shows now, not at the first step

    def draw_task(self) -> tuple[np.ndarray, np.ndarray]:
        random, training = self.np_random, self.phase == "train"
        lowest, highest = (1, LEVELS) if self.split != "composition" else (1, 2) if training else (3, LEVELS)
        goal = random.integers(KINDS, size=(2, LEVELS))
        if self.split == "spurious" and training:
            goal[0] = goal[1]
        goal[:, random.integers(lowest, highest + 1) :] = EMPTY
        self.tower = []
        return self._read_tower(), goal.ravel()

    def transition(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        if state.tolist() != self._read_tower().tolist():  # an intervention: build what it describes
            self.tower = []
            for color, shape in _blocks(state):
                self.tower = place(self.tower, color, shape)
        color, shape, stop = action.tolist()
        if not stop and len(self.tower) < LEVELS:
            x, y = self.np_random.normal(0, self.placement_noise * RADIUS, size=2).tolist()
            self.tower = place(self.tower, color, shape, x, y)
        return self._read_tower()

    def picture(self) -> np.ndarray:
        from grader.environments.stack_picture import draw_towers

        return draw_towers(self.tower, _blocks(self.goal))

    def _read_tower(self) -> np.ndarray:
        above = [EMPTY] * (LEVELS - len(self.tower))
        return np.array([b.color for b in self.tower] + above + [b.shape for b in self.tower] + above)


def _blocks(state: np.ndarray) -> list[list[int]]:
    """Colour and shape for each level that holds a block."""
    return [block for block in state.reshape(2, LEVELS).T.tolist() if EMPTY not in block]
