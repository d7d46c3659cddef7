"""Carrying an earlier run's steps and graph into a new environment."""

from dataclasses import replace

import numpy as np

from grader.core.codec import Codec
from grader.core.errors import InputError
from grader.core.factors import Factor
from grader.core.graph import Graph
from grader.core.task import Task
from grader.data.replay import Replay
from grader.runs import checkpoint


def warm_start(run: str, task: Task) -> tuple[Replay, Graph]:
    """Translate an earlier run's steps and graph for a new task.

    Factors of the same name are matched first, and then the other columns in order.

    Args:
        run: The folder of the earlier run.
        task: The new task.

    Returns:
        The steps as `task` would have stored them, with unknown outcomes, and the graph under its names.
    """
    snapshot = checkpoint.read(run)
    earlier, steps = Task.from_plain(snapshot["agent"]["task"]), Replay.from_plain(snapshot["replay"])
    states = _Match(earlier.states, earlier.declared.state, task.states, task.declared.state, run)
    actions = _Match(earlier.actions, earlier.declared.action, task.actions, task.declared.action, run)
    unknown = np.full((len(steps), len(task.goal_levels) + 2), np.nan)
    achieved = np.zeros_like(unknown[:, 2:])
    replay = replace(
        steps,
        inputs=np.hstack(
            [states(steps.inputs), achieved, actions(steps.inputs[:, earlier.factors.state_width :])]
        ),
        targets=np.hstack([states(steps.targets), unknown]),
        goals=achieved,
        masks=steps.masks[:, :0],
        episodes=-1 - np.unique(steps.episodes, return_inverse=True)[1],
    )
    names = states.names | actions.names
    edges = Graph.unpack(snapshot["agent"]["graph"]).edges
    renamed = [(c, e) for cause, effect in edges for c in names.get(cause, ()) for e in names.get(effect, ())]
    return replay, Graph.certain(task.declared, renamed)


class _Match:
    def __init__(
        self,
        old: Codec,
        old_factors: tuple[Factor, ...],
        new: Codec,
        new_factors: tuple[Factor, ...],
        run: str,
    ) -> None:
        if old.width != new.width:
            raise InputError(f"{run} has {old.width} {new.name} columns, but the environment has {new.width}")
        self.old, self.new, self.run = old, new, run
        self.source = np.full(new.width, -1)
        before = {factor.name: factor.columns for factor in old_factors}
        for factor in new_factors:
            if len(before.get(factor.name, ())) == len(factor.columns):
                self.source[list(factor.columns)] = before[factor.name]
        self.source[self.source < 0] = np.setdiff1d(np.arange(old.width), self.source)
        self.names = {
            name: [
                factor.name
                for factor in new_factors
                if np.isin(self.source[list(factor.columns)], columns).any()
            ]
            for name, columns in before.items()
        }

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Each side numbers its categories in its own way, so they are matched by value."""
        result = rows[:, self.source]
        for column, source in enumerate(self.source):
            old, new = self.old.labels[source], self.new.labels[column]
            if old or new:
                found, inverse = np.unique(result[:, column], return_inverse=True)
                values = [old[int(index)] for index in found] if old else found.tolist()
                try:
                    result[:, column] = np.array([new.index(v) if new else float(v) for v in values])[inverse]
                except ValueError:
                    raise InputError(
                        f"{self.new.name} column {column} takes {new[:12] or 'numbers'}, "
                        f"but {self.run} has {values[:12]}"
                    ) from None
        return result
