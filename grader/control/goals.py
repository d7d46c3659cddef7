"""What a goal means, found from data: how it follows from the state, and when it counts as reached."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from grader.control.goal_test import GoalTest
from grader.core.codec import is_single
from grader.data.replay import Replay
from grader.models.surrogate import Surrogate

PROBES = 128
SURROGATE_PROBES, SURROGATE_UPDATES = 8192, 1000
REFIT_GROWTH = 1.5


@dataclass(frozen=True)
class LearnedTest:
    """A network in place of a goal test that is no matter of distance. It scores from 0 to 1."""

    network: Surrogate
    gap_gain: Tensor
    goal_centre: Tensor
    goal_gain: Tensor  # 0 where only the gap to the goal matters
    rows: int  # the replay's length when it was fitted

    @classmethod
    def fit(
        cls, achieved: np.ndarray, desired: np.ndarray, scores: np.ndarray, by_gap: bool, rows: int
    ) -> Self:
        """Fit to pairs of goal rows and their `scores`. If `by_gap`, the goal's own place plays no part."""
        gaps, spread = np.abs(achieved - desired).max(0), desired.std(0)
        gap_gain, goal_gain = (
            torch.tensor(gain / np.where(size > 0, size, np.inf))
            for gain, size in ((300, gaps), (not by_gap, spread))
        )
        test = cls(Surrogate([]), gap_gain, torch.tensor(desired.mean(0)), goal_gain, rows)
        features = test._features(torch.tensor(achieved), torch.tensor(desired))
        return replace(
            test, network=Surrogate.fit(features, torch.tensor(scores)[:, None], SURROGATE_UPDATES)
        )

    def __call__(self, achieved: Tensor, desired: Tensor) -> Tensor:
        """From [rows, goal columns] each, to [rows]."""
        return self.network(self._features(achieved, desired))[:, 0]

    def to(self, device: torch.device) -> Self:
        return replace(
            self, **{name: part.to(device) for name, part in vars(self).items() if hasattr(part, "to")}
        )

    def _features(self, achieved: Tensor, desired: Tensor) -> Tensor:
        # On a logarithmic scale, a threshold is as sharp wherever it lies.
        gaps = ((achieved - desired) * self.gap_gain).asinh() / 2
        return torch.cat(
            [gaps / 2, gaps.abs() - 1, ((desired - self.goal_centre) * self.goal_gain).clamp(-3, 3)], 1
        )


@dataclass(frozen=True)
class Goal:
    """The achieved goal is `weights @ state + bias`. Plain data, so a saved agent needs no environment."""

    weights: list[list[float]]
    bias: list[float]
    scale: float  # a usual distance to the goal
    radius: float | None = 0.0  # reached within this distance; None if the test is no matter of distance
    scores: tuple[float, float] = (0.0, 1.0)  # the test's lowest and highest
    ends_episode: bool = False
    graded: bool = False  # whether the test gives more than two scores, as minus the distance does
    test: LearnedTest | None = None  # where there is no radius
    counts_matches: bool = False  # whether a graded test asks only how many categories are right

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

        Without a test, only the goal itself counts as reaching it. If the result has no radius, it still
        needs `with_learned_test`.
        """
        width = states.shape[1] - desired.shape[1]
        weights, bias = _find_map(states[:, :width], states[:, width:], levels[:width], levels[width:])
        rng = np.random.default_rng(0)
        achieved, desired = rng.choice(states[:, width:], PROBES), rng.choice(desired, PROBES)
        scale = float(np.linalg.norm(achieved - desired, axis=1).mean()) or 1.0
        radius, scores = _find_radius(achieved, desired, test) if test else (0.0, (0.0, 1.0))
        goal = cls(
            weights.tolist(), bias.tolist(), scale, radius, scores, ends_episode, bool(test and test.graded)
        )
        counts = radius is None and test is not None and _counts_matches(achieved, desired, test)
        return replace(goal, radius=0.0, graded=True, counts_matches=True) if counts else goal

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        """From what `dataclasses.asdict` made of one."""
        if test := plain.get("test"):
            test = LearnedTest(**test | {"network": Surrogate(**test["network"])})
        return cls(**{**plain, "test": test})

    def upgraded(self, steps: Replay, test: GoalTest | None) -> Self:
        """A goal from before checkpoint format 4, with what it lacks taken from `steps`, or from `test`."""
        graded = self.radius == 0 and len(np.unique(steps.rewards)) > 2 and bool((steps.goals % 1).any())
        return replace(self, graded=graded).with_learned_test(steps, test)

    def with_learned_test(self, steps: Replay, test: GoalTest | None, earlier: "Goal | None" = None) -> Self:
        """The same goal with a network for its test, if it has no radius.

        Args:
            steps: Real steps. They show where goals lie and, if the test cannot be asked, what they pay.
            test: The environment's own test, if it is at hand.
            earlier: A goal whose network is kept until the steps have grown by half.
        """
        if self.radius is not None:
            return self
        if earlier and earlier.test and len(steps) < REFIT_GROWTH * earlier.test.rows:
            return replace(self, test=earlier.test, scores=earlier.scores, graded=earlier.graded)
        achieved = steps.next_states[:, -len(self.bias) :]
        desired, scores = steps.goals, steps.rewards
        by_gap = True
        if test is not None and test.informative:
            achieved, desired = _around_goals(achieved, desired, test.goals.levels == 0)
            scores, moved = test(achieved, desired), np.roll(desired[:PROBES], 1, 0)
            by_gap = not test.goals.levels.any() and np.allclose(
                test(moved + (achieved - desired)[:PROBES], moved),
                scores[:PROBES],
                atol=1e-4 * np.ptp(scores),
            )
        low, high = float(scores.min()), float(scores.max())
        learned = LearnedTest.fit(achieved, desired, (scores - low) / (high - low or 1), by_gap, len(steps))
        return replace(self, test=learned, scores=(low, high), graded=len(np.unique(scores)) > 2)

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
        # Single precision rounds by a share of the value, and double precision hardly at all.
        size = np.abs(values).max()
        single = is_single(values) or is_single(observed)
        tolerance = 1e-5 * (size if single else min(size, np.ptp(values) + 1e-6 * size))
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


def _around_goals(
    achieved: np.ndarray, desired: np.ndarray, continuous: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of achieved and desired goals, at every distance from far apart to almost alike."""
    rng, shape = np.random.default_rng(0), (SURROGATE_PROBES, len(continuous))
    starts, goals = (rng.choice(np.vstack([achieved, desired]), SURROGATE_PROBES) for _ in range(2))
    shares = 2 ** (rng.uniform(-7, 1, (SURROGATE_PROBES, 1)) - rng.exponential(1, shape))
    wrong = rng.random(shape) < rng.random((SURROGATE_PROBES, 1))
    return goals + (starts - goals) * np.where(continuous, shares, wrong), goals


def _counts_matches(achieved: np.ndarray, desired: np.ndarray, test: GoalTest) -> bool:
    """Whether the score of a categorical goal falls with each wrong column, whichever it is."""
    if not (test.informative and test.goals.levels.all()):
        return False
    rng = np.random.default_rng(0)
    achieved = np.where(rng.random(achieved.shape) < rng.random((len(achieved), 1)), achieved, desired)
    wrong, scores = (achieved != desired).sum(1), test(achieved, desired)
    return bool((np.sign(wrong[:, None] - wrong) == np.sign((scores - scores[:, None]).round(6))).all())


def _find_radius(
    achieved: np.ndarray, desired: np.ndarray, test: GoalTest
) -> tuple[float | None, tuple[float, float]]:
    """Ask the test about points from each goal outwards, and see whether distance alone explains it."""
    if not test.informative:
        return None, (test.best, test.best)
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
    if radius and continuous.any():
        # A ball reaches equally far every way. A box reaches further towards its corners than along its axes.
        ways = (
            np.where(np.arange(PROBES)[:, None] % 2, one_column, 1)
            * continuous
            * rng.choice([-1, 1], one_column.shape)
        )
        ways = ways[ways.any(1)] / np.linalg.norm(ways[ways.any(1)], axis=1, keepdims=True)
        goals, reach = desired[: len(ways)], np.zeros((len(ways), 1))
        for stride in radius * 0.5 ** np.arange(9):
            reach += stride * (test(goals + (reach + stride) * ways, goals) == scores.max())[:, None]
        if reach.min() < 0.97 * max(radius, reach.max()):
            return None, extremes
    return radius, extremes
