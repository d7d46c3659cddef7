"""The tutorial's environment: keep a greenhouse at 22 degrees."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Greenhouse(gymnasium.Env):
    """The sun warms the air and dries the soil. The heater and the vent are the agent's to set."""

    def __init__(self) -> None:
        ranges = {"sun": (0, 1), "air": (-20, 80), "soil": (0, 1)}
        self.observation_space = spaces.Dict({name: spaces.Box(*r, (1,)) for name, r in ranges.items()})
        self.action_space = spaces.Dict(heater=spaces.Box(0, 1, (1,)), vent=spaces.Discrete(2))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.sun, self.air, self.soil = self.np_random.uniform([0, 10, 0.3], [1, 34, 1])
        return self._observe(), {}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        reward = -abs(self.air - 22)
        self.air += 3 * action["heater"][0] + self.sun - (0.1 + 0.2 * action["vent"]) * (self.air - 10)
        self.soil *= 1 - 0.05 * self.sun
        self.sun = 0.8 * self.sun + 0.2 * self.np_random.random()
        return self._observe(), reward, False, False, {}

    def _observe(self) -> dict:
        return {name: np.float32([getattr(self, name)]) for name in self.observation_space}


def keep_it_cool(observation: dict, action: dict, next_observation: dict) -> Any:
    """Another aim, for a batch of steps: 16 degrees."""
    return -(next_observation["air"] - 16).abs()


gymnasium.register("Greenhouse-v0", Greenhouse, max_episode_steps=20)
