"""Checking that a stored run's environment is still the one that it learned in."""

import random
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from grader.agent import Agent
from grader.control.model_errors import prediction_errors
from grader.core.errors import InputError
from grader.core.streams import global_streams
from grader.data.replay import Replay
from grader.rollout.collector import episode_seed, is_first_episode, replay_of
from grader.rollout.envs import open_envs
from grader.rollout.episodes import Episode, Move, Rollout

EPISODES, STEPS = 8, 25  # repeated, from the start of each; chaos would part longer ones
TOLERANCE = 0.01  # of a column's usual change
WORSE = 5  # an environment that does not repeat has changed if the model errs this many times as much


def refuse_changed_environment(
    agent: Agent, make: Callable[[], Any], rewarded: bool, fresh_error: float
) -> None:
    """Repeat the actions of the first stored episodes, and refuse an environment that answers differently.

    Args:
        agent: The stored agent, with its replay.
        make: Makes a training environment.
        rewarded: Whether the run stored rewards.
        fresh_error: The model's latest `prediction_errors` on steps that it had not learned from.
    """
    stored = _first_episodes(agent.replay.take(agent.replay.episodes >= 0))  # not those of an earlier run
    if not stored:
        return
    repeats, has_seeds = _repeat(agent, make, rewarded, stored, 0)
    differing = [number for number in stored if not _alike(agent, stored[number], repeats[number])]
    if not differing:
        return
    # Only an environment's first episode must follow from its seed: a later one may follow a curriculum.
    again, _ = _repeat(agent, make, rewarded, stored, 1)
    if has_seeds and any(_alike(agent, repeats[n], again[n]) for n in differing if is_first_episode(n)):
        reason = "the same seed and actions now give other steps"
    elif agent.fitted and _error(agent, [*repeats.values(), *again.values()], np.median) > WORSE * max(
        fresh_error, _error(agent, list(stored.values()), np.mean)
    ):
        reason = "its steps no longer fit the stored model"
    else:
        return
    raise InputError(f"the environment has changed since this run was stored: {reason}; choose another --out")


def _first_episodes(replay: Replay) -> dict[int, Replay]:
    """The unbroken beginning of each."""
    episodes = {}
    for number in np.sort(replay.episodes[replay.elapsed == 0])[:EPISODES].tolist():
        rows = np.flatnonzero(replay.episodes == number)[:STEPS]
        episodes[number] = replay.take(rows[replay.elapsed[rows] == np.arange(len(rows))])
    return episodes


def _repeat(
    agent: Agent, make: Callable[[], Any], rewarded: bool, stored: dict[int, Replay], attempt: int
) -> tuple[dict[int, Replay], bool]:
    """What the stored actions lead to now, and whether each episode could be given its own seed."""
    task, numbers = agent.task, iter(stored)
    moves: dict[int, list[Move]] = {number: [] for number in stored}

    def choose(episodes: Sequence[Episode]) -> np.ndarray:
        rows = [stored[e.number].inputs[e.elapsed] for e in episodes]
        return np.array(rows)[:, task.factors.state_width :]

    with (
        global_streams(attempt),
        closing(open_envs(task, make, max(1, sum(map(is_first_episode, stored))))) as envs,
    ):
        rollout = Rollout(
            task,
            envs,
            lambda _: next(numbers, None),
            lambda n: episode_seed(agent.config.seed, n),
            None,
            rewarded,
        )
        while batch := rollout.advance(choose, envs.size):
            for move in batch:
                moves[move.episode.number].append(move)
            for slot, episode in list(rollout.running.items()):
                if episode.elapsed == len(stored[episode.number]):
                    del rollout.running[slot]
            if envs.in_lockstep and not rollout.running:
                break  # its other episodes would have to run to their ends first
        # Two repeats of an environment that draws from these may agree by chance, so they prove nothing.
        drawn = _next_draws()
    with global_streams(attempt):
        has_seeds = not envs.in_lockstep and drawn == _next_draws()
    return {number: replay_of(task, own) for number, own in moves.items()}, has_seeds


def _next_draws() -> tuple[float, ...]:
    return random.random(), np.random.random(), float(torch.rand(()))  # noqa: NPY002


def _alike(agent: Agent, first: Replay, second: Replay) -> bool:
    """In their states and rewards, as far as both go."""
    steps, columns = min(len(first), len(second)), slice(-1)
    gaps = np.abs(first.targets[:steps, columns] - second.targets[:steps, columns])
    usual = (agent.model.scale[1] + agent.model.shift[1].abs())[columns, 0].cpu().numpy()
    return bool((gaps <= TOLERANCE * usual + 1e-9).all())


def _error(agent: Agent, episodes: list[Replay], average: Callable[..., Any]) -> float:
    return float(average(prediction_errors(agent, Replay.join(episodes))))
