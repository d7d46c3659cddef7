"""Smooth 2-D drawing without a display."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Color = str | tuple[int, ...]
Points = Sequence[Sequence[float] | np.ndarray] | np.ndarray
PALETTE = (
    *("#4477aa", "#ee6677", "#228833", "#ccbb44", "#aa3377"),
    *("#66ccee", "#ee7733", "#332288", "#44aa99", "#774411"),
)
PAPER, INK, FAINT = "#fafafa", "#30343b", "#aab0b8"
OVERSAMPLING = 3  # Pillow does not smooth edges, so draw large and shrink


class Canvas:
    """A picture to draw on. Coordinates and sizes are in pixels of the finished image, from its top left."""

    def __init__(self, width: int, height: int, background: Color = PAPER) -> None:
        self._image = Image.new("RGB", (width * OVERSAMPLING, height * OVERSAMPLING), background)
        self._draw = ImageDraw.Draw(self._image, "RGBA")

    def disc(self, x: float, y: float, radius: float, color: Color) -> None:
        """Fill a circle of this `radius` and `color`, centred on (`x`, `y`)."""
        self._draw.ellipse(_scaled([(x - radius, y - radius), (x + radius, y + radius)]), color)

    def box(self, x: float, y: float, width: float, height: float, color: Color, radius: float = 0) -> None:
        """Fill a `width` by `height` box centred on (`x`, `y`) with `color`. `radius` rounds its corners."""
        corners = [(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)]
        self._draw.rounded_rectangle(_scaled(corners), radius * OVERSAMPLING, color)

    def line(self, points: Points, color: Color, width: float = 1) -> None:
        """Draw a line of this `color` and `width` through the (x, y) `points`."""
        self._draw.line(_scaled(points), color, round(width * OVERSAMPLING))

    def polygon(self, points: Points, color: Color) -> None:
        """Fill the polygon whose corners are the (x, y) `points` with `color`."""
        self._draw.polygon(_scaled(points), color)

    def text(self, x: float, y: float, text: str, size: float = 14, color: Color = INK) -> None:
        """Write `text` in this `size` and `color`, centred on (`x`, `y`)."""
        font = ImageFont.load_default(size * OVERSAMPLING)
        self._draw.text((x * OVERSAMPLING, y * OVERSAMPLING), text, color, font, anchor="mm")

    def pixels(self) -> np.ndarray:
        """The finished RGB image, [height, width, 3]."""
        return np.array(self._image.reduce(OVERSAMPLING))


def _scaled(points: Points) -> list[float]:
    return (np.array(points, dtype=float).ravel() * OVERSAMPLING).tolist()
