"""From what an agent knows to a function that chooses its actions."""

import numpy as np
import torch
from torch import Generator

from grader.control.goal_seeking import GoalSimulator
from grader.control.goals import Goal
from grader.control.imagination import Imagination
from grader.control.knowledge import Knowledge
from grader.control.mpc import Controller
from grader.control.particles import particles_of
from grader.control.simulators import Curiosity, RewardSimulator, Simulator
from grader.control.situations import Chooser, policy_actions
from grader.control.tabular import TabularSimulator, is_small
from grader.core.errors import InputError
from grader.models.policy import Policy
from grader.planners import Actions


def actions_of(known: Knowledge) -> Actions:
    """The actions that the task allows, on the device of `known`."""
    codec = known.task.actions
    low, high = (
        torch.tensor(bound, dtype=torch.float32, device=known.device) for bound in (codec.low, codec.high)
    )
    return Actions(tuple(codec.levels.tolist()), low, high)


def random_chooser(known: Knowledge, generator: Generator) -> Chooser:
    """Uniformly random actions for the task of `known`, drawn from `generator`."""
    actions = actions_of(known)
    return lambda situations: actions.sample((len(situations),), generator).cpu().double().numpy()


def policy_of(known: Knowledge) -> Policy:
    """The policy of `known`, or an error if it has none."""
    if known.policy is None:
        raise InputError("this agent has no policy: it was trained with policy.enabled false")
    return known.policy


def policy_chooser(known: Knowledge, generator: Generator | None = None) -> Chooser:
    """The likeliest allowed action of the policy of `known` or, given a `generator`, a draw from it."""
    policy_of(known)
    return lambda situations: policy_actions(known, situations, generator).cpu().double().numpy()


def simulator_for(known: Knowledge, aim: Goal | None = None, curiosity: Curiosity | None = None) -> Simulator:
    """Join the model to an objective.

    Args:
        known: The model, the graph, and the task's own goal or reward.
        aim: A stated goal, in place of those.
        curiosity: An exploration bonus to pay as well.

    Returns:
        What a planner searches over.
    """
    if aim is not None:
        return GoalSimulator(known, aim, curiosity)
    if known.reward is None and known.goal is None and not known.knows_reward:
        raise InputError("this agent learned no reward: pass goal= to act, or reward= to grader.load")
    # A search looks to the end by itself. And until an action is known to matter, the value knows nothing.
    exhaustive = known.planning.planner.exhaustive
    valued = known.valued and not exhaustive and known.can_influence()
    if known.goal is not None and known.reward is None:
        return GoalSimulator(known, known.goal, curiosity, valued)
    solves = exhaustive and (known.config.planner.value or known.config.mode == "explore")
    if solves and known.task.goals is None and is_small(known.task):
        return TabularSimulator(known, curiosity)
    return RewardSimulator(known, curiosity, valued)


def controller_for(
    known: Knowledge, simulator: Simulator, generator: Generator, guided: bool = True
) -> Controller:
    """Model-predictive control with the planner of `known`.

    Args:
        known: The planner, the policy and the model's units.
        simulator: The model and the objective.
        generator: The source of the planner's randomness.
        guided: Whether the policy and the value take part. They know only the task's own aim.

    Returns:
        A chooser of actions.
    """
    state = slice(known.task.factors.state_width)
    spread = known.model.spread[state] * (known.task.factors.effects.levels[state] == 0)
    simulated = np.isin(np.arange(len(spread)), simulator.columns.tolist())
    tolerance = np.where(simulated, known.config.planner.tolerance * spread + 1e-6, np.inf)
    planning = known.planning_for(simulator.valued)
    guided = (
        guided and known.policy is not None and known.values_this_reward and not planning.planner.exhaustive
    )
    guide = known.cached("imagination", lambda: Imagination(known)) if guided else None
    actions, particles = actions_of(known), particles_of(known, simulator, generator)
    return Controller(simulator, planning, actions, generator, tolerance, known.masks, guide, particles)
