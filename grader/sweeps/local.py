"""Tasks on this machine's cores.

The standard pools will not do: one crashed worker breaks all of a `ProcessPoolExecutor`, and hangs a `Pool`.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from grader.sweeps.task import THREAD_VARIABLES, Task

GRACE_SECONDS = 20


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_locally(
    tasks: Sequence[Task], logs: Path, threads: int, *, workers: int | None = None
) -> Generator[tuple[Task, str], None, None]:
    """Yield each task with its error as it ends. A worker lives on, so imports are paid once for each."""
    waiting = deque(tasks)
    workers = workers or max(usable_cores() // threads, 1)
    started: list[Worker] = []
    idle: list[Worker] = []
    busy: dict[object, tuple[Worker, Task]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                if not idle:
                    started.append(Worker(logs, threads))
                worker = idle.pop() if idle else started[-1]
                busy[worker.pipe] = worker, waiting[0]
                with suppress(OSError):  # a worker that has died is noticed below
                    worker.pipe.send(waiting.popleft())
            for pipe in wait([worker.pipe for worker, _ in busy.values()]):
                worker, task = busy.pop(pipe)
                try:
                    error = worker.pipe.recv()
                    idle.append(worker)
                except (EOFError, OSError):
                    error = worker.cause_of_death()
                yield task, error
    finally:
        for worker in started:
            worker.process.terminate()  # training takes this as a request to save and stop
            worker.pipe.close()
        for worker in started:
            worker.join()


class Worker:
    def __init__(self, logs: Path, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, logs))
        with _inherited(threads), theirs:
            self.process.start()

    def join(self) -> None:
        self.process.join(GRACE_SECONDS)
        self.process.kill()
        self.process.join()

    def cause_of_death(self) -> str:
        self.join()
        code = self.process.exitcode or 0
        return f"the worker died: {signal.strsignal(-code) if code < 0 else f'exit code {code}'}"


@contextmanager
def _inherited(threads: int) -> Iterator[None]:
    """A child started in here has that many threads, and leaves Ctrl-C to the leader."""
    environment, handler = os.environ.copy(), signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        signal.signal(signal.SIGINT, handler)


def _serve(pipe: Connection, logs: Path) -> None:
    threading.Thread(target=_die_with_leader, daemon=True).start()
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            task = pipe.recv()
            with (logs / f"{task.folder.name}.log").open("a") as log:
                for stream in (sys.stdout, sys.stderr):
                    stream.flush()
                    os.dup2(log.fileno(), stream.fileno())  # simulators write to these directly
            error = task()
            sys.stdout.flush()
            pipe.send(error)
            gc.collect()


def _die_with_leader() -> None:
    """An orphan would keep its run locked against the next attempt."""
    if leader := multiprocessing.parent_process():
        leader.join()
        os._exit(1)
