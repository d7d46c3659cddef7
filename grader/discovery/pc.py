"""Time-lagged PC on causal-learn's tests, guarded against the inputs on which they fail."""

from itertools import combinations

import numpy as np

from grader.core.errors import import_extra
from grader.core.transitions import Transitions
from grader.discovery.base import Discovery
from grader.discovery.data import DiscoveryData, Effect
from grader.discovery.discrete import COARSE_BINS, MAX_BINS, coarse_factors, coarse_values, row_ids
from grader.discovery.randomness import random_rows
from grader.discovery.settings import DiscoverySettings, checked_option

ROWS_PER_CELL = 5
JITTER = 1e-4  # in standard deviations: without it, a noise-free law makes the tests' matrices singular


class PC(Discovery):
    """The PC algorithm (Spirtes and Glymour 1991), in its order-independent form PC-stable.

    An edge goes once some set of the effect's other neighbours makes the two independent. Time gives every
    edge its direction, so there is nothing to orient. It reads the settings `alpha` and `max_conditions`.

    Attributes:
        test: The name of the conditional independence test in causal-learn. Each subclass has its own.
        multivariate: Whether the test takes several columns on each side.
    """

    gives_evidence = True
    max_columns = 64
    test: str
    multivariate = False

    def find_parents(self, data: DiscoveryData, effect: Effect) -> np.ndarray:
        """Test each candidate against ever larger sets of the others.

        Args:
            data: The steps.
            effect: The effect, and its candidates.

        Returns:
            Evidence for each cause. It is not a Bayes factor: it is set so that an edge's probability is
            alpha / (alpha + p), where p is the largest p-value that the edge met.
        """
        settings, (samples, owner) = data.settings, self._samples(data, effect)
        import_extra("causallearn", "pc")
        test = import_extra("causallearn.utils.cit", "pc").CIT(samples, self.test)
        targets = list(range(len(owner), samples.shape[1]))

        def p_value(cause: int, given: tuple[int, ...]) -> float:
            own, conditions = (np.flatnonzero(np.isin(owner, group)).tolist() for group in (cause, given))
            if given and len(samples) < self._rows_needed(samples, own, conditions):
                return 0.0  # the test could say nothing, so the edge stays
            if self.multivariate:
                values = [test(own, targets, conditions)]
            else:  # one pair of columns at a time, with Bonferroni's correction
                values = [test(column, target, conditions) for column in own for target in targets]
            return min(1.0, len(values) * float(np.nan_to_num(values, nan=1.0).min()))

        largest = np.where(effect.candidates, 1e-300, 1.0)
        for size in range(settings.max_conditions + 1):
            neighbours = np.flatnonzero((largest < settings.alpha) | effect.required).tolist()
            for cause in neighbours:
                for given in combinations([other for other in neighbours if other != cause], size):
                    if largest[cause] >= settings.alpha:
                        break
                    largest[cause] = max(largest[cause], p_value(cause, given))
        return settings.edge_cost + np.log(settings.alpha / largest)

    def _samples(self, data: DiscoveryData, effect: Effect) -> tuple[np.ndarray, np.ndarray]:
        """The test's matrix, with the causes' columns before the effect's, and the cause of each of those."""
        targets = [
            values
            for after, _, categorical in effect.columns
            for values in ((after == level for level in np.unique(after)[1:]) if categorical else [after])
        ]
        samples = np.c_[data.causes.features, np.array(targets).T]
        jitter = JITTER * np.random.default_rng(data.seed).normal(size=samples.shape)
        return samples / samples.std(0) + jitter, data.causes.feature_owner

    def _rows_needed(self, samples: np.ndarray, own: list[int], conditions: list[int]) -> int:
        return len(conditions) + 5


class FisherZ(PC):
    """PC with Fisher's z-test of partial correlation, which suits linear laws with Gaussian noise."""

    test = "fisherz"


class KCI(PC):
    """PC with the kernel conditional independence test (Zhang et al. 2011), on `max_rows` of the rows."""

    test = "kci"
    needs_few_rows = True
    multivariate = True

    def select_rows(self, steps: Transitions, settings: DiscoverySettings, seed: int) -> Transitions:
        """Take a subsample, since the test's time is cubic in the rows.

        Args:
            steps: All the steps.
            settings: Its `max_rows` is the size of the subsample.
            seed: The seed of the draw.

        Returns:
            The subsample.
        """
        return steps.take(random_rows(len(steps), settings.max_rows, seed))


class RCIT(PC):
    """PC with the randomised conditional independence test (Strobl et al. 2019), which approximates KCI.

    Args:
        sample_rows: The most rows that are used.
    """

    test = "rcit"
    multivariate = True

    def __init__(self, sample_rows: int = 50_000) -> None:
        self.sample_rows = checked_option("sample_rows", sample_rows, least=10)

    def select_rows(self, steps: Transitions, settings: DiscoverySettings, seed: int) -> Transitions:
        """Take a subsample of `sample_rows`.

        Args:
            steps: All the steps.
            settings: Not used.
            seed: The seed of the draw.

        Returns:
            The subsample.
        """
        return steps.take(random_rows(len(steps), self.sample_rows, seed))


class ChiSquare(PC):
    """PC with Pearson's chi-squared test. A test with too few rows for its cells keeps the edge.

    Args:
        bins: How many bins of equal size a continuous column is cut into.
    """

    test = "chisq"

    def __init__(self, bins: int = COARSE_BINS) -> None:
        self.bins = checked_option("bins", bins, least=2, most=MAX_BINS)

    def prepare(self, data: DiscoveryData) -> None:
        """Bin the causes, since the test would take every distinct float for a category.

        Args:
            data: The steps.
        """
        self._causes = coarse_factors(data.causes, self.bins)
        self._levels = self._causes.max(1).astype(np.int64) + 1

    def _samples(self, data: DiscoveryData, effect: Effect) -> tuple[np.ndarray, np.ndarray]:
        targets = [coarse_values(column.after, column.categorical, self.bins) for column in effect.columns]
        return np.c_[self._causes.T, np.array(targets).T], np.arange(len(self._causes))

    def _rows_needed(self, samples: np.ndarray, own: list[int], conditions: list[int]) -> int:
        return ROWS_PER_CELL * (row_ids(samples[:, conditions]).max() + 1) * self._levels[own[0]]


class GSquare(ChiSquare):
    """PC with the G-test, the likelihood-ratio counterpart of the chi-squared test.

    Args:
        bins: How many bins of equal size a continuous column is cut into.
    """

    test = "gsq"
