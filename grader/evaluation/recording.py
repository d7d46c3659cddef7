"""One episode of an agent, with its pictures and with what the agent made of each step."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from grader.agent import Agent
from grader.control.answers import by_factor, labelled
from grader.control.explanation import explain
from grader.control.situations import Situation
from grader.control.structural import Noise
from grader.core.errors import InputError
from grader.core.seeds import derive
from grader.data.replay import Replay
from grader.reports.episode import Film, as_text, embed_picture
from grader.rollout.collector import replay_of
from grader.rollout.envs import open_envs
from grader.rollout.episodes import Move, Rollout
from grader.rollout.making import EnvMaker

MOST_FRAMES = 120
SAMPLES = 99
MOST_PLAN_ROWS = 30


class Recording(NamedTuple):
    """Some steps of an episode. `frames` is empty, or has the picture before each and one after the last."""

    steps: Replay
    frames: list[Image.Image]
    situations: list[Situation] | None = None  # at each step, with the plan that the agent then had


def film(agent: Agent, make: EnvMaker) -> Film | None:
    """The first test episode of `agent` for its report; None if what `make` makes does not render."""
    try:
        with closing(replace(make, phase="test")(render=True)) as env:
            if not _renders(env):
                return None
            stride = -(-(agent.task.time_limit or 1) // MOST_FRAMES)
            recording = record(agent, env, agent.config.seed, MOST_FRAMES, stride)
    except Exception as error:  # such as no OpenGL on a cluster; the run is worth more than its film
        warnings.warn(f"the report has no episode, since rendering failed: {error}", stacklevel=2)
        return None
    return Film(recording.frames, describe_episode(agent, recording) if agent.fitted else None)


def record(agent: Agent, env: Any, seed: int, most: int, stride: int = 1, pictures: bool = True) -> Recording:
    """Let an agent act for one episode.

    Args:
        agent: The agent.
        env: The environment. Of a vector, the first is followed.
        seed: The seed of the episode and of the planner.
        most: The most steps to keep.
        stride: One step in this many is kept.
        pictures: Whether to render, if the environment does.

    Returns:
        The kept steps.
    """
    envs, moves = open_envs(agent.task, lambda: env, 1), list[Move]()
    rollout = Rollout(agent.task, envs, lambda slot: slot, partial(derive, seed, "test"), agent.goal_test)
    choose, frames, pictures = agent.chooser(seed), [], pictures and _renders(env)
    rollout.start_episodes()
    episode, situations = rollout.running[0], list[Situation]()

    def watched(running: Sequence[Situation]) -> np.ndarray:
        actions = choose(running)
        situations.append(copy(episode))
        return actions

    while len(moves) < most and not episode.over:
        kept = episode.elapsed % stride == 0
        frames += [Image.fromarray(env.render())] if kept and pictures else []
        moves += rollout.advance(watched, envs.size)[:1][:kept]
    frames += [Image.fromarray(env.render())] if pictures else []
    return Recording(replay_of(agent.task, moves), frames, situations[::stride])


def logged_episode(agent: Agent, number: int, most: int) -> Recording:
    """The first `most` steps of the stored episode with this `number`, counting from 0."""
    episodes = np.unique(agent.replay.episodes)
    if not 0 <= number < len(episodes):
        raise InputError(f"the run has stored episodes 0 to {len(episodes) - 1}, and no episode {number}")
    return Recording(agent.replay.take(agent.replay.episodes == episodes[number]).take(slice(most)), [])


def describe_episode(agent: Agent, recording: Recording, reasons: bool = False) -> dict[str, Any]:
    """Write down an episode for a page.

    Args:
        agent: An agent with a model.
        recording: The episode.
        reasons: Whether to add each step's forecast and plan, which takes longer.

    Returns:
        Built-in types, with all values as text.
    """
    (steps, frames, situations), graph, task = recording, agent.graph, agent.task
    edges = np.argwhere(graph.mask)
    acting = agent.acting_edges(steps.inputs)[:, edges[:, 0], edges[:, 1]]
    before, after = (_texts(by_factor(task, states)) for states in (steps.states, steps.next_states))
    actions = _action_texts(agent, steps.actions)
    rows = [
        {
            "number": int(steps.elapsed[at]),
            "causes": [(before[at] | actions[at])[name] for name in graph.causes],
            "effects": [
                (after[at] | _outcome_texts(agent, steps, at)).get(name, "") for name in graph.effects
            ],
            "idle": np.flatnonzero(~acting[at]).tolist(),
            "goal": as_text(labelled(steps.goals[at], task.goals.labels)) if task.goals else None,
        }
        | (
            _reasons(agent, steps.take(slice(at, at + 1)), situations[at] if situations else None)
            if reasons
            else {}
        )
        for at in range(len(steps))
    ]
    return {
        "causes": list(graph.causes),
        "effects": list(graph.effects),
        "edges": edges.tolist(),
        "steps": rows,
        "pictures": [embed_picture(frame) for frame in frames[:-1]],
    }


def _reasons(agent: Agent, step: Replay, situation: Situation | None) -> dict[str, Any]:
    """The forecast of one real `step` against its outcome, and the plan in its `situation`, or a new one."""
    task, state, goal = agent.task, step.states[0], step.goals[0]
    future = agent.questions.rollout(state, goal, step.actions, SAMPLES, {}, np.random.default_rng(0))
    likeliest = by_factor(task, agent.questions.model.step(step.states, step.actions, Noise()))
    outcome, forecasts = by_factor(task, step.next_states), []
    for factor in task.present.declared.state:
        name, real = factor.name, outcome[factor.name][0]
        if factor.type == "continuous":
            low, high = future.interval(name)[:, 0]
            slack = 1e-6 * np.abs(real)
            spread = f"{as_text(low)} to {as_text(high)}"
            met = ((low - slack <= real) & (real <= high + slack)).all()
        else:
            chosen = np.array(factor.levels) > 0
            share = (future.states[name][:, 0] == likeliest[name][0])[:, chosen].all(1).mean()
            spread, met = f"{share:.0%} likely", (likeliest[name][0] == real)[chosen].all()
        forecasts.append(
            {"cells": [name, as_text(likeliest[name][0]), spread, as_text(real)], "met": bool(met)}
        )
    found = {"forecasts": forecasts, "warnings": [text.partition(" on, ")[2] for text in future.warnings]}
    if not agent.has_objective or agent.aimless:
        return found
    choose, taken = agent.chooser(agent.config.seed), [step.actions] * (situation is not None)
    situation = situation or Situation(
        state, goal, step.masks[0] if step.masks.size else None, task.time_limit
    )
    why = explain(
        agent.questions, lambda own: taken.pop() if taken else choose(own), situation, None, agent.routes
    )
    actions = _action_texts(agent, np.array([task.actions.encode(action) for action in why.actions]))
    names = [
        factor.name
        for factor in task.present.declared.state
        if any(factor.name in edge for edge in why.edges)
    ]
    rows = [
        [*action.values(), *(state[name] for name in names), as_text(reward)]
        for action, state, reward in zip(actions, _texts(why.states), why.rewards, strict=True)
    ]
    plan = {"header": [*actions[0], *names, "reward"], "rows": rows[:MOST_PLAN_ROWS], "steps": len(rows)}
    return found | {"plan": plan | {"value": as_text(why.value)}}


def _texts(factors: dict[str, np.ndarray]) -> list[dict[str, str]]:
    return [dict(zip(factors, map(as_text, row), strict=True)) for row in zip(*factors.values(), strict=True)]


def _action_texts(agent: Agent, actions: np.ndarray) -> list[dict[str, str]]:
    labels = agent.task.actions.labels
    factors = {
        f.name: labelled(actions[:, f.columns], [labels[c] for c in f.columns])
        for f in agent.task.factors.action
    }
    return _texts(factors) or [{}] * len(actions)


def _outcome_texts(agent: Agent, steps: Replay, at: int) -> dict[str, str]:
    reward, terminated = (factor.name for factor in agent.task.factors.outcome)
    return {reward: as_text(steps.rewards[at]), terminated: "yes" if steps.terminated[at] == 1 else "no"}


def _renders(env: Any) -> bool:
    return getattr(env, "render_mode", None) == "rgb_array" and not hasattr(env, "num_envs")
