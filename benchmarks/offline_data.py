"""The datasets of `offline.py`. Each is a list of episodes, which is then stored as a user would have it."""

import warnings
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import networkx
import numpy as np

import grader

Behaviour = Callable[[Any], Any]
RANDOM_SHARES = {"random": 1.0, "medium": 0.5, "expert": 0.1}  # of the actions in Unlock
MAZE_STEPS, MOST_CELLS, MAZE_NOISE, ROUTE_STEPS, LINGER = 100_000, 4, 0.5, 200, 20


class Episode(NamedTuple):
    observations: list[Any]  # one more than the rest
    actions: list[Any]
    rewards: list[float]
    terminations: list[bool]


def play(
    env: gymnasium.Env, observation: Any, act: Behaviour, stop: Callable[[Episode], bool] = lambda _: False
) -> Episode:
    episode, over = Episode([observation], [], [], []), False
    while not over:
        action = act(episode.observations[-1])
        observation, reward, terminated, truncated, _ = env.step(action)
        for part, value in zip(episode, (observation, action, float(reward), terminated), strict=True):
            part.append(value)
        over = terminated or truncated or stop(episode)
    return episode


def unlock(env: gymnasium.Env, level: str, seed: int) -> list[Episode]:
    """200 training episodes of the shortest way, with a share of random actions."""
    rng = np.random.default_rng(seed)

    def act(observation: Any) -> np.ndarray:
        if rng.random() < RANDOM_SHARES[level]:
            return rng.integers([4, 2, 2])
        row, column, key_row, key_column, has_key, door = observation["observation"]
        down, right = (door - row, 3 - column) if has_key else (key_row - row, key_column - column)
        moves = np.flatnonzero([right > 0, down > 0, right < 0, down < 0])
        there = not len(moves)
        return np.array(
            [0 if there else rng.choice(moves), there and not has_key, there and has_key], np.int64
        )

    return [play(env, env.reset(seed=1000 * seed + number)[0], act) for number in range(200)]


def maze(env: gymnasium.Env, seed: int) -> list[Episode]:
    """100,000 steps of noisy routes between cells that are at most four apart."""
    rng, layout = np.random.default_rng(seed), env.unwrapped.maze
    cells = networkx.grid_2d_graph(layout.map_length, layout.map_width)
    cells.remove_nodes_from([cell for cell in cells if layout.maze_map[cell[0]][cell[1]] == 1])
    paths, episodes, left = dict(networkx.all_pairs_shortest_path(cells)), [], MAZE_STEPS

    def act(observation: Any) -> np.ndarray:
        place, speed, goal = *observation["observation"].reshape(2, 2), observation["desired_goal"]
        here, there = (tuple(layout.cell_xy_to_rowcol(point).tolist()) for point in (place, goal))
        path = paths[here][there]
        target = goal if len(path) <= 2 else layout.cell_rowcol_to_xy(np.array(path[1]))
        push = (10 * (target - place) - speed).clip(-1, 1) + rng.normal(0, MAZE_NOISE, 2)
        return push.clip(-1, 1).astype(np.float32)

    while left:
        start = list(cells)[rng.integers(len(cells))]
        ends = [cell for cell, path in paths[start].items() if 1 < len(path) <= MOST_CELLS + 1]
        options = {"reset_cell": np.array(start), "goal_cell": np.array(ends[rng.integers(len(ends))])}
        observation = env.reset(seed=int(rng.integers(2**31)), options=options)[0]
        most = min(left, ROUTE_STEPS)
        episodes.append(
            play(
                env, observation, act, lambda e, most=most: len(e.actions) >= most or sum(e.rewards) >= LINGER
            )
        )
        left -= len(episodes[-1].actions)
    return episodes


def with_hindsight(episodes: list[Episode], seed: int, radius: float = 0.45) -> list[Episode]:
    """A maze's episodes, and copies whose goal is a place on their own way or on another episode's."""
    rng, copies = np.random.default_rng(seed), []
    for episode in episodes:
        for source in (episode, *(episodes[at] for at in rng.integers(len(episodes), size=2))):
            goal = source.observations[rng.integers(len(source.observations))]["achieved_goal"]
            seen = [own | {"desired_goal": goal} for own in episode.observations]
            rewards = [float(np.linalg.norm(own["achieved_goal"] - goal) <= radius) for own in seen[1:]]
            copies.append(episode._replace(observations=seen, rewards=rewards))
    return episodes + copies


def random_steps(env: gymnasium.Env, steps: int, seed: int) -> list[Episode]:
    env.action_space.seed(seed)
    episodes, numbers = [], count(1000 * seed)
    while sum(len(episode.actions) for episode in episodes) < steps:
        episodes.append(play(env, env.reset(seed=next(numbers))[0], lambda _: env.action_space.sample()))
    return episodes


def stored_steps(run: Path) -> list[Episode]:
    """All that an online run has stored."""
    replay, episodes = grader.load(run).replay, []
    for number in dict.fromkeys(replay.episodes.tolist()):
        own = replay.take(replay.episodes == number)
        seen = np.vstack([own.states, own.next_states[-1:]])
        episodes.append(
            Episode([*seen], [*own.actions.astype(np.float32)], [*own.rewards], list(own.terminated == 1))
        )
    return episodes


def as_minari(episodes: list[Episode], env: gymnasium.Env, name: str) -> Any:
    """A dataset under `MINARI_DATASETS_PATH`."""
    import minari
    from minari.data_collector import EpisodeBuffer

    buffers = [
        EpisodeBuffer(
            observations={key: np.array([own[key] for own in seen]) for key in seen[0]},
            actions=np.array(actions),
            rewards=rewards,
            terminations=ended,
            truncations=[False] * (len(ended) - 1) + [not ended[-1]],
        )
        for seen, actions, rewards, ended in episodes
    ]
    with warnings.catch_warnings(action="ignore"):  # about authors and links
        return minari.create_dataset_from_buffers(name, buffers, env=env)


def flat(observation: Any) -> np.ndarray:
    if isinstance(observation, dict):
        return np.concatenate([observation["observation"], observation["desired_goal"]])
    return observation


def as_d4rl(episodes: list[Episode]) -> dict[str, np.ndarray]:
    """D4RL's arrays. A goal follows its observation."""
    seen = [np.array([flat(own) for own in episode.observations]) for episode in episodes]
    terminals = np.concatenate([episode.terminations for episode in episodes])
    last = np.concatenate([np.arange(len(own) - 1) == len(own) - 2 for own in seen])
    return {
        "observations": np.concatenate([own[:-1] for own in seen]),
        "next_observations": np.concatenate([own[1:] for own in seen]),
        "actions": np.concatenate([episode.actions for episode in episodes]),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        "terminals": terminals,
        "timeouts": last & ~terminals,
    }
