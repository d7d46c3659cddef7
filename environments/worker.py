"""An object that lives in a process of its own, for simulators that allow only one instance in each."""

import os
import pickle
import signal
import subprocess
import sys
import weakref
from contextlib import suppress
from importlib import import_module
from typing import Any

# Unlike multiprocessing, this neither forks torch nor imports the user's script, and works inside a daemon.
_LAUNCH = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Worker:
    """Builds the class `name` of `module` from `arguments` in a new process, and calls its methods.

    The process ends on `close`, on garbage collection, and when the parent's death closes its input.
    """

    def __init__(self, module: str, name: str, *arguments: Any) -> None:
        command = [sys.executable, "-c", _LAUNCH, *map(str, sys.path)]
        self.process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.name, self.close = name, weakref.finalize(self, _stop, self.process, os.getpid())
        self.call(module, name, *arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        """Call the object's `method` with `arguments`, and return its result."""
        try:
            _send((method, *arguments), self.process.stdin)
            return pickle.load(self.process.stdout)
        except BaseException as error:
            self.close()  # after an interrupt, a late reply would answer the wrong call
            if isinstance(error, EOFError | OSError):
                raise RuntimeError(f"the process that runs the {self.name} has ended") from error
            raise


def serve() -> None:
    """In the worker process, build the object and answer calls until the input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent decides when to stop
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # what a simulator prints must not pass for a reply
    with suppress(EOFError, BrokenPipeError):
        module, name, *arguments = pickle.load(sys.stdin.buffer)
        served, reply = getattr(import_module(module), name)(*arguments), None
        while True:
            _send(reply, replies)
            method, *arguments = pickle.load(sys.stdin.buffer)
            reply = getattr(served, method)(*arguments)


def _send(message: Any, pipe: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _stop(process: subprocess.Popen, owner: int) -> None:
    if os.getpid() == owner:  # a forked copy leaves it alone
        with suppress(BrokenPipeError), process:
            process.kill()
