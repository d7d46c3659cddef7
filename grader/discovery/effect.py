"""What a search is asked about one effect."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    after: np.ndarray
    before: np.ndarray | None  # its value a step earlier, if the effect may be its own parent
    categorical: bool


@dataclass(frozen=True)
class Effect:
    """The columns of an effect that vary, and masks over the causes. Its answer is the evidence for each."""

    columns: list[Column]
    candidates: np.ndarray
    required: np.ndarray
    start: np.ndarray  # the parents to begin with, the required ones among them
    itself: np.ndarray  # marks the effect's own past, if that is a candidate
