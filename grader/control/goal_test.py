"""An environment's `compute_reward`, asked about rows of goals."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np

from grader.core.codec import Codec
from grader.core.errors import InputError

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
        # Within the bounds, or within 1 of the nearest allowed value to 0 where there are none.
        centre = np.zeros(goals.width).clip(goals.low, goals.high)
        low, high = (
            np.where(abs(own) < 1e9, own, centre + side) for own, side in ((goals.low, -1), (goals.high, 1))
        )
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

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """The score of each pair of rows."""
        if self.takes_batches:
            return self._batched(achieved, desired, self.info)
        pairs, inverse = np.unique(np.stack([achieved, desired], 1), axis=0, return_inverse=True)
        return np.array([self.score(one, other, self.info) for one, other in pairs])[inverse.reshape(-1)]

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
        pairs = (achieved, desired), (desired, desired), self._miss
        score, hit, miss = (self.score(one, other, info) for one, other in pairs)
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
            scores = self.compute_reward(*goals, np.fromiter(repeat(info), object, len(achieved)))
        return np.asarray(scores, dtype=float).reshape(len(achieved))

    def _native(self, rows: np.ndarray) -> Any:
        values = rows + self.goals.offsets

        def part(leaf: Any, columns: slice) -> np.ndarray:
            own = values[..., columns].reshape([*rows.shape[:-1], *leaf.shape])
            return own if np.dtype(leaf.dtype).kind == "f" else own.round().astype(leaf.dtype)

        return self.goals.build(part)
