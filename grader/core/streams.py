"""The global random generators, from which Stable-Baselines3 and many environments draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def global_streams(seed: int) -> Iterator[None]:
    """A context that seeds the generators of Python, NumPy and torch with `seed`, and then restores them."""
    import torch  # not at the top, since the help of the command line imports discovery

    seed = int(seed) % 2**32
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=range(torch.cuda.device_count() * torch.cuda.is_initialized())):
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])  # noqa: NPY002
