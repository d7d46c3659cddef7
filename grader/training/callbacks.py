"""What surrounds the rounds: saving, stopping cleanly, and the progress bar."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from tqdm import tqdm

from grader.runs.folder import RunFolder


class Save(Callback):
    """Saves the run in `folder` after each round, but spends at most a twentieth of the time on it."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.next_save = folder, 0.0

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        if monotonic() >= self.next_save:
            with suppress(PermissionError):  # on Windows, a reader holds a file; the next round tries again
                self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            start = monotonic()
            self.folder.save(pl_module.snapshot(), pl_module.agent.graph if pl_module.agent.fitted else None)
            self.next_save = start + 20 * (monotonic() - start)


class StopOnSignal(Callback):
    """After Ctrl-C or SIGTERM on any rank, all end the round and stop. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.received = self.agreed = False
        # submitit's handler ignores SIGTERM, since another signal follows and requeues the job. Keep it.
        handler = signal.getsignal(signal.SIGTERM)
        self.submitit_handler = (
            handler if getattr(handler, "__module__", "").startswith("submitit.") else None
        )

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        # Lightning's own SIGTERM handler would broadcast in the middle of a round. It restores these later.
        self._listen(lambda: None)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        self.agreed = any(pl_module.ranks.gather(self.received))
        trainer.should_stop |= self.agreed

    @contextmanager
    def listening(self, react: Callable[[], None]) -> Iterator[None]:
        """A context that takes the signals and calls `react`, in a process that only waits for others."""
        previous = self._listen(react)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _listen(self, react: Callable[[], None]) -> dict[int, Any]:
        """Returns the handlers that were replaced."""

        def receive(number: int, frame: object) -> None:
            if self.received and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.received = True
            react()

        if threading.current_thread() is not threading.main_thread():
            return {}
        handlers = {signal.SIGINT: receive, signal.SIGTERM: self.submitit_handler or receive}
        return {number: signal.signal(number, handler) for number, handler in handlers.items()}


class KeepThreads(Callback):
    """Restores the setting `threads`, which Lightning's launchers replace with a share of all the cores."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        torch.set_num_threads(pl_module.config.threads)


class Progress(Callback):
    """Shows a progress bar with the number of edges and the latest score."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.unit = "env_steps" if pl_module.schedule.steps else "round"
        total = pl_module.schedule.steps or pl_module.schedule.rounds
        done = pl_module.history[-1][self.unit] if pl_module.history else 0
        unit = " steps" if pl_module.schedule.steps else " rounds"
        self.bar = tqdm(
            total=total, initial=done, unit=unit, disable=not trainer.is_global_zero, dynamic_ncols=True
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        latest = {key: value for row in pl_module.history for key, value in row.items()}
        shown = ["edges", *[key for key in ("success", "return", "prediction_error") if key in latest][:1]]
        self.bar.set_postfix({key: latest[key] for key in shown if key in latest}, refresh=False)
        self.bar.update(latest[self.unit] - self.bar.n)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar.close()
