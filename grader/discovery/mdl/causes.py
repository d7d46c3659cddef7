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
    """How far each value may be off. Doubles too are trusted to single precision, but not of their offset."""
    with np.errstate(over="ignore"):
        single = (values[:64].astype(np.float32) == values[:64]).all()
    return 2.5e-7 * (np.abs(values) if single else np.abs(values - values.mean()) + values.std())


class Causes:
    """The columns that vary. Sets of factors are Boolean masks over all the causes."""

    def __init__(self, variables: Variables, next_states: np.ndarray, device: str | torch.device) -> None:
        self.variables, self.next_states, self.device = variables, next_states, torch.device(device)
        self.side, self.inputs, self.varies = variables.side, variables.values, variables.varies
        self.columns, self.categorical = variables.varying_columns, variables.categorical
        self.uses = np.eye(len(variables.names), dtype=bool)[variables.owner]

    def tensor(self, array: np.ndarray) -> torch.Tensor:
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
        """Columns and weights that give a next value exactly, such as x + v dt. Events often hang on one."""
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
        """Pairs of like columns, such as two bodies' x: what matters is often how they compare."""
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
