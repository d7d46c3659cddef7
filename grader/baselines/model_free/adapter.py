"""Any task in the few spaces that Stable-Baselines3 takes."""

from itertools import count
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from grader.control.goal_test import GoalTest
from grader.control.rewards import RewardFunction, ask_one_reward
from grader.core.seeds import derive
from grader.core.task import ACHIEVED, Task
from grader.rollout.envs import SeparateEnvs
from grader.rollout.episodes import Rollout
from grader.rollout.flat_actions import action_rows, action_space

DESIRED = "desired_goal"


def observation_space(task: Task) -> spaces.Dict:
    """The space of what `observe` gives for this `task`."""
    rows = observe(task, np.zeros(task.factors.state_width), np.zeros(len(task.goal_levels)))
    return spaces.Dict({key: spaces.Box(-np.inf, np.inf, row.shape) for key, row in rows.items()})


def observe(task: Task, state: np.ndarray, goal: np.ndarray) -> dict[str, np.ndarray]:
    """The dict that Stable-Baselines3 sees of a `state` row and a `goal` row of `task`, or of a batch."""
    parts = {"observation": state[..., : task.states.width]}
    if task.goals is not None:
        parts |= {ACHIEVED: state[..., task.states.width :], DESIRED: goal}
    return {key: part.astype(np.float32) for key, part in parts.items()}


class FlatEnv(gymnasium.Env):
    """An environment with flat observations and actions.

    It steps through a `Rollout`, so seeds, success and time limits mean what they do for other methods.

    Args:
        task: The environment's spaces.
        env: The environment.
        goal_test: Scores goals, or None if the task has none.
        seed: The run's seed.
        reward: A function to pay in place of the environment's reward, or None.
    """

    def __init__(
        self,
        task: Task,
        env: gymnasium.Env,
        goal_test: GoalTest | None,
        seed: int,
        reward: RewardFunction | None,
    ) -> None:
        self.task, self.goal_test, self.reward = task, goal_test, reward
        self.observation_space, self.action_space = observation_space(task), action_space(task.actions)
        numbers = count()
        self.rollout = Rollout(
            task, SeparateEnvs([env]), lambda _: next(numbers), lambda n: derive(seed, "train", n), goal_test
        )
        self.returns: list[float] = []
        self.success_ends_episode = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.rollout.start_episodes()
        episode = self.rollout.running[0]
        return observe(self.task, episode.state, episode.goal), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        [move] = self.rollout.advance(lambda _: action_rows(self.task.actions, np.array([action])), 1)
        episode = move.episode
        self.success_ends_episode &= move.terminated or not move.success
        if episode.over:
            self.returns.append(episode.total_reward)
        truncated = episode.over and not move.terminated
        reward = move.reward
        if self.reward is not None:
            reward = ask_one_reward(
                self.task, self.reward, torch.float32, move.state, move.action, move.after
            )
        return observe(self.task, move.after, episode.goal), reward, move.terminated, truncated, {}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        """The goal test's score for a batch of `achieved` and `desired` goals. `info` is not used."""
        assert self.goal_test is not None
        return self.goal_test(achieved.astype(float), desired.astype(float))

    def close(self) -> None:
        self.rollout.envs.close()
