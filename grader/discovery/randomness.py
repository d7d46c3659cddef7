"""Randomness that depends on the seed alone."""

import numpy as np


def random_rows(rows: int, most: int, seed: int) -> np.ndarray:
    """Draw a subsample without replacement.

    Args:
        rows: How many rows there are.
        most: How many to keep at most.
        seed: The seed of the draw.

    Returns:
        The indices of the kept rows, in rising order.
    """
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])
