"""Jobs on this machine's cores.

The standard pools will not do: one crashed worker breaks all of a `ProcessPoolExecutor`, and hangs a `Pool`.
"""

import gc
import io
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

from grader.sweeps.job import THREAD_VARIABLES, Job

GRACE_SECONDS = 20
MOST_ON_WINDOWS = 60  # it cannot wait for more pipes at once


def usable_cores() -> int:
    """Count the cores that this process may use.

    Returns:
        Those in its CPU affinity or, where there is no such thing, those of the machine.
    """
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_locally(
    jobs: Sequence[Job], logs: Path, threads: int, *, workers: int | None = None
) -> Generator[tuple[Job, str], None, None]:
    """Run the jobs in worker processes. A worker lives on, so imports are paid once for each.

    Args:
        jobs: What to run, in this order.
        logs: The folder for their output.
        threads: The threads of each worker.
        workers: How many run at once (default: as many as the cores hold).

    Returns:
        A generator of each job as it ends, with its error, which is "" if it had none. Closing it asks the
        workers to save and stop.
    """
    waiting = deque(jobs)
    workers = workers or max(usable_cores() // threads, 1)
    workers = min(workers, MOST_ON_WINDOWS) if sys.platform == "win32" else workers
    started: list[Worker] = []
    idle: list[Worker] = []
    busy: dict[object, tuple[Worker, Job]] = {}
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
                worker, job = busy.pop(pipe)
                try:
                    error = worker.pipe.recv()
                    idle.append(worker)
                except (EOFError, OSError):
                    error = worker.cause_of_death()
                yield job, error
    finally:
        for worker in started:
            worker.stop()
        for worker in started:
            worker.join()


class Worker:
    """A process that runs the jobs that come down its pipe, and answers each with its error."""

    def __init__(self, logs: Path, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        watched, self.leash = context.Pipe(duplex=False)
        self.process = context.Process(target=_serve, args=(theirs, watched, logs))
        with _inherited(threads), theirs, watched:
            self.process.start()

    def stop(self) -> None:
        """Ask it to save and stop. On Windows, `terminate` would kill it at once."""
        self.leash.close()
        self.pipe.close()

    def join(self) -> None:
        """Wait for its end, and kill it if that takes long."""
        self.process.join(GRACE_SECONDS)
        self.process.kill()
        self.process.join()

    def cause_of_death(self) -> str:
        """Wait for a worker that has stopped answering.

        Returns:
            The signal or the exit code that ended it, in words.
        """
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


def _serve(pipe: Connection, leash: Connection, logs: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Windows that is not inherited
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    threading.Thread(target=_follow_leader, args=(leash,), daemon=True).start()
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            job = pipe.recv()
            with (logs / f"{job.folder.name}.log").open("ab") as log:
                for stream in (sys.stdout, sys.stderr):
                    stream.flush()
                    os.dup2(log.fileno(), stream.fileno())  # simulators write to these directly
            error = job()
            sys.stdout.flush()
            pipe.send(error)
            gc.collect()


def _follow_leader(leash: Connection) -> None:
    """Stop when the leader lets go, and die with it: an orphan would keep its run locked."""
    with suppress(EOFError, OSError):
        leash.recv()
    signal.raise_signal(signal.SIGTERM)  # training takes this as a request to save and stop
    if leader := multiprocessing.parent_process():
        leader.join()
        os._exit(1)
