"""The clocks of the speed benchmark. Times are wall-clock seconds on one thread."""

import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import median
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


def python(*words: object) -> float:
    """The seconds that a new interpreter takes."""
    start = perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return perf_counter() - start


def command(*words: object, **settings: object) -> float:
    return python("-m", "grader", *words, *flags(settings))


def flags(settings: dict[str, Any]) -> list[str]:
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


def peak_gigabytes(*words: object) -> float:
    """Of a command. It reports its own, since Linux counts a parent's memory into the child's `ru_maxrss`."""
    program = (
        "import grader.cli; grader.cli.main(); open('status', 'w').write(open('/proc/self/status').read())"
    )
    python("-c", program, *words)
    return int(Path("status").read_text().partition("VmHWM:")[2].split()[0]) / 2**20


def against_products(job: Callable[[], Any], own: Collection[str] = PRODUCTS) -> tuple[float, float]:
    """The job's time, and that over the time that torch's profiler finds inside the operations `own`."""
    from torch.profiler import profile

    spent = seconds(job)
    with profile() as profiler:
        job()
    inside = sum(event.self_cpu_time_total for event in profiler.key_averages() if event.key in own)
    return spent, spent / (inside / 1e6)
