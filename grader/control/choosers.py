"""From what an agent knows to a function that chooses its actions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator

from grader.control.goal_seeking import GoalSimulator
from grader.control.goals import Goal
from grader.control.knowledge import Knowledge
from grader.control.mpc import Chooser, Controller, Situation, masks_of
from grader.control.rewards import living_bonus
from grader.control.simulators import Curiosity, RewardSimulator, Simulator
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


def policy_chooser(known: Knowledge) -> Chooser:
    """The likeliest allowed action of the policy of `known`."""
    policy, dtype, device = policy_of(known), known.model.dtype, known.device
    with torch.no_grad():
        distribution = policy.bind()

    @torch.inference_mode()
    def choose(situations: Sequence[Situation]) -> np.ndarray:
        rows = np.array([np.concatenate([situation.state, situation.goal]) for situation in situations])
        choice = distribution(torch.tensor(rows.T, dtype=dtype, device=device))
        if (allowed := masks_of(situations, device)) is not None:
            choice = policy.restrict(choice, allowed)
        return policy.draw(choice).cpu().numpy().T

    return choose


def simulator_for(known: Knowledge, aim: Goal | None = None, curiosity: Curiosity | None = None) -> Simulator:
    """Join the model to an objective.

    Args:
        known: The model, the graph, and the task's own goal or reward.
        aim: A stated goal, in place of those.
        curiosity: An exploration bonus to pay as well.

    Returns:
        What a planner searches over.
    """
    task, config = known.task, known.config
    if aim is None and known.goal is not None and known.reward is None:
        # Before format 4, a run did not store a test that is no matter of distance.
        aim = known.goal = known.goal.with_learned_test(known.replay.online(), known.goal_test, known.goal)
    if aim is not None:
        return GoalSimulator(known.model, known.graph, known.reliability, aim, curiosity)
    if known.reward is None and not known.knows_reward:
        raise InputError("this agent learned no reward: pass goal= to act, or reward= to grader.load")
    living = 0.0
    if config.mode == "train":
        key = "living bonus", id(known.replay), len(known.replay)
        living = known.cached(key, lambda: living_bonus(task, known.replay, known.reward, known.as_tensor))
    parts = task, known.model, known.graph, known.reward
    solves = (config.planner.value or config.mode == "explore") and known.planning.planner.exhaustive
    if solves and task.goals is None and is_small(task):
        return TabularSimulator(*parts, known.planning.discount, curiosity, living, known.masks)
    critic = known.critic if known.values_this_reward and config.planner.value else None
    return RewardSimulator(*parts, critic, curiosity, living)


def controller_for(
    known: Knowledge, simulator: Simulator, generator: Generator, propose: bool = True
) -> Controller:
    """Model-predictive control with the planner of `known`.

    Args:
        known: The planner, the policy and the model's units.
        simulator: The model and the objective.
        generator: The source of the planner's randomness.
        propose: Whether the policy offers plans. It knows only the task's own aim.

    Returns:
        A chooser of actions.
    """
    state = slice(known.task.factors.state_width)
    spread = known.model.scale[0, state, 0].cpu().numpy() * (known.task.factors.effects.levels[state] == 0)
    simulated = np.isin(np.arange(len(spread)), simulator.columns.tolist())
    tolerance = np.where(simulated, known.config.planner.tolerance * spread + 1e-6, np.inf)
    policy, proposals = known.policy if propose else None, known.config.policy.proposals
    return Controller(
        simulator, known.planning, actions_of(known), generator, tolerance, policy, proposals, known.masks
    )
