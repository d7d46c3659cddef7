"""Synthetic's picture: a row for each state, with its parents and its recent values."""

from collections.abc import Sequence

import numpy as np

from grader.environments.canvas import INK, PALETTE, Canvas

WIDTH, HEIGHT, MARGIN, CAPTION, MATRIX = 480, 360, 12, 30, 140


def draw_system(mask: np.ndarray, trail: Sequence[np.ndarray], span: int) -> np.ndarray:
    """An RGB image of the graph's `mask` and the `trail` of recent states, on an axis of `span` steps."""
    canvas, (causes, states) = Canvas(WIDTH, HEIGHT), mask.shape
    width, height = MATRIX / causes, (HEIGHT - CAPTION - MARGIN) / states
    times = np.linspace(MATRIX + 3 * MARGIN, WIDTH - MARGIN, span)[: len(trail)]
    for state, values in enumerate(np.transpose(trail)):
        y = CAPTION + (state + 0.5) * height
        for cause, present in enumerate(mask[:, state]):
            color = "#e8eaed" if not present else INK if cause < states else PALETTE[1]
            canvas.box(MARGIN + (cause + 0.5) * width, y, 0.85 * width, 0.85 * height, color)
        points = np.stack([times, y - np.tanh(values / 3) * height * 0.7], axis=1)
        canvas.line(points, PALETTE[state % len(PALETTE)], 1.3)
        canvas.disc(points[-1, 0], points[-1, 1], min(3, height / 3), PALETTE[state % len(PALETTE)])
    canvas.text(MARGIN + MATRIX / 2, CAPTION / 2, "parents (actions in red)", 13)
    canvas.text((WIDTH + MATRIX) / 2 + MARGIN, CAPTION / 2, "each state over time", 13)
    return canvas.pixels()
