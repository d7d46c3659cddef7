"""What the policy learns from: rows of state, goal and an action that led to that goal."""

import numpy as np
import torch
from torch import Tensor

from grader.acting.control import ROWS_IN_A_BATCH, Controller
from grader.acting.goals import Goal
from grader.replay import Replay
from grader.task import Task

REAL_LESSONS = 4096


def from_hindsight(task: Task, replay: Replay, rng: np.random.Generator) -> np.ndarray:
    """Real steps, each relabelled with a goal that its episode went on to achieve.

    Where there are no goals, they are the planner's latest steps.
    """
    replay, width = replay.online(), task.factors.state_width
    if task.goals is None:
        return replay.inputs[replay.planned][-min(REAL_LESSONS, len(replay) // 3 + 1) :]
    replay = replay.take(np.argsort(replay.episodes, kind="stable"))
    before, after = (rows[:, task.states.width : width] for rows in (replay.inputs, replay.targets))
    rows = np.arange(len(replay))
    last_change = np.maximum.accumulate(np.where((before != after).any(1), rows, -1))
    ends = np.searchsorted(replay.episodes, replay.episodes, "right")
    first = np.tile(rows, 2)
    reached = last_change[np.concatenate([ends - 1, rng.integers(rows, ends)])]
    # A random action teaches only the goal that it reached at once.
    useful = (
        (reached >= first)
        & (before[first] != after[reached]).any(1)
        & (replay.planned[first] | (reached == first))
    )
    picked = rng.permutation(np.flatnonzero(useful))[:REAL_LESSONS]
    inputs = replay.inputs[first[picked]]
    return np.hstack([inputs[:, :width], after[reached[picked]], inputs[:, width:]])


@torch.inference_mode()
def from_imagination(
    task: Task,
    goal: Goal | None,
    replay: Replay,
    controller: Controller,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Steps of plans made in the model. Where there are goals, only of plans that reach them."""
    starts, aims = _invent(task, replay.online(), count, rng)
    if goal is not None:
        unmet = ~np.isclose(starts @ np.transpose(goal.weights) + goal.bias, aims).all(1)
        starts, aims = starts[unmet], aims[unmet]
    if not len(starts):
        return np.zeros((0, starts.shape[1] + aims.shape[1] + task.actions.width))
    states, goals = (
        torch.tensor(rows, device=controller.simulator.device).float() for rows in (starts, aims)
    )
    size = max(1, 4 * ROWS_IN_A_BATCH // controller.planning.samples)
    return (
        torch.cat(
            [
                _rehearse(controller, *batch)
                for batch in zip(states.split(size), goals.split(size), strict=True)
            ]
        )
        .cpu()
        .numpy()
    )


def _invent(
    task: Task, replay: Replay, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Starts and goals that training may never have shown together.

    Mechanisms hold however their inputs came about, so half of the starts take each factor from another
    episode's start. That breaks the correlations that the policy would otherwise lean on.
    """
    width, rows = task.factors.state_width, rng.integers(len(replay), size=count)
    states, goals = replay.inputs[rows, :width], replay.goals[rows]
    starts = replay.inputs[replay.elapsed == replay.elapsed.min()]
    mixed, relabelled = rng.random(count) < 0.5, rng.random(count) < 0.3
    for factor in task.factors.state:
        states[np.ix_(mixed, factor.columns)] = rng.choice(starts, mixed.sum())[:, factor.columns]
    goals[relabelled] = rng.choice(replay.targets, relabelled.sum())[:, task.states.width : width]
    return states, goals


def _rehearse(controller: Controller, states: Tensor, goals: Tensor) -> Tensor:
    plan, problem = controller.plan(states, goals)
    has_goal = goals.shape[1] > 0
    steps = int(plan.length.max()) if has_goal else min(controller.planning.commit, int(plan.length.max()))
    state, lessons, open_ = problem.start[:, None], [], []
    unreached = torch.ones_like(plan.length, dtype=torch.bool)
    for t, action in enumerate(plan.actions.transpose(0, 1)[:steps]):
        lessons.append(torch.cat([state[:, 0, : states.shape[1]], goals, action], 1))
        open_.append(unreached & (t < plan.length))
        state, reward, _ = problem.step(state, action[:, None])
        if has_goal:
            unreached = unreached & ~((reward[:, 0] > 0.75) & (t < plan.length))
    return torch.stack(lessons)[torch.stack(open_) & (~unreached | (not has_goal))]
