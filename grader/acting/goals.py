"""What a goal means, found from data: how it follows from the state, and when it counts as reached."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, Self

import numpy as np

from grader.codec import Codec, Leaf
from grader.errors import InputError, unknown
from grader.task import Task

PROBES = 128


class GoalTest:
    """An environment's `compute_reward` on rows of goals, whether or not it takes a batch."""

    def __init__(self, compute_reward: Callable[..., Any], goals: Codec) -> None:
        assert isinstance(goals.tree, Leaf)
        self.compute_reward, self.goals, self.leaf = compute_reward, goals, goals.tree
        self.takes_batches = False
        low, high = goals.low.clip(-1, goals.high), goals.high.clip(goals.low, np.maximum(goals.levels, 1))
        points = np.random.default_rng(0).uniform(low, high, (PROBES // 4 + 1, goals.width))
        points = np.where(goals.levels > 0, points.round(), points)
        scores = self.probe(np.vstack([points, points]), np.vstack([points, points[::-1]]))
        self.best = float(scores[0])
        self.graded = not goals.levels.all() and len(np.unique(scores)) > 2  # such as minus the distance

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self.takes_batches:
            return self._batched(achieved, desired)
        pairs, inverse = np.unique(np.stack([achieved, desired], 1), axis=0, return_inverse=True)
        return np.array([self._single(*pair) for pair in pairs])[inverse.reshape(-1)]

    def _single(self, achieved: np.ndarray, desired: np.ndarray) -> float:
        with suppress(IndexError, ValueError):  # it may take nothing but batches
            return np.asarray(
                self.compute_reward(self._native(achieved), self._native(desired), {}), float
            ).item()
        return self._batched(achieved[None], desired[None]).item()

    def probe(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Score row by row. From now on use batches, if they give the same."""
        self.takes_batches = False
        try:
            scores = self(achieved, desired)
        except Exception as error:
            raise InputError(f"compute_reward(achieved, desired, info={{}}) failed: {error!r}") from error
        try:
            self.takes_batches = np.allclose(self._batched(achieved, desired), scores, atol=1e-6)
        except Exception:  # a function written for one goal can fail on a batch in any way
            self.takes_batches = False
        return scores

    def _batched(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        scores = self.compute_reward(self._native(achieved), self._native(desired), {})
        return np.asarray(scores, dtype=float).reshape(len(achieved))

    def _native(self, rows: np.ndarray) -> np.ndarray:
        values = rows + self.goals.offsets
        values = values if np.dtype(self.leaf.dtype).kind == "f" else values.round()
        return values.astype(self.leaf.dtype).reshape([*rows.shape[:-1], *self.leaf.shape])


@dataclass(frozen=True)
class Goal:
    """The achieved goal is `weights @ state + bias`. Plain data, so a saved agent needs no environment."""

    weights: list[list[float]]
    bias: list[float]
    scale: float  # a usual distance to the goal
    radius: float | None = 0.0  # reached within this distance; None if the test is no matter of distance
    scores: tuple[float, float] = (0.0, 1.0)  # the test's lowest and highest
    ends_episode: bool = False

    @classmethod
    def learn(
        cls,
        states: np.ndarray,
        desired: np.ndarray,
        levels: np.ndarray,
        test: GoalTest | None,
        ends_episode: bool,
    ) -> Self:
        """From state rows, whose last columns are the achieved goal, and the goals that were set.

        Without a test, only the goal itself counts as reaching it.
        """
        width = states.shape[1] - desired.shape[1]
        weights, bias = _find_map(states[:, :width], states[:, width:], levels[:width], levels[width:])
        rng = np.random.default_rng(0)
        achieved, desired = rng.choice(states[:, width:], PROBES), rng.choice(desired, PROBES)
        scale = float(np.linalg.norm(achieved - desired, axis=1).mean()) or 1.0
        radius, scores = _find_radius(achieved, desired, test) if test else (0.0, (0.0, 1.0))
        return cls(weights.tolist(), bias.tolist(), scale, radius, scores, ends_episode)

    @property
    def columns(self) -> np.ndarray:
        """The state columns that the goal depends on."""
        return np.flatnonzero(np.any(self.weights, axis=0))

    def achieved(self, state: np.ndarray) -> np.ndarray:
        return np.array(self.weights) @ state + self.bias

    def copies(self) -> dict[int, int]:
        """For each goal column that just repeats a state column, that column."""
        weights = np.array(self.weights)
        plain = ((weights != 0).sum(1) == 1) & (weights.max(1) == 1) & (np.array(self.bias) == 0)
        return {int(column): int(weights[column].argmax()) for column in np.flatnonzero(plain)}


def _find_map(
    observed: np.ndarray, achieved: np.ndarray, observed_levels: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each goal column is a copy or an affine function of the observation, or else is state of its own."""
    width, count = observed.shape[1], achieved.shape[1]
    weights, bias = np.zeros((count, width + count)), np.zeros(count)
    for column, values in enumerate(achieved.T):
        tolerance = 1e-5 * np.abs(values).max()
        matches = np.flatnonzero(np.abs(observed - values[:, None]).max(0) <= tolerance)
        if len(matches):  # until the column varies several may match, so take an unused one of its kind
            rank = 2 * (observed_levels[matches] != levels[column]) + weights[:, matches].any(0)
            weights[column, matches[rank.argmin()]] = 1
            continue
        centre, spread = observed.mean(0), observed.std(0) + 1e-30
        slopes = np.linalg.lstsq((observed - centre) / spread, values - values.mean(), rcond=1e-6)[0]
        slopes = np.where(np.abs(slopes) > tolerance / 10, slopes / spread, 0)
        offset = values.mean() - centre @ slopes
        if slopes.any() and np.abs(observed @ slopes + offset - values).max() <= 10 * tolerance:
            weights[column, :width], bias[column] = slopes, offset
        else:
            weights[column, width + column] = 1
    return weights, bias


def _find_radius(
    achieved: np.ndarray, desired: np.ndarray, test: GoalTest
) -> tuple[float | None, tuple[float, float]]:
    """Ask the test about points from each goal outwards, and see whether distance alone explains it."""
    rng, continuous = np.random.default_rng(0), test.goals.levels == 0
    gaps = achieved - desired
    shares = np.where(continuous, 2 ** rng.uniform(-10, 0, (PROBES, 1)), 1)
    one_column = np.eye(gaps.shape[1])[rng.integers(gaps.shape[1], size=PROBES)]
    some_columns = rng.random(gaps.shape) < 0.5
    gaps = np.concatenate([0 * gaps, gaps, gaps * one_column, gaps * some_columns, gaps * shares])
    desired = np.tile(desired, (5, 1))
    scores, distances = test.probe(desired + gaps, desired), np.linalg.norm(gaps, axis=1)
    extremes = float(scores.min()), float(scores.max())
    ordered = scores[np.lexsort((scores, distances.round(6)))]
    if (np.diff(ordered) > 1e-4 * np.ptp(scores)).any():
        return None, extremes
    radius = float(distances[scores == scores.max()].max())
    # A box passes further out towards its corners than along its axes.
    along_axes = 0.98 * radius * one_column * continuous * rng.choice([-1, 1], (PROBES, 1))
    if radius and (test(desired[:PROBES] + along_axes, desired[:PROBES]) < scores.max()).any():
        return None, extremes
    return radius, extremes


def stated_goal(task: Task, wanted: Any, spread: np.ndarray) -> tuple[Goal, np.ndarray]:
    """A state that a user asks for, as a goal and its row. Continuous columns count in units of `spread`."""
    side, labels = task.factors.effects, task.states.labels
    row = {}
    for name, columns, value in _parts(task, wanted):
        values = np.asarray(value, dtype=object).ravel().tolist()
        if len(values) != len(columns):
            raise InputError(f"{name} has {len(columns)} columns, but {len(values)} values were given")
        for column, entry in zip(columns, values, strict=True):
            if entry is None or entry != entry:  # any value will do
                continue
            if labels[column] and entry not in labels[column]:
                raise InputError(f"{name} cannot be {entry!r}; its values are {labels[column][:12]}")
            row[column] = labels[column].index(entry) if labels[column] else float(entry)
    if not row:
        raise InputError("the goal asks for nothing: give a value for at least one factor")
    asked = sorted(row)
    units = np.where((side.levels[asked] == 0) & (spread[asked] > 0), spread[asked], 1)
    weights = np.eye(task.factors.state_width)[asked] / units[:, None]
    return Goal(weights.tolist(), [0.0] * len(row), scale=1.0), np.array([row[c] for c in asked]) / units


def _parts(task: Task, wanted: Any) -> list[tuple[str, Sequence[int], Any]]:
    """The name, the columns and the value of each part of an observation, or of a dict by factor."""
    factors = {factor.name: factor for factor in task.declared.state}
    keys = set(wanted.keys()) if hasattr(wanted, "keys") else None
    if task.goals is not None and keys and "observation" in keys:
        return _parts(task, wanted["observation"])
    if keys is not None and keys <= factors.keys():
        return [(name, factors[name].columns, wanted[name]) for name in keys]
    tree = task.states.tree
    if keys is not None and (strangers := keys - set(tree if isinstance(tree, dict) else ())):
        raise unknown("state factor", min(strangers - factors.keys() or strangers, key=str), factors)
    if isinstance(tree, Leaf) or (keys is None and not isinstance(wanted, tuple)):
        return [("the goal", range(task.states.width), wanted)]
    parts: list[tuple[str, Sequence[int], Any]] = []
    start = 0
    for path, leaf in task.states.leaves:
        with suppress(KeyError):
            parts.append(
                (
                    ".".join(map(str, path)),
                    range(start, start + len(leaf.labels)),
                    reduce(getitem, path, wanted),
                )
            )
        start += len(leaf.labels)
    return parts
