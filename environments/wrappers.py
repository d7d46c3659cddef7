"""Adapters for learners that cannot take an environment's own spaces."""

from math import prod
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from grader.core.errors import InputError


class FlatActions(gymnasium.ActionWrapper, gymnasium.utils.RecordConstructorArgs):
    """Numbers every combination of a MultiDiscrete action, for learners such as DQN."""

    def __init__(self, env: gymnasium.Env) -> None:
        """Wrap an environment.

        Args:
            env: One with MultiDiscrete actions.
        """
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.ActionWrapper.__init__(self, env)
        if not isinstance(env.action_space, spaces.MultiDiscrete):
            raise InputError(f"FlatActions needs MultiDiscrete actions, got {env.action_space}")
        self._parts, self._sizes = env.action_space, env.action_space.nvec.ravel().tolist()
        self.action_space = spaces.Discrete(prod(self._sizes))

    def action(self, action: Any) -> np.ndarray:
        indices = np.array(np.unravel_index(action, self._sizes), dtype=self._parts.dtype)
        return self._parts.start + indices.reshape(self._parts.shape)
