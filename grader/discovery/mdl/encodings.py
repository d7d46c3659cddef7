"""The encodings of the causes that the models of all effects share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from grader.discovery.mdl.basis import BasisFunctions
from grader.discovery.mdl.causes import Causes
from grader.discovery.mdl.labels import LabelModel
from grader.discovery.mdl.softmax import SoftmaxFeatures
from grader.discovery.mdl.table import Indicators
from grader.discovery.mdl.tree import Questions
from grader.discovery.randomness import random_rows

SAMPLE_ROWS = 2**15
SAMPLE_COLUMNS = 128  # with more columns than this the sample has fewer rows, so that its size is bounded
MAX_TERMS = 40


@dataclass
class Encodings:
    """The causes in the form that each model needs. A form is built on first use, and serves every effect.

    Attributes:
        causes: The causes.
        seed: The seed of the subsample.
        noise_free: Whether many steps were repeated, and always ended alike.
        sceptical: Whether regressions guard against misfit, as in the setting of that name.
        sample_rows: The most rows that a regression is grown on.
        max_terms: The most terms in a regression.
    """

    causes: Causes
    seed: int
    noise_free: bool = False
    sceptical: bool = True
    sample_rows: int = SAMPLE_ROWS
    max_terms: int = MAX_TERMS

    @property
    def sample_size(self) -> int:
        """How many rows a regression is grown on."""
        most = self.sample_rows * SAMPLE_COLUMNS // max(SAMPLE_COLUMNS, len(self.causes.columns))
        return min(len(self.causes.inputs), most)

    @cached_property
    def basis(self) -> BasisFunctions:
        """The basis functions of the regressions."""
        rows = random_rows(len(self.causes.inputs), self.sample_size, self.seed)
        return BasisFunctions(self.causes, rows, self.sceptical, self.max_terms)

    @cached_property
    def indicators(self) -> Indicators:
        """The inputs of the contingency tables."""
        return Indicators(self.causes)

    @cached_property
    def _questions_and_features(self) -> tuple[Questions, SoftmaxFeatures]:
        return Questions.of(self.causes), SoftmaxFeatures(self.causes)

    def labels(self, rows: np.ndarray, labels: np.ndarray) -> LabelModel:
        """Model a categorical outcome.

        Args:
            rows: The indices of the rows.
            labels: The class of each of those rows, from 0.

        Returns:
            Its model.
        """
        return LabelModel(*self._questions_and_features, self.indicators, rows, labels, self.noise_free)
