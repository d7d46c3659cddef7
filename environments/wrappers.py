"""Adapters for learners that cannot take an environment's own spaces."""

from math import prod
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from grader.core.errors import InputError
from grader.environments.checks import whole_number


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


class Unpack(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Splits a Discrete observation into the variables that were packed into it, like digits."""

    def __init__(self, env: gymnasium.Env, /, **sizes: int) -> None:
        """Wrap an environment, as in `Unpack(env, row=5, column=5, passenger=5, destination=4)`.

        Args:
            env: One with a Discrete observation.
            **sizes: Each variable's number of values, with the most significant first.
        """
        gymnasium.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=False, **sizes)
        gymnasium.ObservationWrapper.__init__(self, env)
        if not isinstance(packed := env.observation_space, spaces.Discrete):
            raise InputError(f"only a Discrete observation can be unpacked, not {packed}")
        self._first = int(packed.start)
        self._sizes = {n: whole_number(n, size, 1) for n, size in sizes.items()}
        if prod(sizes.values()) != packed.n:
            raise InputError(
                f"the sizes {sizes} make {prod(sizes.values())} values, but the observation has {packed.n}"
            )
        self.observation_space = spaces.Dict([(name, spaces.Discrete(size)) for name, size in sizes.items()])

    def observation(self, observation: Any) -> dict[str, Any]:
        digits = np.unravel_index(observation - self._first, list(self._sizes.values()))
        return dict(zip(self._sizes, digits, strict=True))
