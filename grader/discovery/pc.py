"""Time-lagged PC on causal-learn's tests, guarded against the inputs on which they fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations

import numpy as np

from grader.discovery.causes import row_ids
from grader.discovery.effect import Effect
from grader.discovery.settings import DiscoverySettings
from grader.discovery.table import coarse_values
from grader.discovery.views import Views
from grader.errors import import_extra

ROWS_PER_CELL = 5
JITTER = 1e-4  # in standard deviations: without it, a noise-free law makes the tests' matrices singular


def pc_evidence(views: Views, effect: Effect, price: float, settings: DiscoverySettings) -> np.ndarray:
    """An edge goes once some set of the other neighbours makes it independent, as in PC-stable.

    The evidence is not a Bayes factor: it is set so that an edge's probability is alpha / (alpha + p).
    """
    with _global_seed(views.seed):
        test = Test(views, effect, settings.method)
        largest = np.where(effect.candidates, 1e-300, 1.0)
        for size in range(settings.max_conditions + 1):
            neighbours = np.flatnonzero((largest < settings.alpha) | effect.required).tolist()
            for cause in neighbours:
                for given in combinations([other for other in neighbours if other != cause], size):
                    if largest[cause] >= settings.alpha:
                        break
                    largest[cause] = max(largest[cause], test.p_value(cause, given))
    return price + np.log(settings.alpha / largest)


class Test:
    """Whether a cause and the effect are independent, given other causes."""

    def __init__(self, views: Views, effect: Effect, method: str) -> None:
        self.method, self.counting = method, method in ("chisq", "gsq")
        if self.counting:  # these tests take every distinct float for a category, so numbers are binned
            targets = [coarse_values(column.after, column.categorical) for column in effect.columns]
            causes, self.owner = views.indicators.values.T, np.arange(len(effect.candidates))
            table = np.c_[causes, np.array(targets).T]
            self.levels = table.max(0) + 1
        else:
            causes, self.owner = views.design
            targets = [
                values
                for after, _, categorical in effect.columns
                for values in ((after == level for level in np.unique(after)[1:]) if categorical else [after])
            ]
            table = np.c_[causes, np.array(targets).T]
            table = table / table.std(0) + JITTER * np.random.default_rng(views.seed).normal(size=table.shape)
        self.table, self.targets = table, list(range(len(self.owner), table.shape[1]))
        import_extra("causallearn", "pc")
        self.test = import_extra("causallearn.utils.cit", "pc").CIT(table, method)

    def p_value(self, cause: int, given: tuple[int, ...]) -> float:
        """0 where the test has too few rows to say anything, so that the edge stays."""
        own, conditions = (np.flatnonzero(np.isin(self.owner, group)).tolist() for group in (cause, given))
        if self.counting:
            needed = ROWS_PER_CELL * (row_ids(self.table[:, conditions]).max() + 1) * self.levels[cause]
        else:
            needed = len(conditions) + 5
        if given and len(self.table) < needed:
            return 0.0
        if self.method in ("kci", "rcit"):
            values = [self.test(own, self.targets, conditions)]
        else:  # one pair of columns at a time, with Bonferroni's correction
            values = [self.test(column, target, conditions) for column in own for target in self.targets]
        return min(1.0, len(values) * float(np.nan_to_num(values, nan=1.0).min()))


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """rcit draws from NumPy's global generator."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
