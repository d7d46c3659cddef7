"""Where each row of a log is in the user's own source, for messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Origin:
    """Each row's number, and the file or episode within which it is counted."""

    numbers: np.ndarray
    sources: np.ndarray  # indices into `names`
    names: Sequence[str]

    @classmethod
    def of(cls, numbers: np.ndarray, name: str) -> Self:
        """Rows with these `numbers`, all from the source called `name`."""
        return cls(numbers, np.zeros(len(numbers), np.int32), [name])

    @classmethod
    def join(cls, parts: Sequence["Origin"]) -> Self:
        """The rows of all `parts`, end to end."""
        offsets = np.cumsum([0, *(len(part.names) for part in parts)])
        sources = np.concatenate([part.sources + at for part, at in zip(parts, offsets, strict=False)])
        names = [name for part in parts for name in part.names]
        return cls(np.concatenate([part.numbers for part in parts]), sources, names)

    def take(self, rows: np.ndarray) -> Self:
        """Only the rows at these positions."""
        return type(self)(self.numbers[rows], self.sources[rows], self.names)

    def describe(self, row: int) -> str:
        """The place of the row at this position, such as "row 7 of log.csv"."""
        name = self.names[self.sources[row]]
        return f"row {self.numbers[row]}" + (f" of {name}" if name else "")
