"""One run, as a worker or a cluster job carries it out."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grader
from grader.errors import InputError

# Numerical libraries read these as they load, and otherwise take a thread for every core.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True)
class Task:
    source: str
    overrides: dict[str, Any]
    folder: Path
    train: Callable[..., Any] | None = None  # in place of `grader.train`

    def __call__(self) -> str:
        """Train, and return why that failed; "" if it did not."""
        try:
            (self.train or grader.train)(self.source, out=self.folder, progress=False, **self.overrides)
        except Exception as error:
            traceback.print_exc()
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            return " ".join(reason.split())[:300]
        return ""

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or timeout. The same task resumes its run."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
