import numpy as np
import pytest

from grader.core.factors import Factor, Factors
from grader.core.transitions import Transitions
from grader.discovery.search import find_graph
from grader.discovery.settings import DiscoverySettings


def _transitions(state, after, action=None):
    """From dicts of arrays. Integers are categorical, and a state left out of `after` gets shuffled values.

    Names in `after` that are no state are outcomes.
    """
    action, random = action or {}, np.random.default_rng(99)
    outcome = {name: values for name, values in after.items() if name not in state}
    after = {name: after[name] if name in after else random.permutation(state[name]) for name in state}

    def factors(part):
        start = 0
        for name, values in part.items():
            both = np.c_[values, after.get(name, values)]
            width = both.shape[1] // 2
            levels = 0 if both.dtype.kind == "f" else max(2, int(both.max()) + 1)
            yield Factor(name, tuple(range(start, start + width)), (levels,) * width)
            start += width

    inputs, targets = (
        np.column_stack([*first.values(), *second.values()]).astype(np.float32)
        for first, second in ((state, action), (after, outcome))
    )
    declared = Factors(*(tuple(factors(part)) for part in (state, action, outcome)))
    return Transitions(declared, inputs, targets, np.zeros(len(inputs), dtype=np.int64))


@pytest.fixture
def transitions():
    return _transitions


@pytest.fixture
def find():
    def find(state, after, action=None, method="bayes", options=None, **more):
        settings = DiscoverySettings(method=method, options=options or {}, max_rows=150)
        return find_graph(_transitions(state, after, action), settings, **more)

    return find


@pytest.fixture
def parents():
    return lambda graph, effect="y": {cause for cause, child in graph.edges if child == effect}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def system(random):
    x, y, a, first, second = random.normal(size=(5, 400))
    return {"x": x, "y": y}, {"x": x + a + 0.3 * first, "y": x + 0.3 * second}, {"a": a}
