"""The causes' columns, prepared once for every effect."""

from functools import cached_property
from itertools import combinations

import numpy as np
import torch

from grader.discovery.data import Variables
from grader.discovery.discrete import by_frequency, quantile_bins

BINS = 64
MAX_RELATIONS = 64


def rounding(values: np.ndarray) -> np.ndarray:
    """Estimate the rounding error of recorded values.

    Doubles too are trusted only to single precision, but that is measured from their mean and not from zero.

    Args:
        values: One column, [rows].

    Returns:
        How far each value may be off.
    """
    with np.errstate(over="ignore"):
        single = (values[:64].astype(np.float32) == values[:64]).all()
    return 2.5e-7 * (np.abs(values) if single else np.abs(values - values.mean()) + values.std())


class Causes:
    """The causes, with what the models of all effects share.

    Args:
        variables: The causes' values.
        next_states: The states a step later, [rows, state columns].
        device: Where torch does its work.

    Attributes:
        inputs: [rows, columns].
        columns: The indices of the columns that vary.
        uses: The factor of each column, as a mask of shape [columns, causes].
    """

    def __init__(self, variables: Variables, next_states: np.ndarray, device: str | torch.device) -> None:
        self.variables, self.next_states, self.device = variables, next_states, torch.device(device)
        self.side, self.inputs, self.varies = variables.side, variables.values, variables.varies
        self.columns, self.categorical = variables.varying_columns, variables.categorical
        self.uses = np.eye(len(variables.names), dtype=bool)[variables.owner]

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """Move an array to the device.

        Args:
            array: Any array.

        Returns:
            A contiguous tensor, which shares the array's memory if it can.
        """
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    @cached_property
    def codes(self) -> dict[int, np.ndarray]:
        """Each column as bytes: its quantile bins, or its categories, of which the rarest share the last."""
        codes = {}
        for column in self.columns.tolist():
            values = self.inputs[:, column]
            numbered = by_frequency(values, 256) if self.categorical[column] else quantile_bins(values, BINS)
            codes[column] = numbered.astype(np.uint8)
        return codes

    def projections(self) -> list[tuple[list[int], np.ndarray]]:
        """Find the weighted sums that give a next value exactly, such as x + v dt.

        Events often depend on such a sum, so trees may split on it.

        Returns:
            The columns and the weights of each sum.
        """
        numeric = self.columns[~self.categorical[self.columns]]
        rows = slice(None, None, len(self.inputs) // 512 + 1)
        inputs, after = self.inputs[rows, numeric].astype(float), self.next_states[rows].astype(float)
        if not 1 < len(numeric) <= min(MAX_RELATIONS, len(inputs) // 4):
            return []
        inputs, after, scale = inputs - inputs.mean(0), after - after.mean(0), inputs.std(0) + 1e-300
        weights = np.linalg.lstsq(inputs / scale, after, rcond=1e-6)[0]
        exact = (after - inputs / scale @ weights).std(0) < 1e-5 * after.std(0)
        used = np.abs(weights) > 1e-4 * after.std(0)
        chosen = np.flatnonzero(exact & (used.sum(0) > 1))
        return [(numeric[used[:, c]].tolist(), (weights[:, c] / scale)[used[:, c]]) for c in chosen]

    def relations(self) -> list[tuple[int, int]]:
        """Find pairs of like columns, such as the x of two bodies. What matters is often how they compare.

        Returns:
            The indices of the two columns in each pair.
        """
        side, inputs = self.side, self.inputs[:: len(self.inputs) // 1024 + 1]
        place = {column: index for columns in side.columns for index, column in enumerate(columns.tolist())}
        low, high = inputs.min(0).astype(float), inputs.max(0).astype(float)

        def alike(first: int, second: int) -> bool:
            few, many = sorted(side.levels[[first, second]].tolist())
            if many:
                return few > 2 and many - few <= 1
            overlap = min(high[first], high[second]) - max(low[first], low[second])
            span = max(high[first], high[second]) - min(low[first], low[second])
            return place[first] == place[second] and 4 * overlap > span

        if len(self.columns) > MAX_RELATIONS:
            return []
        pairs = [
            (a, b)
            for a, b in combinations(self.columns.tolist(), 2)
            if side.owner[a] != side.owner[b] and alike(a, b)
        ]
        pairs.sort(key=lambda pair: -min(len(side.columns[side.owner[column]]) for column in pair))
        return pairs[:MAX_RELATIONS]
