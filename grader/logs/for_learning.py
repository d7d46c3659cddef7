"""A log as an agent's experience: a task, and steps as training would have stored them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from grader.core.codec import Codec, Leaf
from grader.core.errors import InputError
from grader.core.factors import Factors
from grader.core.matching import Recoding
from grader.core.task import ACHIEVED, GOAL_KEYS, Task
from grader.data.replay import Replay
from grader.logs.encode import Log

FEWEST_CUT = 3  # episodes of the longest length, for that to count as a time limit


class LoggedSteps(NamedTuple):
    """What a learner takes from a log.

    Attributes:
        task: Its spaces, its factors and any time limit.
        steps: Its whole steps. In a goal task, `terminated` is still true for those that reached a goal.
        last_steps: Those that have no next state, for which their own state stands in.
    """

    task: Task
    steps: Replay
    last_steps: Replay

    @classmethod
    def of(cls, log: Log, paid: bool = False) -> Self:
        """The steps of `log`. If they are `paid` by a function, they need no rewards of their own."""
        data, last = log.transitions, log.last_steps or log.transitions.take(slice(0))
        width, count = log.states.width, len(data)
        inputs = np.vstack([data.inputs, last.inputs])
        after = np.vstack([data.targets, last.inputs[:, :width]])
        outcomes = np.full((len(inputs), 2), 0 if paid else np.nan)
        if log.rewards is not None and log.terminated is not None:
            outcomes = np.vstack([np.c_[log.rewards, log.terminated], last.targets[:, :2].reshape(-1, 2)])
        episodes = np.r_[data.episodes, last.episodes].astype(np.int64)
        elapsed = pd.Series(episodes).groupby(episodes).cumcount().to_numpy()
        task, goals = Task(log.states, log.actions, None, data.factors), inputs[:, :0]
        if log.rewards is not None and isinstance(tree := log.states.tree, dict) and tree.keys() == GOAL_KEYS:
            task, state, goal = _goal_task(log)
            inputs, after, goals = np.hstack([state(inputs), inputs[:, width:]]), state(after), goal(inputs)
        if not np.isnan(outcomes).any():
            if not log.actions.width:
                raise InputError("an agent learns from actions; name their columns (--action, action=)")
            task = replace(task, time_limit=log.time_limit or _time_limit(np.bincount(episodes)))
            if task.goals is None:  # as in training, an ending at the time limit is no true one
                outcomes[elapsed + 1 == task.time_limit, 1] = 0
        flags = np.zeros((len(inputs), 1), bool)
        steps = Replay(
            inputs, np.hstack([after, outcomes]), goals, episodes, elapsed, flags[:, 0], flags[:, :0]
        )
        return cls(task, steps.take(slice(count)), steps.take(slice(count, None)))

    @property
    def has_outcomes(self) -> bool:
        """Whether there is anything to seek in it."""
        return not np.isnan(self.steps.terminated).all()

    @property
    def every_step(self) -> Replay:
        """`steps` and then `last_steps`."""
        return Replay.join([self.steps, self.last_steps])


def _time_limit(lengths: np.ndarray) -> int | None:
    """Episodes pile up at a time limit, and thin out towards the longest where there is none."""
    cut = (lengths == lengths.max()).sum()
    return (
        int(lengths.max())
        if cut >= max(FEWEST_CUT, 2 * (lengths >= lengths.max() - 2).sum() - 2 * cut)
        else None
    )


def _goal_task(log: Log) -> tuple[Task, Recoding, Recoding]:
    """The task, and the ways from a logged row to a state row and to a goal row."""
    tree = log.states.tree
    assert isinstance(tree, dict)
    states, achieved, desired = (Codec(tree[key], key) for key in ("observation", ACHIEVED, "desired_goal"))
    if achieved.width != desired.width:
        raise InputError(f"achieved_goal has {achieved.width} columns, but desired_goal has {desired.width}")

    def either(leaf: Leaf, columns: slice) -> Leaf:
        pairs = zip(achieved.labels[columns], leaf.labels, strict=True)
        labels = [
            own if own == other else sorted({*own, *other}) if own and other else [] for own, other in pairs
        ]
        free = np.full(len(labels), np.inf)
        return (
            leaf
            if labels == leaf.labels
            else replace(leaf, labels=labels, low=(-free).tolist(), high=free.tolist())
        )

    goals = Codec(desired.build(either), "goal")
    owners = np.array([path[0] for path, leaf in log.states.leaves for _ in leaf.labels])
    seen, reached, wanted = (
        np.flatnonzero(owners == key) for key in ("observation", ACHIEVED, "desired_goal")
    )
    state = Recoding(log.states.labels, states.labels + goals.labels, np.r_[seen, reached], "observation")
    task = Task(states, log.actions, goals, Factors.from_codecs(states, log.actions))
    return task, state, Recoding(log.states.labels, goals.labels, wanted, "goal")
