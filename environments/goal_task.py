"""What the goal tasks share: splits and phases, the goal convention, and the step limit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.environments.checks import checked_action, checked_render_mode, one_of

Observation = dict[str, np.ndarray]
PHASES = ("train", "test")


class GoalTask(gymnasium.Env, ABC):
    """A fully observed task that is solved once some columns of the state equal the goal.

    A subclass draws starts and goals, which is all that the phase may change, and gives the mechanisms.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    splits: ClassVar[tuple[str, ...]] = ("iid", "spurious", "composition")

    factors: Factors
    true_graph: Graph
    max_steps: int
    state: np.ndarray
    goal: np.ndarray

    def __init__(self, split: str, phase: str, render_mode: str | None) -> None:
        """Check and keep what all goal tasks take.

        Args:
            split: One of the class's `splits`.
            phase: `train` or `test`.
            render_mode: `rgb_array`, or None for no pictures.
        """
        self.split = one_of("split", split, self.splits)
        self.phase = one_of("phase", phase, PHASES)
        self.render_mode = checked_render_mode(render_mode)
        self.steps = 0

    @abstractmethod
    def draw_task(self) -> tuple[np.ndarray, np.ndarray]:
        """A random start and goal for this split and phase."""

    @abstractmethod
    def transition(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The state after `action`. The `state` may be any one, so that a caller can intervene on it."""

    @abstractmethod
    def picture(self) -> np.ndarray:
        """The present state as an RGB image."""

    def declare_spaces(
        self, states: spaces.MultiDiscrete | spaces.Box, actions: spaces.Space, goal_columns: Sequence[int]
    ) -> None:
        """Set the spaces from those of `states` and `actions`. A goal is a state's `goal_columns`."""
        self._goal_columns = columns = np.array(goal_columns)

        def goals() -> spaces.Space:
            if isinstance(states, spaces.Box):
                return spaces.Box(states.low[columns], states.high[columns])
            return spaces.MultiDiscrete(states.nvec[columns])

        self.observation_space = spaces.Dict(observation=states, achieved_goal=goals(), desired_goal=goals())
        self.action_space = actions

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        self.state, self.goal = self.draw_task()
        while self._solved():
            self.state, self.goal = self.draw_task()
        return self._observe(), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.state = self.transition(self.state, checked_action(action, self.action_space))
        self.steps += 1
        solved = self._solved()
        truncated = not solved and self.steps >= self.max_steps
        return self._observe(), float(solved), solved, truncated, {"is_success": solved}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any = None) -> Any:
        """1 where `achieved_goal` equals `desired_goal`, else 0, for a pair or a batch. `info` is unused."""
        return np.equal(achieved_goal, desired_goal).all(axis=-1).astype(float)

    def render(self) -> Any:
        return self.picture() if self.render_mode else None

    def _solved(self) -> bool:
        return self.state[self._goal_columns].tolist() == self.goal.tolist()

    def _observe(self) -> Observation:
        return {
            "observation": self.state.copy(),
            "achieved_goal": self.state[self._goal_columns],
            "desired_goal": self.goal.copy(),
        }
