"""The causes as each code reads them. A view is built when first needed, and serves every effect."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from grader.discovery.atoms import Atoms
from grader.discovery.causes import Causes
from grader.discovery.labels import Labels
from grader.discovery.softmax import Features
from grader.discovery.table import Indicators, coarse_values
from grader.discovery.tree import Questions

SAMPLE_ROWS, SAMPLE_CELLS = 2**15, 2**22


@dataclass
class Views:
    causes: Causes
    seed: int
    noise_free: bool = False  # whether repeated steps always ended alike
    sceptical: bool = True

    @property
    def sample_size(self) -> int:
        """How many rows a regression is grown on."""
        return min(len(self.causes.inputs), SAMPLE_ROWS, SAMPLE_CELLS // max(1, len(self.causes.columns)))

    @cached_property
    def atoms(self) -> Atoms:
        rows = np.random.default_rng(self.seed).permutation(len(self.causes.inputs))[: self.sample_size]
        return Atoms(self.causes, np.sort(rows), self.sceptical)

    @cached_property
    def indicators(self) -> Indicators:
        return Indicators(self.causes)

    @cached_property
    def _questions_and_features(self) -> tuple[Questions, Features]:
        return Questions.of(self.causes), Features(self.causes)

    def labels(self, rows: np.ndarray, labels: np.ndarray) -> Labels:
        return Labels(*self._questions_and_features, self.indicators, rows, labels, self.noise_free)

    @cached_property
    def design(self) -> tuple[np.ndarray, np.ndarray]:
        """For the classical methods: standardised numbers and dummies, and the factor of each."""
        causes = self.causes
        blocks = [
            values[:, None] == np.unique(values)[1:] if causes.categorical[column] else values[:, None]
            for column, values in zip(causes.columns, causes.inputs.T[causes.columns], strict=True)
        ]
        design = np.hstack(blocks, dtype=np.float64)
        owner = np.repeat(causes.side.owner[causes.columns], [block.shape[1] for block in blocks])
        return (design - design.mean(0)) / design.std(0), owner

    @cached_property
    def gram(self) -> np.ndarray:
        """Of the design, with a ridge that keeps copies from making it singular."""
        design, owner = self.design
        return design.T @ design + 1e-9 * np.eye(len(owner))

    @cached_property
    def coarse(self) -> np.ndarray:
        """[columns, rows]: each column with few values."""
        causes = self.causes
        return np.array([coarse_values(causes.inputs[:, c], causes.categorical[c]) for c in causes.columns])
