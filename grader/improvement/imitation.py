"""Plans in the model for the policy to imitate.

A search finds goals that a value would need many updates for.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from grader.control.choosers import controller_for, simulator_for
from grader.control.goal_seeking import GoalSimulator
from grader.control.knowledge import Knowledge
from grader.control.mpc import ROWS_IN_A_BATCH, Controller
from grader.control.objective import Objective
from grader.control.tabular import TabularSimulator
from grader.core.task import Task
from grader.data.replay import Replay

MOST_ROWS, MOST_REAL_ROWS = 30_000, 4096
RIPE = 0.7  # of the run


class PlanMemory:
    """The latest steps of good plans, as rows of state, goal and action, for `known`."""

    def __init__(self, known: Knowledge) -> None:
        self.known, task = known, known.task
        self.rows = np.zeros((0, len(task.factors.causes.levels) + len(task.goal_levels)), np.float32)

    @torch.inference_mode()
    def make(self, controller: Controller | None, steps: int, seed: int, progress: float = 1.0) -> np.ndarray:
        """Make new rows.

        Args:
            controller: The planner that has just chosen real steps, if one has.
            steps: How many those were. The rows are in proportion.
            seed: The source of the plans' starts.
            progress: The share of the run that is done.

        Returns:
            The rows.
        """
        known, rng = self.known, np.random.default_rng(seed)
        if controller is None or known.policy is None or not known.config.policy.imitation:
            return self.rows[:0]
        if known.reward is not None or (goal := known.goal) is None:
            # No goal tells a good plan from a bad one, so plans count only once the model has had its time.
            is_ripe = controller.planning.planner.exhaustive and progress >= RIPE and known.has_objective
            return self._searched(controller.generator, steps, rng) if is_ripe else self.rows[:0]
        # Searching tables is cheap, and gives exact plans; sampling through networks is neither.
        steps_for_each = 2 if controller.simulator.dynamics.tabulated else 25
        if not controller.planning.planner.exhaustive:
            planner = controller.planning.planner
            controller = controller_for(known, simulator_for(known), controller.generator)
            controller.planning = replace(controller.planning, planner=planner)  # with the budget of training
            steps_for_each = 100
        count = -(-steps // steps_for_each)
        starts, aims = counterfactual_starts(known.task, known.replay.online(), count, rng)
        unmet = ~np.isclose(starts @ np.transpose(goal.weights) + goal.bias, aims, rtol=1e-12).all(1)
        if not unmet.any():
            return self.rows[:0]
        return self._planned(controller, starts[unmet], aims[unmet])

    def examples(self) -> np.ndarray:
        """The rows, and the planner's latest real steps in episodes that ended at their goals."""
        known, objective = self.known, Objective(self.known)
        if not len(self.rows) or objective.score is None:
            return self.rows
        steps = known.replay.online()
        achieved = objective.achieved(known.as_tensor(steps.next_states))
        won = (objective.score(achieved, known.as_tensor(steps.goals)) > 0.5).cpu().numpy()
        steps = steps.take(steps.planned & np.isin(steps.episodes, steps.episodes[won]))
        return np.vstack([self.rows, np.hstack([steps.states, steps.goals, steps.actions])[-MOST_REAL_ROWS:]])

    def add(self, parts: Sequence[np.ndarray]) -> None:
        """Keep these `parts`, the new rows of every rank, and drop the oldest."""
        self.rows = np.concatenate([self.rows, *parts])[-MOST_ROWS:]

    def _searched(self, generator: Generator, steps: int, rng: np.random.Generator) -> np.ndarray:
        """The search's plans for the reward alone, from real states.

        A table's plan is one step, and cheap.
        """
        controller = controller_for(self.known, simulator_for(self.known), generator)
        count = steps if isinstance(controller.simulator, TabularSimulator) else -(-steps // 10)
        starts = self.known.replay.take(rng.integers(len(self.known.replay), size=count))
        return self._planned(controller, starts.states, starts.goals)

    def _planned(self, controller: Controller, starts: np.ndarray, goals: np.ndarray) -> np.ndarray:
        size = max(1, 4 * ROWS_IN_A_BATCH // controller.planning.planner.samples)
        batches = zip(*(self.known.as_tensor(rows).split(size) for rows in (starts, goals)), strict=True)
        return torch.cat([_steps_to_imitate(controller, *batch) for batch in batches]).cpu().numpy()


def counterfactual_starts(
    task: Task, replay: Replay, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Starts and goals that training may never have shown together.

    Mechanisms hold however their inputs came about, so half of the starts take each factor from another
    episode's start. That breaks the correlations that the policy would otherwise lean on. It is
    counterfactual data augmentation, as in CoDA (Pitis et al., 2020), applied to starts.
    """
    width, rows = task.factors.state_width, rng.integers(len(replay), size=count)
    states, goals = replay.inputs[rows, :width], replay.goals[rows]
    starts = replay.inputs[replay.elapsed == replay.elapsed.min()]
    mixed, relabelled = rng.random(count) < 0.5, rng.random(count) < 0.3
    for factor in task.factors.state:
        states[np.ix_(np.flatnonzero(mixed), np.array(factor.columns))] = rng.choice(starts, mixed.sum())[
            :, factor.columns
        ]
    goals[relabelled] = rng.choice(replay.targets, relabelled.sum())[:, task.states.width : width]
    return states, goals


def _steps_to_imitate(controller: Controller, states: Tensor, goals: Tensor) -> Tensor:
    """The steps of each plan. For a goal, those up to the first at it; none if there is none."""
    problem, simulator = controller.pose(states, goals), controller.simulator
    plan = controller.solve(problem, goals)
    actions = plan.actions[:, : int(plan.length.max())]
    path, actions = problem.trace(actions), actions.transpose(0, 1)
    steps, visited = torch.arange(len(path), device=path.device)[:, None], path[:-1, :, : simulator.width]
    if controller.masks is not None:
        actions = controller.masks.correct(visited, actions)
    length = plan.length
    if isinstance(simulator, GoalSimulator):
        length = (simulator.reached(path) & (steps <= length)).int().argmax(0)
    return torch.cat([visited, goals.expand(len(visited), -1, -1), actions], 2)[steps[:-1] < length]
