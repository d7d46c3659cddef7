"""All the steps of a run so far, and which of them it learns from."""

from dataclasses import replace

import numpy as np

from grader.config import Config
from grader.core.task import Task
from grader.data.replay import Replay


class Experience:
    """Steps are numbered as they were taken, from 0. Those of a log that came before have negative numbers.

    Attributes:
        stored: The latest `loop.replay` steps, as the environment gave them.
        replay: Those without an outlier. Later steps may show that a suspect was real, and bring it back.
        outliers: The row in `stored`, the episode and the step of each of the others.
        since: For each state column, the first step that follows its present law.
        env_steps: The steps taken by all ranks.
        success_ends_episode: Whether every episode that reached its goal ended there.
        longest_episode: The steps of the longest episode that ended by itself.
    """

    saved = ("env_steps", "success_ends_episode", "longest_episode", "outliers", "since")

    def __init__(self, task: Task, config: Config, logged: Replay) -> None:
        self.task, self.config, self.logged_rows = task, config, len(logged)
        self.env_steps = self.longest_episode = 0
        self.success_ends_episode = True
        self.since = [-len(logged)] * task.factors.state_width
        self.store(logged)

    @property
    def rows(self) -> int:
        """All steps so far, including those that are no longer stored."""
        return self.env_steps + self.logged_rows

    def store(self, steps: Replay) -> None:
        """Replace the stored steps with `steps`."""
        faulty = (
            steps.outliers(self.task.factors)
            if self.config.loop.drop_outliers
            else np.zeros(len(steps), bool)
        )
        self.stored, self._trusted = steps, np.flatnonzero(~faulty)
        self.replay = steps.take(self._trusted) if faulty.any() else steps
        self.outliers = [
            {"row": row, "episode": int(steps.episodes[row]), "step": int(steps.elapsed[row])}
            for row in np.flatnonzero(faulty).tolist()
        ]
        self._current: dict[bool | None, Replay] = {}

    def add(self, fresh: Replay) -> Replay:
        """Store a round's `fresh` steps, and return those of them that may be learned from."""
        self.env_steps += len(fresh)
        self.store(Replay.join([self.stored, fresh]).take(slice(-self.config.loop.replay, None)))
        return self.replay.take(self._trusted >= len(self.stored) - len(fresh))

    def forget_before(self, step: int, columns: list[int]) -> None:
        """Stop learning these state `columns` from the steps before `step`, since their law has changed."""
        for column in columns:
            self.since[column], self._current = step, {}

    def current(self, held_out: bool | None = None) -> Replay:
        """The replay, with NaN for each target from before a change of its law.

        Args:
            held_out: True for the held-out steps alone, False for the others, and None for all.

        Returns:
            The steps that still say something of an observed column.
        """
        if held_out not in self._current:
            replay, numbers = self.replay, self._trusted + self.env_steps - len(self.stored)
            if max(self.since) > -self.logged_rows:
                stale = np.pad(numbers[:, None] < self.since, [(0, 0), (0, 2)])
                replay = replace(replay, targets=np.where(stale, np.nan, replay.targets))
            kept = numbers >= min(self.since[: self.task.states.width])
            every = self.config.explore.hold_out_every
            if held_out is not None:
                kept &= (numbers % every == every - 1) == held_out
            self._current[held_out] = replay if kept.all() else replay.take(kept)
        return self._current[held_out]
