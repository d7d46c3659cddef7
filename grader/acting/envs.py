"""Several environments behind one small interface, whether they came singly or as a vector."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

# observation, reward, terminated, truncated, info
Outcome = tuple[Any, Any, Any, Any, Mapping[str, Any]]


class Separate:
    """Plain environments, each stepped and reset on its own."""

    in_lockstep = False

    def __init__(self, envs: Sequence[Any]) -> None:
        self.envs, self.size = envs, len(envs)

    def reset(self, slot: int, seed: int) -> Any:
        return self.envs[slot].reset(seed=seed)[0]

    def step(self, actions: Mapping[int, Any]) -> list[Outcome]:
        return [self.envs[slot].step(action) for slot, action in actions.items()]

    def close(self) -> None:
        for env in self.envs:
            env.close()


class Vector:
    """A Gymnasium vector environment, in any autoreset mode."""

    in_lockstep = True

    def __init__(self, env: VectorEnv, idle_action: Any) -> None:
        self.env, self.size, self.idle_action = env, env.num_envs, idle_action
        self.mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.first_observations: dict[int, Any] | None = None
        self.ended = np.zeros(self.size, dtype=bool)

    def reset(self, slot: int, seed: int) -> Any:
        """The new episode's first observation, or None if that comes only with a later step."""
        if self.first_observations is None:
            self.first_observations = dict(enumerate(self._split(self.env.reset(seed=seed)[0])))
        return self.first_observations.pop(slot, None)

    def step(self, actions: Mapping[int, Any]) -> list[Outcome]:
        space = self.env.single_action_space
        every = [actions.get(slot, self.idle_action) for slot in range(self.size)]
        room: Any = create_empty_array(space, self.size)
        batch, rewards, terminated, truncated, infos = self.env.step(concatenate(space, every, room))
        observations = firsts = self._split(batch)
        restarted, self.ended = self.ended, terminated | truncated
        if self.mode is not AutoresetMode.NEXT_STEP:
            restarted = self.ended
        if self.mode is AutoresetMode.DISABLED and restarted.any():
            firsts = self._split(self.env.reset(options={"reset_mask": restarted})[0])
        self.first_observations = {int(slot): firsts[slot] for slot in np.flatnonzero(restarted)}
        outcomes: list[Outcome] = []
        for slot in actions:
            final = self.mode is AutoresetMode.SAME_STEP and self.ended[slot]
            source = infos["final_info"] if final else infos
            info = {key: source[key][slot] for key in ("is_success", "success") if key in source}
            observation = infos["final_obs"][slot] if final else observations[slot]
            outcomes.append((observation, rewards[slot], terminated[slot], truncated[slot], info))
        return outcomes

    def close(self) -> None:
        self.env.close()

    def _split(self, batch: Any) -> list[Any]:
        return deepcopy(list(iterate(self.env.observation_space, batch)))


def open_envs(make: Callable[[], Any], count: int, idle_action: Any) -> Separate | Vector:
    """`count` environments, or one vector of its own size."""
    first = make()
    if isinstance(first, VectorEnv):
        return Vector(first, idle_action)
    return Separate([first, *(make() for _ in range(count - 1))])
