"""The clocks of the speed benchmark. Times are wall-clock seconds on one thread."""

import os
import subprocess
import sys
from collections.abc import Callable, Collection
from statistics import median
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any, NamedTuple

PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")
LOOK_UPS = ("aten::addmm", "aten::index_select")  # finding a table's cells, and reading them


class Row(NamedTuple):
    job: str
    system: str | None = None
    size: str | None = None
    python: float | None = None
    command: float | None = None
    over_products: float | None = None
    peer: str | None = None
    peer_seconds: float | None = None
    note: str | None = None


def settle(observation: Any, action: Any, after: Any) -> Any:
    """Something for an agent that explored Synthetic to plan for. Here, it costs a command no imports."""
    return -after.square().sum(1)


def seconds(job: Callable[[], Any], budget: float = 1.0) -> float:
    """The median of as many calls as fit in the budget. The first counts only if it is the only one."""
    times: list[float] = []
    while sum(times) < budget:
        start = perf_counter()
        job()
        times.append(perf_counter() - start)
    return median(times[1:] or times)


def python(*words: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a new interpreter."""
    with TemporaryFile("w+") as errors:
        start = perf_counter()
        child = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        spent, child.returncode = perf_counter() - start, status
        if status:
            errors.seek(0)
            raise RuntimeError(errors.read())
    return spent, usage.ru_maxrss / 2**20


def command(*words: object, **settings: object) -> tuple[float, float]:
    return python(
        "-m", "grader", *words, *(f"--{key.replace('_', '-')}={value}" for key, value in settings.items())
    )


def against_products(job: Callable[[], Any], own: Collection[str] = PRODUCTS) -> tuple[float, float]:
    """The job's time, and that over the time that torch's profiler finds inside the operations `own`."""
    from torch.profiler import profile

    spent = seconds(job)
    with profile() as profiler:
        job()
    inside = sum(event.self_cpu_time_total for event in profiler.key_averages() if event.key in own)
    return spent, spent / (inside / 1e6)
