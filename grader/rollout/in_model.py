"""Whole episodes of an agent in its own model, from the starts and the goals of its stored steps."""

import numpy as np

from grader.agent import Agent
from grader.control.caution import MOST_DOUBT, Caution, worst_reward
from grader.control.payoff import payoff
from grader.control.situations import Situation
from grader.control.structural import Noise
from grader.data.replay import Replay

MOST_STEPS = 1000


def episode_length(agent: Agent, steps: Replay) -> int:
    """How long the imagined episodes of `agent` are: its time limit, or else the longest among `steps`."""
    return min(agent.task.time_limit or int(steps.elapsed.max()) + 1, MOST_STEPS)


def play_in_model(
    agent: Agent, length: int, count: int, seed: int, plan: bool, noise: float = 1
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Play episodes with noise that is as wide as the model's errors.

    Args:
        agent: An agent with something to seek.
        length: The most steps in an episode.
        count: How many episodes to play.
        seed: The seed of their starts and their noise.
        plan: Whether it plans. If not, the policy acts alone.
        noise: Multiplies the noise of the continuous columns.

    Returns:
        Each episode's `return` and `success`: first as the model has them, and then with the worst that the
        data has seen from the first step that the data does not support.
    """
    questions, replay = agent.questions, agent.replay
    rng, choose, calibration = np.random.default_rng(seed), agent.chooser(seed, plan), questions.calibration
    starts = replay.take(replay.elapsed % length == replay.elapsed.min() % length)
    starts = starts.take(np.resize(rng.permutation(len(starts)), count))
    situations = [
        Situation(state, goal, None, length) for state, goal in zip(starts.states, starts.goals, strict=True)
    ]
    rows = calibration.following(rng.integers(len(calibration.steps), size=count), length, rng)
    states, running = starts.states.copy(), np.arange(count)
    returns, wary, left = np.zeros(count), np.zeros(count), np.zeros(count, bool)
    success, worst, caution = np.zeros(count, bool), worst_reward(agent), Caution(agent)
    worst = (
        agent.goal.scores[0]
        if agent.goal and not agent.reward
        else min(worst, 0)
        if (replay.terminated == 1).any()
        else worst
    )
    for step in range(length):
        before, actions = states[running], choose([situations[at] for at in running])
        numbers = noise * calibration.overfit * calibration.residuals[rows[running, step]]
        after = questions.model.step(
            before, actions, Noise(numbers, calibration.gumbels(len(running), seed, step))
        )
        paid = payoff(
            agent, (before, actions, after), starts.goals[running], rng.random(len(running)), agent.reward
        )
        doubt = caution.doubt(*map(agent.as_tensor, (before, actions, after))).cpu().numpy()
        leaves = (doubt >= MOST_DOUBT) & ~left[running]
        wary[running[leaves]] = returns[running[leaves]] + worst * (length - step)
        left[running] |= leaves
        returns[running] += paid.rewards
        states[running], success[running] = after, paid.success
        for at, state in zip(running, after, strict=True):
            situations[at].state, situations[at].elapsed = state, step + 1
        if not len(running := running[~paid.ended]):
            break
    return {
        "return": (returns, np.where(left, np.minimum(wary, returns), returns)),
        "success": (success * 1.0, success & ~left),
    }
