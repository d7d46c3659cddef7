"""What the policy learns from: rows of state, goal and an action that led to that goal."""

import numpy as np
import torch
from torch import Tensor

from grader.acting.control import ROWS_IN_A_BATCH, Controller
from grader.acting.goal_seeking import GoalSimulator
from grader.agent import Agent
from grader.planners.search import Search
from grader.replay import Replay
from grader.task import Task

REAL_LESSONS = 4096


def from_hindsight(task: Task, replay: Replay, rng: np.random.Generator) -> np.ndarray:
    """Real steps, each relabelled with a goal that its episode went on to achieve.

    Where there are no goals, they are the latest planned steps, so that the policy follows the planner.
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
    agent: Agent, replay: Replay, controller: Controller, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """Steps of plans made in the model, in proportion to `steps` real ones. A plan must reach its goal."""
    task, goal = agent.task, agent.goal
    # Searching tables is cheap, and gives exact plans; sampling through networks is neither.
    steps_for_each = 2 if controller.simulator.dynamics.tabulated else 25
    if goal is None or not isinstance(controller.planning.planner, Search):
        controller, steps_for_each = (
            agent.controller(agent.simulator(), controller.generator),
            100 if goal else 8,
        )
    starts, aims = _invent(task, replay.online(), -(-steps // steps_for_each), rng)
    if goal is not None:
        unmet = ~np.isclose(starts @ np.transpose(goal.weights) + goal.bias, aims, rtol=1e-12).all(1)
        starts, aims = starts[unmet], aims[unmet]
    if not len(starts):
        return np.zeros((0, starts.shape[1] + aims.shape[1] + task.actions.width), np.float32)
    states, goals = agent.as_tensor(starts), agent.as_tensor(aims)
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
        states[np.ix_(np.flatnonzero(mixed), np.array(factor.columns))] = rng.choice(starts, mixed.sum())[
            :, factor.columns
        ]
    goals[relabelled] = rng.choice(replay.targets, relabelled.sum())[:, task.states.width : width]
    return states, goals


def _rehearse(controller: Controller, states: Tensor, goals: Tensor) -> Tensor:
    problem, simulator = controller.pose(states, goals), controller.simulator
    plan = controller.solve(problem, goals)
    length = (
        plan.length
        if isinstance(simulator, GoalSimulator)
        else plan.length.clamp(max=controller.planning.commit)
    )
    actions = plan.actions[:, : int(length.max())]
    path = problem.trace(actions)
    if controller.masks is not None:
        actions = controller.masks.correct(path[:-1, :, : simulator.width].transpose(0, 1), actions)
    steps = torch.arange(len(path), device=path.device)[:, None]
    if isinstance(simulator, GoalSimulator):  # up to the first step at the goal; none if there is none
        length = (simulator.reached(path) & (steps <= length)).int().argmax(0)
    rows = torch.cat(
        [path[:-1, :, : simulator.width], goals.expand(len(path) - 1, -1, -1), actions.transpose(0, 1)], 2
    )
    return rows[steps[:-1] < length]
