"""Running episodes in a batch of environments. No other code steps an environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import numpy as np

from grader.acting.control import Chooser, Situation
from grader.acting.envs import Separate, Vector
from grader.acting.goals import GoalTest
from grader.errors import InputError
from grader.task import Task

LONGEST_EPISODE = 1000  # steps past its time limit, if it names one, at which an episode is cut


@dataclass(eq=False)
class Episode(Situation):
    number: int = 0
    actions: list[list[float]] = field(default_factory=list, repr=False)
    total_reward: float = 0.0
    success: bool | None = None  # None if the task has no notion of it
    first_score: float | None = None  # the goal test's, at the start
    over: bool = False
    info: Mapping[str, Any] = field(default_factory=dict, repr=False)  # of the latest step


@dataclass(frozen=True)
class Move:
    """One real step."""

    episode: Episode
    elapsed: int
    state: np.ndarray
    action: np.ndarray
    goal: np.ndarray
    after: np.ndarray
    reward: float
    terminated: bool
    timed_out: bool  # this says nothing of the state, even where it is reported as termination
    success: bool


@dataclass
class Rollout:
    task: Task
    envs: Separate | Vector
    next_number: Callable[[int], int | None]  # the number of a slot's next episode; None to leave it idle
    seed_of: Callable[[int], int]
    goal_test: GoalTest | None = None  # judges success where the environment does not report it
    rewarded: bool = True  # if not, neither a step's reward nor its info is looked at
    running: dict[int, Episode] = field(default_factory=dict)
    waiting: dict[int, int] = field(default_factory=dict)

    def advance(self, choose: Chooser, most: int) -> list[Move]:
        """Step each running episode once, but take no more than `most` steps. Empty if none can be taken."""
        if most <= 0:
            return []
        self.start_episodes()
        while self.waiting and not self.running:
            self.envs.step({})
            self.start_episodes()
        slots = sorted(self.running)[:most]
        if not slots or (self.envs.in_lockstep and most < self.envs.size):
            return []
        return self._step(slots, choose([self.running[slot] for slot in slots]))

    def start_episodes(self) -> None:
        for slot in range(self.envs.size):
            if slot not in self.running:
                number = self.waiting.pop(slot) if slot in self.waiting else self.next_number(slot)
                if number is not None:
                    self._start(slot, number)

    def restore(self, slot: int, number: int, actions: list[list[float]]) -> bool:
        """Bring an episode back to where it was by repeating its actions. False if it ends on the way."""
        self._start(slot, number)
        return not any(self._step([slot], np.array([action]))[0].episode.over for action in actions)

    def age(self, slot: int, steps: int) -> None:
        """Take steps that count for nothing, to bring an environment that changes to where it was."""
        for _ in range(steps):
            if slot not in self.running:
                self._start(slot, 0)
            self._step([slot], self.task.actions.low[None])
        self.running.pop(slot, None)

    def _start(self, slot: int, number: int) -> None:
        observation = self.envs.reset(slot, self.seed_of(number))
        if observation is None:
            self.waiting[slot] = number
        else:
            self.running[slot] = Episode(*self.task.encode(observation), number=number)

    def _step(self, slots: list[int], actions: np.ndarray) -> list[Move]:
        codec, moves = self.task.actions, []
        native = {slot: codec.decode(action) for slot, action in zip(slots, actions, strict=True)}
        taken = [codec.encode(action) for action in native.values()]  # as rounded to the space's own type
        for slot, action, outcome in zip(slots, taken, self.envs.step(native), strict=True):
            if len(outcome) != 5:
                raise InputError("step must return five values, as in Gymnasium; wrap an old Gym environment")
            observation, reward, terminated, truncated, info = outcome
            reward, info = (np.asarray(reward, dtype=float).item(), info) if self.rewarded else (0.0, {})
            episode = self.running[slot]
            if not isfinite(reward):
                raise InputError(f"the environment gave the reward {reward}")
            state, goal = episode.state, episode.goal
            episode.state, episode.goal = self.task.encode(observation)
            success = self._judge(episode, state, goal, terminated, info)
            episode.info = info
            episode.elapsed += 1
            episode.total_reward += reward
            episode.actions.append(action.tolist())
            endless = (
                not self.envs.in_lockstep and episode.elapsed >= (self.task.time_limit or 0) + LONGEST_EPISODE
            )
            episode.over = bool(terminated or truncated or endless)
            timed_out = not success and bool(truncated or episode.elapsed == self.task.time_limit)
            step = state, action, goal, episode.state, reward, bool(terminated), timed_out, success
            moves.append(Move(episode, episode.elapsed - 1, *step))
            if episode.over:
                del self.running[slot]
        return moves

    def _judge(
        self, episode: Episode, before: np.ndarray, goal: np.ndarray, terminated: bool, info: Any
    ) -> bool:
        """Whether the step that was just taken met the goal. Notes it in the episode if that is certain."""
        test, width = self.goal_test, self.task.states.width
        if (reported := info.get("is_success", info.get("success"))) is not None:
            episode.success = bool(reported)
            return episode.success
        if test is None:
            return False
        first, score = test(np.array([before[width:], episode.state[width:]]), np.array([goal, goal]))
        if not test.graded:
            episode.success = bool(score >= test.best)
            return episode.success
        # A graded test names no point of success. But an ending most of the way there is no failure.
        episode.first_score = first if episode.first_score is None else episode.first_score
        return bool(terminated and 2 * score > test.best + episode.first_score)
