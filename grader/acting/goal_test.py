"""An environment's `compute_reward`, asked about rows of goals."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from grader.acting.envs import any_action, open_envs
from grader.codec import Codec
from grader.errors import InputError
from grader.task import Task, attribute

PROBES = 32


class GoalTest:
    """It serves a function for one goal, for batches or for both, and one that reads `info`.

    Attributes:
        best: The score of an exact match.
        graded: Whether it gives more than two scores, as minus the distance does.
        informative: False if the score follows from `info` alone, so that only real steps can be judged.
    """

    def __init__(self, compute_reward: Callable[..., Any], goals: Codec, info: Mapping[str, Any]) -> None:
        """`info` is that of some real step. It goes with every question about an imagined one."""
        self.compute_reward, self.goals, self.info = compute_reward, goals, info
        self.takes_batches = False
        low, high = goals.low.clip(-1, goals.high), goals.high.clip(goals.low, np.maximum(goals.levels, 1))
        points = np.random.default_rng(0).uniform(low, high, (PROBES + 1, goals.width))
        points = np.where(goals.levels > 0, points.round(), points)
        far = np.where(goals.levels > 0, points[::-1], 1e6 * (points[::-1] - points)).clip(
            goals.low, goals.high
        )
        achieved, desired = np.vstack([points, points[::-1], far]), np.tile(points, (3, 1))
        scores = self.probe(achieved, desired)
        self.best, self.informative = float(scores[0]), bool(np.ptp(scores))
        self.graded = not goals.levels.all() and len(np.unique(scores)) > 2
        self._miss = achieved[scores.argmin()], desired[scores.argmin()]
        self._real_scores = {self.best}

    @classmethod
    def of(cls, env: Any, task: Task, seed: int) -> Self:
        """The test of a spare environment, which takes one step if its `compute_reward` reads `info`."""
        assert task.goals is not None
        envs, compute_reward, spy = open_envs(task, lambda: env, 1), attribute(env, "compute_reward"), _Spy()
        start = envs.reset(0, seed)  # compute_reward may read what reset sets
        assert start is not None
        try:
            test = cls(compute_reward, task.goals, spy)
        except InputError:
            if not spy.was_read:
                raise
        if spy.was_read:
            return cls(compute_reward, task.goals, dict(envs.step({0: any_action(task, start)})[0].info))
        test.info = {}
        return test

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """The score of each pair of rows."""
        if self.takes_batches:
            return self._batched(achieved, desired, self.info)
        pairs, inverse = np.unique(np.stack([achieved, desired], 1), axis=0, return_inverse=True)
        return np.array([self.score(*pair, self.info) for pair in pairs])[inverse.reshape(-1)]

    def score(self, achieved: np.ndarray, desired: np.ndarray, info: Mapping[str, Any]) -> float:
        """The score of one pair of rows."""
        with suppress(IndexError, ValueError, TypeError):  # it may take nothing but batches
            paid = self.compute_reward(self._native(achieved), self._native(desired), info)
            return np.asarray(paid, float).item()
        return self._batched(achieved[None], desired[None], info).item()

    def passes(self, achieved: np.ndarray, desired: np.ndarray, info: Mapping[str, Any]) -> bool | None:
        """Whether a real step met its goal; None if the scores name no point of success."""
        if self.graded:
            return None
        if not self.info:
            return self.score(achieved, desired, self.info) >= self.best
        # Under the step's own info, any cost that it adds falls on all three scores alike.
        score, hit, miss = (
            self.score(*pair, info) for pair in ((achieved, desired), (desired,) * 2, self._miss)
        )
        if self.informative or hit > miss:
            return score >= hit > miss
        if len(self._real_scores) <= 2:
            self._real_scores.add(score)
        return score > min(self._real_scores) if len(self._real_scores) <= 2 else None

    def probe(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Score row by row. From now on use batches, if they give the same."""
        self.takes_batches = False
        try:
            scores = self(achieved, desired)
        except Exception as error:
            raise InputError(f"compute_reward(achieved, desired, info) failed: {error!r}") from error
        with suppress(Exception):  # a function written for one goal can fail on a batch in any way
            self.takes_batches = np.allclose(self._batched(achieved, desired, self.info), scores, atol=1e-6)
        return scores

    def _batched(self, achieved: np.ndarray, desired: np.ndarray, info: Mapping[str, Any]) -> np.ndarray:
        goals = self._native(achieved), self._native(desired)
        try:
            scores = self.compute_reward(*goals, info)
        except (TypeError, KeyError, AttributeError):  # Stable-Baselines3 passes an info for each row
            scores = self.compute_reward(*goals, np.array([info] * len(achieved), dtype=object))
        return np.asarray(scores, dtype=float).reshape(len(achieved))

    def _native(self, rows: np.ndarray) -> Any:
        values = rows + self.goals.offsets

        def part(leaf: Any, columns: slice) -> np.ndarray:
            own = values[..., columns].reshape([*rows.shape[:-1], *leaf.shape])
            return own if np.dtype(leaf.dtype).kind == "f" else own.round().astype(leaf.dtype)

        return self.goals.build(part)


class _Spy(Mapping[str, Any]):
    """An empty info that notes whether anyone looked into it."""

    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read = True
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return iter(())

    def __len__(self) -> int:
        self.was_read = True
        return 0
