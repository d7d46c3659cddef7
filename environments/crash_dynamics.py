"""Crash's equations, as one pure function of a batch of states and actions.

Units are metres and seconds. `x` runs along the road and is a vehicle's front bumper. A pedestrian's `y` is
the distance from the middle of the ego car's lane on their own side, so both sides share their equations.
"""

import numpy as np

STATE = {
    "ego": (0, 1),  # x, speed
    "pedestrian_left": (2, 3, 4),  # x, y, speed along y
    "pedestrian_right": (5, 6, 7),
    "van_left": (8, 9),  # x, speed
    "van_right": (10, 11),
    "truck": (12, 13),
    "hit_left": (14,),
    "hit_right": (15,),
}
ACTION = ("walk_left", "walk_right", "drive_left", "drive_right", "drive_truck")
EGO_X, EGO_SPEED, HIT = slice(0, 1), slice(1, 2), slice(14, 16)
PEDESTRIAN_X, PEDESTRIAN_Y, PEDESTRIAN_SPEED = (slice(first, 8, 3) for first in (2, 3, 4))
VEHICLE_X, VEHICLE_SPEED = (slice(first, 14, 2) for first in (8, 9))  # the two vans, then the truck

SECONDS, STEPS = 0.25, 30
LANE_EDGE, KERB, PAVEMENT_EDGE = 1.75, 5.25, 7.0  # values of y: the ego car's lane, then a van's lane
TOP_SPEED, RUN, WALK = 6.0, 2.0, 1.2
ACCELERATION, VAN_BRAKING = 3.0, 8.0  # the first bounds every body, and is also the ego car's braking
SENSOR_RANGE, BLIND_ZONE = 9.0, 5.0
HIT_LENGTH, HIT_WIDTH = 1.0, 1.25  # how near the middle of the bumper a pedestrian is hit


def is_ahead_of_van(state: np.ndarray) -> np.ndarray:
    """Whether each pedestrian in `state` is just ahead of a van, which then yields and hides them."""
    gap, y = state[..., PEDESTRIAN_X] - state[..., VEHICLE_X][..., :2], state[..., PEDESTRIAN_Y]
    return (gap > 0) & (gap < BLIND_ZONE) & (y > LANE_EDGE) & (y < KERB)


def is_seen(state: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Whether the ego car's sensor finds each pedestrian in `state` on the road, unless they are `hidden`."""
    gap = state[..., PEDESTRIAN_X] - state[..., EGO_X]
    return (gap > -HIT_LENGTH) & (gap < SENSOR_RANGE) & (state[..., PEDESTRIAN_Y] < KERB) & ~hidden


def advance(state: np.ndarray, action: np.ndarray) -> np.ndarray:
    """The next state, from `state`, [..., 16], and `action`, [..., 5]. Each equation reads the old state."""
    ego_speed, y, speeds = state[..., EGO_SPEED], state[..., PEDESTRIAN_Y], state[..., VEHICLE_SPEED]
    ahead_of_van = is_ahead_of_van(state)
    brakes = is_seen(state, hidden=ahead_of_van).any(axis=-1, keepdims=True)
    touches = (abs(state[..., PEDESTRIAN_X] - state[..., EGO_X]) < HIT_LENGTH) & (y < HIT_WIDTH)
    push = ACCELERATION * SECONDS * action.clip(-1, 1)
    push[..., 2:4][ahead_of_van] = -VAN_BRAKING * SECONDS

    after = state.copy()
    after[..., EGO_X] += SECONDS * ego_speed
    after[..., EGO_SPEED] = (ego_speed + ACCELERATION * SECONDS * (1 - 2 * brakes)).clip(0, TOP_SPEED)
    after[..., PEDESTRIAN_Y] = (y + SECONDS * state[..., PEDESTRIAN_SPEED]).clip(0, PAVEMENT_EDGE)
    after[..., PEDESTRIAN_SPEED] = (state[..., PEDESTRIAN_SPEED] + push[..., :2]).clip(-RUN, RUN)
    after[..., VEHICLE_X] += SECONDS * speeds
    after[..., VEHICLE_SPEED] = (speeds + push[..., 2:]).clip(0, TOP_SPEED)
    after[..., HIT][touches & (ego_speed > WALK)] = 1
    return after
