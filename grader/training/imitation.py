"""What the policy learns from: rows of state, goal and an action that led to that goal."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from grader.agent import Agent
from grader.control.choosers import controller_for, simulator_for
from grader.control.goal_seeking import GoalSimulator
from grader.control.mpc import ROWS_IN_A_BATCH, Controller
from grader.core.task import Task
from grader.data.replay import Replay

REAL_EXAMPLES, IMAGINED_EXAMPLES = 4096, 30_000


class PlanMemory:
    """The latest steps of plans that were made in the model for the policy of `agent` to imitate."""

    def __init__(self, agent: Agent) -> None:
        self.agent, task = agent, agent.task
        self.rows = np.zeros((0, len(task.factors.causes.levels) + len(task.goal_levels)), np.float32)

    def make(self, controller: Controller | None, steps: int, seed: int) -> np.ndarray:
        """New rows from `controller`, in proportion to `steps` real ones, under `seed`."""
        if controller is None or self.agent.policy is None:
            return self.rows[:0]
        return distil_plans(self.agent, self.agent.replay, controller, steps, np.random.default_rng(seed))

    def add(self, parts: Sequence[np.ndarray]) -> None:
        """Keep the new rows of every rank, and drop the oldest."""
        kept = IMAGINED_EXAMPLES if self.agent.task.goals else len(self.agent.replay) // 10
        self.rows = np.concatenate([self.rows, *parts])[-max(1, kept) :]


def relabel_in_hindsight(task: Task, replay: Replay, rng: np.random.Generator) -> np.ndarray:
    """Real steps, each with a goal that its episode went on to achieve (Andrychowicz et al., 2017).

    Where there are no goals, they are the latest planned steps, so that the policy follows the planner.
    """
    replay, width = replay.online(), task.factors.state_width
    if task.goals is None:
        return replay.inputs[replay.planned][-min(REAL_EXAMPLES, len(replay) // 3 + 1) :]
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
    picked = rng.permutation(np.flatnonzero(useful))[:REAL_EXAMPLES]
    inputs = replay.inputs[first[picked]]
    return np.hstack([inputs[:, :width], after[reached[picked]], inputs[:, width:]])


@torch.inference_mode()
def distil_plans(
    agent: Agent, replay: Replay, controller: Controller, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """Steps of plans made in the model, in proportion to `steps` real ones. A plan must reach its goal."""
    task, goal = agent.task, agent.goal
    # Searching tables is cheap, and gives exact plans; sampling through networks is neither.
    steps_for_each = 2 if controller.simulator.dynamics.tabulated else 25
    if goal is None or not controller.planning.planner.exhaustive:
        controller, steps_for_each = (
            controller_for(agent, simulator_for(agent), controller.generator),
            100 if goal else 8,
        )
    starts, aims = counterfactual_starts(task, replay.online(), -(-steps // steps_for_each), rng)
    if goal is not None:
        unmet = ~np.isclose(starts @ np.transpose(goal.weights) + goal.bias, aims, rtol=1e-12).all(1)
        starts, aims = starts[unmet], aims[unmet]
    if not len(starts):
        return np.zeros((0, starts.shape[1] + aims.shape[1] + task.actions.width), np.float32)
    states, goals = agent.as_tensor(starts), agent.as_tensor(aims)
    size = max(1, 4 * ROWS_IN_A_BATCH // controller.planning.planner.samples)
    return (
        torch.cat(
            [
                _follow_plans(controller, *batch)
                for batch in zip(states.split(size), goals.split(size), strict=True)
            ]
        )
        .cpu()
        .numpy()
    )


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


def _follow_plans(controller: Controller, states: Tensor, goals: Tensor) -> Tensor:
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
