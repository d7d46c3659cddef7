"""Traffic's picture: the last stretch of each approach from above, with halted cars in orange."""

from itertools import product

import numpy as np

from grader.environments.canvas import FAINT, INK, PALETTE, Canvas
from grader.environments.traffic_network import APPROACH_LENGTH, APPROACHES, LANES_EACH

SIZE, LANE, PIXELS_A_METRE = 480, 10, 2.2
CAR_METRES, HALTED = 5, 0.1
LIGHTS = {"G": "#22bb44", "y": "#ffcc00", "r": "#ee3333"}


def draw_junction(lights: str, cars: list[list[tuple[float, float]]]) -> np.ndarray:
    """An RGB image of the junction, from the `lights` and `cars` that `Junction.scene` gives."""
    canvas, middle, edge = Canvas(SIZE, SIZE), SIZE / 2, LANES_EACH * LANE
    canvas.box(middle, middle, SIZE, 2 * edge, "#dfe2e6")
    canvas.box(middle, middle, 2 * edge, SIZE, "#dfe2e6")
    lanes = product(APPROACHES.values(), range(LANES_EACH))
    for ((x, y), lane), light, on_lane in zip(lanes, lights, cars, strict=True):
        outward, right = np.array([x, -y]), np.array([-y, -x])
        line = middle + edge * outward + (LANES_EACH - lane - 1) * LANE * right
        canvas.line([line, line + SIZE * outward], "white" if lane < LANES_EACH - 1 else FAINT)
        stop = line + LANE / 2 * right
        canvas.line([stop - 4 * outward, stop], LIGHTS[light], LANE - 1)
        for position, speed in on_lane:
            ends = (APPROACH_LENGTH - position + np.array([[0], [CAR_METRES]])) * PIXELS_A_METRE
            canvas.line(stop + ends * outward, PALETTE[6 if speed < HALTED else 0], 0.6 * LANE)
    speeds = np.array([speed for on_lane in cars for _, speed in on_lane])
    canvas.text(105, 24, f"{len(speeds)} cars, {(speeds < HALTED).sum()} halted", 15, INK)
    return canvas.pixels()
