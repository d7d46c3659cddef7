"""Several environments behind one small interface, whether they came singly or as a vector."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from grader.core.action_masks import obey, read_mask
from grader.core.errors import InputError
from grader.core.task import Task, attribute, time_limit_of


class Outcome(NamedTuple):
    """What an environment said after a step or a reset."""

    observation: Any
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    info: Mapping[str, Any] = {}
    mask: Any = None  # of the actions that it allows next


class SeparateEnvs:
    """Plain environments, each stepped and reset on its own. A slot is a position in `envs`."""

    in_lockstep = False

    def __init__(self, envs: Sequence[Any]) -> None:
        self.envs, self.size, self.time_limit = envs, len(envs), time_limit_of(envs[0])
        self.masks = [attribute(env, "action_masks") for env in envs]

    def reset(self, slot: int, seed: int) -> Outcome | None:
        """Reset the environment in `slot` with `seed`, and return the start of its episode."""
        result = self.envs[slot].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError("reset must return the observation and an info dict, as in Gymnasium")
        return self._outcome(slot, result[0], 0.0, False, False, result[1])

    def step(self, actions: Mapping[int, Any]) -> list[Outcome]:
        """Take `actions`, which are given by slot, and return their outcomes in the same order."""
        return [self._outcome(slot, *self.envs[slot].step(action)) for slot, action in actions.items()]

    def cut(self, slots: Sequence[int]) -> None:
        """End the episodes in `slots` early. There is nothing to do, since the next reset ends them."""

    def close(self) -> None:
        """Close every environment."""
        for env in self.envs:
            env.close()

    def _outcome(self, slot: int, *result: Any) -> Outcome:
        if len(result) != 5:
            raise InputError("step must return five values, as in Gymnasium; wrap an old Gym environment")
        observation, reward, terminated, truncated, info = result
        ask, info = self.masks[slot], info or {}
        mask = ask() if callable(ask) else _mask_in(observation, info)
        return Outcome(observation, reward, terminated, truncated, info, mask)


class VectorEnvs:
    """A Gymnasium vector environment, in any autoreset mode."""

    in_lockstep = True

    def __init__(self, env: VectorEnv, task: Task) -> None:
        self.env, self.size, self.task = env, env.num_envs, task
        self.time_limit, self.has_masks = time_limit_of(env), callable(attribute(env, "action_masks"))
        self.mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.latest: list[Outcome] = []
        self.starts: dict[int, Outcome] = {}  # of the episodes that have begun and not been handed out
        self.ended = np.zeros(self.size, dtype=bool)

    def reset(self, slot: int, seed: int) -> Outcome | None:
        """The start of the new episode in `slot`, or None if that comes only with a later step.

        Only the first call uses its `seed`, since the vector resets its later episodes by itself.
        """
        if not self.latest:
            self.latest = self._split(*self.env.reset(seed=seed))
            self.starts = dict(enumerate(self.latest))
        return self.starts.pop(slot, None)

    def step(self, actions: Mapping[int, Any]) -> list[Outcome]:
        """Take `actions`, which are given by slot, and return their outcomes in the same order."""
        space = self.env.single_action_space
        every = [  # it steps as a whole, so slots with no episode to play must act too
            actions[slot] if slot in actions else any_action(self.task, self.latest[slot])
            for slot in range(self.size)
        ]
        room: Any = create_empty_array(space, self.size)
        batch, rewards, terminated, truncated, infos = self.env.step(concatenate(space, every, room))
        self.latest, self.starts, outcomes = self._split(batch, infos), {}, []
        restarted, self.ended = self.ended, np.logical_or(terminated, truncated)
        for slot in actions:
            seen = self.latest[slot]
            if self.mode is AutoresetMode.SAME_STEP and self.ended[slot]:
                seen = Outcome(seen.info["final_obs"], info=seen.info.get("final_info") or {})
            ending = {"terminated": terminated[slot], "truncated": truncated[slot]}
            outcomes.append(seen._replace(reward=rewards[slot], **ending))
        if self.mode is AutoresetMode.DISABLED:
            self._restart(np.flatnonzero(self.ended).tolist())
        else:
            restarted = restarted if self.mode is AutoresetMode.NEXT_STEP else self.ended
            self.starts = {int(slot): self.latest[slot] for slot in np.flatnonzero(restarted)}
        return outcomes

    def cut(self, slots: Sequence[int]) -> None:
        """End the episodes in `slots`, which the environment itself has not ended."""
        if 0 < len(slots) < self.size and not isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            raise InputError("this vector environment cannot reset one episode alone, so it must truncate")
        self._restart(slots)

    def close(self) -> None:
        """Close the vector environment."""
        self.env.close()

    def _restart(self, slots: Sequence[int]) -> None:
        if slots:
            starts = self._split(*self.env.reset(options={"reset_mask": np.isin(range(self.size), slots)}))
            for slot in slots:
                self.starts[slot] = self.latest[slot] = starts[slot]

    def _split(self, batch: Any, infos: Any) -> list[Outcome]:
        observations = deepcopy(list(iterate(self.env.observation_space, batch)))
        infos = infos if isinstance(infos, list) else [_info_of(infos or {}, i) for i in range(self.size)]
        inner: Any = self.env.unwrapped
        if self.has_masks:
            masks = inner.call("action_masks") if hasattr(inner, "call") else inner.action_masks()
        else:
            masks = map(_mask_in, observations, infos)
        return [Outcome(o, info=i, mask=m) for o, i, m in zip(observations, infos, masks, strict=True)]


Envs = SeparateEnvs | VectorEnvs


def open_envs(task: Task, make: Callable[[], Any], count: int) -> Envs:
    """Call `make` for `count` environments of `task`, or just once if it gives a vector of them."""
    first = make()
    if isinstance(first, VectorEnv):
        return VectorEnvs(first, task)
    return SeparateEnvs([first, *(make() for _ in range(count - 1))])


def any_action(task: Task, latest: Outcome) -> Any:
    """The lowest action of `task` that the mask in `latest` allows."""
    actions, mask = task.actions, read_mask(latest.mask, task.actions)
    return actions.decode(obey(actions.low, mask if np.any(mask) else None, actions.levels))


def _mask_in(observation: Any, info: Mapping[str, Any]) -> Any:
    return info.get("action_mask", observation.get("action_mask") if isinstance(observation, dict) else None)


def _info_of(infos: Mapping[str, Any], slot: int) -> dict[str, Any]:
    """One slot's part of a vector's info, in which `_key` says which slots have `key`."""
    return {
        key: _info_of(value, slot) if isinstance(value, dict) else value[slot]
        for key, value in infos.items()
        if isinstance(value, dict | np.ndarray | list | tuple)
        and (f"_{key}" not in infos or infos[f"_{key}"][slot])
    }
