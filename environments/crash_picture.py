"""Crash's picture: the road from above, with the sensor's reach and the vans' blind zones."""

import numpy as np

from grader.environments import crash_dynamics as road
from grader.environments.canvas import PALETTE, Canvas, Color

WIDTH, TALL, PIXELS_PER_METRE = 500, 300, 13
LEFT_EDGE, MIDDLE = -4.5, 168  # x at the picture's left, in metres; the ego lane's row, in pixels
SIDES = (-1, 1)  # left is up
VAN_LANE, TRUCK_LANE = (road.LANE_EDGE + road.KERB) / 2, -10.6
GRASS, PAVEMENT, ASPHALT, GLASS = "#b9d3a8", "#d9d9d4", "#565b63", "#1f2a36"
UNSEEN, SEEN, HIT = "#ffffff", "#ffd23f", "#ff3b30"


def draw_road(state: np.ndarray) -> np.ndarray:
    """An RGB image of one `state`."""
    canvas, (ego, speed) = Canvas(WIDTH, TALL, GRASS), state[:2].tolist()
    seen = road.is_seen(state, hidden=road.is_ahead_of_van(state))

    def pixel(x: float, y: float) -> tuple[float, float]:
        return (x - LEFT_EDGE) * PIXELS_PER_METRE, MIDDLE + y * PIXELS_PER_METRE

    def box(front: float, y: float, length: float, width: float, color: Color, radius: float = 0) -> None:
        canvas.box(
            *pixel(front - length / 2, y), length * PIXELS_PER_METRE, width * PIXELS_PER_METRE, color, radius
        )

    def vehicle(front: float, y: float, length: float, width: float, bonnet: float, color: Color) -> None:
        box(front, y, length, width, color, radius=6)
        box(front - bonnet, y, 0.7, width - 0.5, GLASS, radius=3)

    box(50, 0, 60, 2 * road.PAVEMENT_EDGE + 1.2, PAVEMENT)
    box(50, 0, 60, 2 * road.KERB, ASPHALT)
    box(50, TRUCK_LANE, 60, 3.5, ASPHALT)
    for dash in range(-3, 40, 3):
        for side in SIDES:
            box(dash, side * road.LANE_EDGE, 1.5, 0.12, PAVEMENT)
    box(ego + road.SENSOR_RANGE, 0, road.SENSOR_RANGE, 2 * road.KERB, (120, 200, 255, 55))
    *vans, truck = state[road.VEHICLE_X].tolist()
    for side, van in zip(SIDES, vans, strict=True):
        box(
            van + road.BLIND_ZONE,
            side * VAN_LANE,
            road.BLIND_ZONE,
            road.KERB - road.LANE_EDGE,
            (20, 22, 28, 150),
        )
        vehicle(van, side * VAN_LANE, 5.5, 2.4, 0.6, "#e8e8e8")
    vehicle(truck, TRUCK_LANE, 8, 2.6, 0.3, PALETTE[6])
    vehicle(ego, 0, 4.2, 2, 1.1, PALETTE[5])
    people = zip(
        SIDES, state[road.PEDESTRIAN_X], state[road.PEDESTRIAN_Y], seen, state[road.HIT], strict=True
    )
    for side, x, y, is_seen, is_hit in people:
        canvas.disc(*pixel(x, side * y), 7, GLASS)
        canvas.disc(*pixel(x, side * y), 5.5, HIT if is_hit else SEEN if is_seen else UNSEEN)
    canvas.text(70, TALL - 16, f"{speed:.1f} m/s" + (", braking" if seen.any() else ""))
    for x, name, color in ((270, "unseen", UNSEEN), (355, "seen", SEEN), (430, "hit", HIT)):
        canvas.disc(x, TALL - 16, 5.5, color)
        canvas.text(x + 12 + 4 * len(name), TALL - 16, name)
    return canvas.pixels()
