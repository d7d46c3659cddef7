import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def flat():
    """100 episodes of unequal length of a pushed cart, a row for each state."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(100):
        x, v = rng.normal(size=2).round(4)
        for step in range(rng.integers(2, 12)):
            push = rng.integers(3)
            rows.append({"ep": episode, "t": step, "x": x, "v": v, "u": push})
            x, v = np.round([x + 0.5 * v, 0.8 * v + push - 1] + 0.05 * rng.normal(size=2), 4)
    return pd.DataFrame(rows)


@pytest.fixture
def is_clean(flat):
    """Whether a log holds exactly the transitions of `flat`, worked out here by other means."""
    following = flat.groupby("ep")[["x", "v"]].shift(-1).dropna()
    now = flat.loc[following.index]

    def check(log):
        data = log.transitions
        pairs = (data.inputs, now[["x", "v", "u"]]), (data.targets, following), (data.episodes, now["ep"])
        return all(np.array_equal(*pair) for pair in pairs) and data.factors.causes.levels.tolist() == [
            0,
            0,
            3,
        ]

    return check
