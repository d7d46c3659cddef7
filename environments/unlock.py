"""Unlock: fetch the key and open every door of a Minigrid room."""

import os

import numpy as np
from gymnasium import spaces

from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.environments.checks import whole_number
from grader.environments.goal_task import GoalTask

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # Minigrid imports pygame, which greets on stdout

from minigrid.core.constants import DIR_TO_VEC
from minigrid.core.grid import Grid
from minigrid.core.world_object import Door, Key

MOVES = [vector.tolist() for vector in DIR_TO_VEC]  # (x, y) steps: east, south, west, north
STATE = {"agent": [0, 1], "key": [2, 3], "has_key": [4]}
ACTION = {"move": 0, "pick": 1, "open": 2}


class Unlock(GoalTask):
    """Rows and columns count floor cells from 0. A door holds its place along its wall, or `no_door`."""

    def __init__(
        self, split: str = "iid", phase: str = "train", render_mode: str | None = None, size: int = 6
    ) -> None:
        """Build the room.

        Args:
            split: How the test phase differs from training: `iid`, `spurious` or `composition`.
            phase: `train` or `test`.
            render_mode: `rgb_array`, or None for no pictures.
            size: The cells along a side, walls included, from 4 to 32.
        """
        super().__init__(split, phase, render_mode)
        self.size = whole_number("size", size, 4, 32)
        self.floor = self.no_door = size - 2
        self.max_steps = 6 * self.floor
        self._room = Grid(size, size)
        self._room.wall_rect(0, 0, size, size)
        doors = {"door_east": [5]} | ({"door_south": [6]} if split == "composition" else {})

        states = spaces.MultiDiscrete([self.floor] * 4 + [2] + [self.floor + 1] * len(doors))
        self.declare_spaces(states, spaces.MultiDiscrete([4, 2, 2]), goal_columns=range(5, 5 + len(doors)))
        self.factors = Factors.from_spaces(states, self.action_space, STATE | doors, ACTION)
        parents = {"agent": ["move"], "key": [], "has_key": ["agent", "key", "pick"]}
        parents |= {door: ["agent", "has_key", "open"] for door in doors}
        edges = [(cause, effect) for effect, others in parents.items() for cause in (effect, *others)]
        self.true_graph = Graph.certain(self.factors, edges)

    def draw_task(self) -> tuple[np.ndarray, np.ndarray]:
        random = self.np_random
        row, column, key_row, key_column, east, south = random.integers(self.floor, size=6).tolist()
        if self.split == "spurious":
            key_row = east if self.phase == "train" else (east + random.integers(1, self.floor)) % self.floor
        doors = [east, south] if self.split == "composition" else [east]
        if len(doors) == 2 and self.phase == "train":
            doors[random.random() < 0.5] = self.no_door
        # Only for the picture: the state does not tell an open door from a wall.
        self._doorways, self._heading = doors, 0
        return np.array([row, column, key_row, key_column, 0, *doors]), np.full(len(doors), self.no_door)

    def transition(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        row, column, key_row, key_column, has_key, *doors = state.tolist()
        self._heading, picks, opens = action.tolist()
        if has_key and opens:
            # The agent's place along the east and the south wall, and across to it.
            for door, (along, across) in enumerate([(row, column), (column, row)][: len(doors)]):
                if (along, across) == (doors[door], self.floor - 1):
                    doors[door] = self.no_door
        if picks and (row, column) == (key_row, key_column):
            has_key = 1
        right, down = MOVES[self._heading]
        if self._room.get(1 + column + right, 1 + row + down) is None:
            row, column = row + down, column + right
        return np.array([row, column, key_row, key_column, has_key, *doors])

    def picture(self) -> np.ndarray:
        row, column, key_row, key_column, has_key, *doors = self.state.tolist()
        grid, wall = self._room.copy(), self.size - 1
        for door, (place, now) in enumerate(zip(self._doorways, doors, strict=True)):
            x, y = (1 + place, wall) if door else (wall, 1 + place)
            if place != self.no_door:
                grid.set(x, y, Door("yellow", is_open=now == self.no_door, is_locked=now != self.no_door))
        x, y = (0, 0) if has_key else (1 + key_column, 1 + key_row)  # a key in hand shows in the corner
        grid.set(x, y, Key("yellow"))
        return grid.render(336 // self.size, (1 + column, 1 + row), self._heading)
