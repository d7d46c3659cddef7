"""Importing the large libraries, which is most of a short command's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting() -> Iterator[None]:
    """A context for imports, in which the garbage collector is paused.

    Modules live until the process ends, so afterwards they are frozen, and the collector never scans them.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
