"""Why an agent acts as it does: its own choices, played out in its model."""

import numpy as np
import torch

from grader.control.answers import Explanation, by_factor
from grader.control.goals import Goal
from grader.control.knowledge import Knowledge
from grader.control.objective import Objective
from grader.control.payoff import learned_outcomes, payoff
from grader.control.questions import Questions
from grader.control.routes import Routes
from grader.control.situations import Chooser, Situation
from grader.control.structural import Noise
from grader.core.action_masks import allows_something, obey
from grader.core.factors import squared

FEWEST_STEPS = 10  # a plan that ends on a value is too short to show what the agent is after


def explain(
    questions: Questions, choose: Chooser, situation: Situation, aim: Goal | None, routes: Routes | None
) -> Explanation:
    """Let an agent act in its own likeliest future.

    Args:
        questions: Holds the agent's model.
        choose: Chooses its actions.
        situation: Where it starts. It is moved on.
        aim: A stated goal, in place of the task's own aim.
        routes: The agent's routes to far goals, if it follows any.

    Returns:
        What it does there, and what that rests on.
    """
    known, side = questions.known, questions.known.task.factors.effects
    length = max(FEWEST_STEPS, known.planning_for(known.valued and aim is None).horizon)
    path, taken, paid, over = [situation.state], list[np.ndarray](), [], False
    while len(taken) < min(length, known.task.time_limit or length) and not over:
        action = obey(choose([situation])[0], situation.mask, known.task.actions.levels)
        step = path[-1][None], action[None], questions.model.step(path[-1][None], action[None], Noise())
        if aim is None:
            rewards, ended, _ = payoff(known, step, situation.goal[None], np.array([0.5]), known.reward)
        else:
            rewards, ended = _towards(known, aim, step, situation.goal)
        situation.state, situation.mask, over = step[2][0], likely_mask(known, step[2][0]), bool(ended[0])
        situation.elapsed += 1
        path.append(situation.state)
        taken.append(action)
        paid.append(rewards[0])
    states, actions, rewards = np.array(path), np.array(taken), np.array(paid)
    inputs, graph = np.hstack([states[:-1], actions]), known.graph
    sought = known.aims() if aim is None else {side.names[owner] for owner in side.owner[aim.columns]}
    acting = known.acting_edges(inputs).any(0) & np.isin(graph.effects, list(graph.ancestors(sought)))
    outside, warnings = questions.flags(inputs[None], np.ones((1, len(inputs)), bool), {})
    if aim is None:
        value = _value(known, states, actions, rewards, situation.goal, routes)
    else:
        value = float(rewards @ known.discount ** np.arange(len(rewards)))
    return Explanation(
        [known.task.actions.decode(action) for action in actions],
        by_factor(known.task, states[1:]),
        rewards,
        value,
        {(graph.causes[cause], graph.effects[effect]) for cause, effect in np.argwhere(acting)},
        outside[0],
        warnings,
    )


def likely_mask(known: Knowledge, state: np.ndarray) -> np.ndarray | None:
    """The action mask that the training of `known` makes likely in `state`; None for all actions."""
    if known.masks is None:
        return None
    mask = known.masks(known.as_tensor(state)).cpu().numpy()
    return mask if allows_something(mask, known.task.actions.levels) else None


def _towards(
    known: Knowledge, aim: Goal, step: tuple[np.ndarray, np.ndarray, np.ndarray], wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minus the distance to a stated goal after one `step`, and whether the plan is over."""
    levels = known.task.factors.effects.levels[aim.columns]
    distance = np.sqrt(squared(aim.achieved(step[2][0]) - wanted, levels).sum())
    return np.array([-distance]), (learned_outcomes(known, *step)[1] > 0.5) | (distance == 0)


@torch.no_grad()
def _value(
    known: Knowledge,
    path: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    goal: np.ndarray,
    routes: Routes | None,
) -> float:
    failed = learned_outcomes(known, path[:-1], actions, path[1:])[1] > 0.5
    states, goals = known.as_tensor(path[1:]), known.as_tensor(np.tile(goal, (len(actions), 1)))
    paid, ended = Objective(known).pay(
        states, goals, *(torch.tensor(a, device=known.device) for a in (rewards, failed))
    )
    later, last, wanted, beyond = 0.0, states[-1:], goals[-1:], torch.zeros(1)
    if known.valued and known.policy is not None and known.value is not None and not ended.any():
        if routes is not None:
            wanted, beyond = routes.waypoints(last[:, known.task.states.width :], wanted)
        features = known.policy.encoder(last, wanted)
        later = float(known.value(features, known.policy.choice(features))) * known.discount ** float(beyond)
    return float(np.append(paid.cpu().numpy(), later) @ known.discount ** np.arange(len(paid) + 1))
