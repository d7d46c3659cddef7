"""Crash: find the scenario in which an automated car hits a pedestrian, as safety testers do."""

import numpy as np
from gymnasium import spaces

from grader.core.factors import Factor, Factors
from grader.core.graph import Graph
from grader.environments import crash_dynamics as road
from grader.environments.goal_task import GoalTask

VEHICLE_START = (4.0, 15.0)
VAN_TO_PEDESTRIAN = 13.0  # exactly so in the spurious training phase, and on average elsewhere
ABSENT = -5.0  # a pedestrian here is behind every vehicle, and no vehicle reverses
START_Y = (3.0, 6.0)
START_WALK = (-1.5, 0.0)
START_DRIVE = (2.0, 4.0)


class Crash(GoalTask):
    """The agent moves two pedestrians, two vans and a truck. The ego car drives itself."""

    def __init__(self, split: str = "iid", phase: str = "train", render_mode: str | None = None) -> None:
        """Build the road.

        Args:
            split: How the test phase differs from training: `iid`, `spurious` or `composition`.
            phase: `train` or `test`.
            render_mode: `rgb_array`, or None for no pictures.
        """
        super().__init__(split, phase, render_mode)
        self.max_steps = road.STEPS

        farthest = VEHICLE_START[1] + road.TOP_SPEED * road.SECONDS * road.STEPS + 1
        vehicle = [(0, farthest), (0, road.TOP_SPEED)]
        pedestrian = [(ABSENT, farthest), (0, road.PAVEMENT_EDGE), (-road.RUN, road.RUN)]
        low, high = np.array(vehicle + 2 * pedestrian + 3 * vehicle + 2 * [(0, 1)], dtype=np.float32).T
        self.declare_spaces(spaces.Box(low, high), spaces.Box(-1, 1, (5,)), goal_columns=(14, 15))
        self.factors = Factors(
            tuple(
                Factor(name, columns, (2,) if name.startswith("hit") else (0,) * len(columns))
                for name, columns in road.STATE.items()
            ),
            tuple(Factor(name, (column,), (0,)) for column, name in enumerate(road.ACTION)),
        )
        edges = [(name, name) for name in road.STATE] + [("drive_truck", "truck")]
        for side in ("left", "right"):
            walker, van, hit = f"pedestrian_{side}", f"van_{side}", f"hit_{side}"
            edges += [(f"walk_{side}", walker), (f"drive_{side}", van), (walker, van)]
            edges += [(walker, "ego"), (van, "ego"), (walker, hit), ("ego", hit)]
        self.true_graph = Graph.certain(self.factors, edges)

    def draw_task(self) -> tuple[np.ndarray, np.ndarray]:
        uniform, training = self.np_random.uniform, self.phase == "train"
        state, goal = np.zeros(16, dtype=np.float32), np.ones(2, dtype=np.float32)
        state[road.EGO_SPEED] = road.TOP_SPEED
        state[road.VEHICLE_X] = vehicles = uniform(*VEHICLE_START, 3)
        state[road.VEHICLE_SPEED] = uniform(*START_DRIVE, 3)
        anchors = vehicles[:2] if self.split == "spurious" and training else uniform(*VEHICLE_START, 2)
        state[road.PEDESTRIAN_X] = anchors + VAN_TO_PEDESTRIAN
        state[road.PEDESTRIAN_Y] = uniform(*START_Y, 2)
        state[road.PEDESTRIAN_SPEED] = uniform(*START_WALK, 2)
        if self.split != "composition" or training:
            # Half of the absent count as hit already. A hit ends the episode, so nothing else could show
            # a learner that a flag stays up.
            absent, hit_already = self.np_random.integers(2, size=2)
            state[road.PEDESTRIAN_X][absent] = ABSENT
            state[road.HIT][absent] = goal[absent] = hit_already
        return state, goal

    def transition(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return road.advance(state, action)

    def picture(self) -> np.ndarray:
        from grader.environments.crash_picture import draw_road

        return draw_road(self.state)
