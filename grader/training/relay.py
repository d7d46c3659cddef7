"""Training in child processes, as under `ddp_spawn` and in notebooks.

Lightning hands back only a `state_dict`, which lacks the graph, the replay and the progress.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pytorch_lightning import Callback, Trainer
from torch.multiprocessing import ProcessRaisedException

from grader.core.errors import InputError
from grader.runs import checkpoint
from grader.runs.summary import summarise
from grader.training.callbacks import StopOnSignal


def starts_children(trainer: Trainer) -> bool:
    """Whether `trainer.fit` leaves all the training to other processes."""
    return _start_method(trainer) != "popen"


def final_snapshot(module: Any) -> dict[str, Any]:
    """The snapshot of the training `module`, with its summary if it has finished."""
    if module.finished:
        findings = module.monitor.findings(module.learner.experience, module.learner.slots)
        module.agent.summary = summarise(module.config, module.history) | findings
    return module.snapshot()


def fit_in_children(trainer: Any, module: Any, stop: StopOnSignal) -> dict[str, Any]:
    """Fit `module` in the child processes of `trainer`, and return their last snapshot.

    Afterwards `module` holds what the children learned, and `stop` says whether a signal stopped them.
    """
    if _start_method(trainer) != "fork":
        try:
            pickle.dumps((module, trainer.callbacks))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                "this trainer.strategy sends the environment, the reward and the callbacks to new processes, "
                f"so define them at the top level of a module, or use ddp: {error}"
            ) from error
    with TemporaryDirectory() as name:
        relay = Relay(Path(name), stop)
        trainer.callbacks.insert(0, relay)  # before `stop` asks the ranks
        with relay.forwarding():
            trainer.fit(module)
        snapshot, stop.agreed = checkpoint.read(relay.folder), relay.stopped.exists()
    module.restore(snapshot)
    return snapshot


class Relay(Callback):
    """Passes a request to `stop` on to the children, and their result back, through files in `folder`."""

    def __init__(self, folder: Path, stop: StopOnSignal) -> None:
        self.folder, self.stop = folder, stop
        self.asked, self.stopped = folder / "asked", folder / "stopped"

    @contextmanager
    def forwarding(self) -> Iterator[None]:
        """A context for the parent, which forwards signals to the children and raises their `InputError`s."""
        try:
            with self.stop.listening(self.asked.touch):
                yield
        except ProcessRaisedException as error:  # it holds only the text of the child's traceback
            kind, _, message = str(error).strip().rpartition("\n")[2].partition(": ")
            if kind == f"{InputError.__module__}.{InputError.__name__}":
                raise InputError(message) from None
            raise

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.stop.received |= self.asked.exists()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.local_rank == 0:
            checkpoint.write(self.folder, final_snapshot(pl_module))
            if self.stop.agreed:
                self.stopped.touch()


def _start_method(trainer: Trainer) -> str:
    return getattr(trainer.strategy, "_start_method", "popen")
