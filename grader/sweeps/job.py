"""One run, as a worker or a cluster job carries it out."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grader
from grader.core.errors import InputError
from grader.reports.folder import read_curves

# Numerical libraries read these as they load, and otherwise take a thread for every core.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
MOST_STALLS = 10


@dataclass(frozen=True)
class Job:
    """A call of `grader.train` that can be sent to another process, and repeated until its run ends."""

    source: str
    overrides: dict[str, Any]
    folder: Path
    train: Callable[..., Any] | None = None  # in place of `grader.train`
    rounds: int = 0  # the most that an earlier attempt saved
    stalls: int = 0  # attempts in a row that got no further

    def __call__(self) -> str:
        """Train.

        Returns:
            Why that failed, on one line; "" if it did not.
        """
        try:
            (self.train or grader.train)(self.source, out=self.folder, progress=False, **self.overrides)
        except Exception as error:
            traceback.print_exc()
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            return " ".join(reason.split())[:300]
        return ""

    def again(self) -> "Job":
        """The attempt after an interrupted one.

        Returns:
            The same job, which resumes its run.

        Raises:
            InputError: Many attempts in a row saved no further round, so it would never end.
        """
        curves = read_curves(self.folder)
        if (rounds := len(curves["round"][0]) if "round" in curves else 0) > self.rounds:
            return replace(self, rounds=rounds, stalls=0)
        if self.stalls + 1 >= MOST_STALLS:
            raise InputError(f"{MOST_STALLS} attempts in a row got no further; give the jobs more time")
        return replace(self, stalls=self.stalls + 1)

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or timeout.

        Returns:
            What it is to queue in this job's place.
        """
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self.again())
