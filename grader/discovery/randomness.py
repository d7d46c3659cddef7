"""Randomness that depends on the seed alone."""

from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global CPU generators of NumPy and torch for a while, since many libraries draw from them.

    Args:
        seed: The seed for both.

    Yields:
        Nothing. Both generators are put back as they were afterwards.
    """
    import torch  # not at the top, since the command line's help imports this package

    numpy_state, torch_state = np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    np.random.seed(seed % 2**32)  # noqa: NPY002
    torch.default_generator.manual_seed(int(seed) % 2**32)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        torch.set_rng_state(torch_state)
