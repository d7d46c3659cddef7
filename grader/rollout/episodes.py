"""Running episodes in a batch of environments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import numpy as np

from grader.control.goal_test import GoalTest
from grader.control.situations import Chooser, Situation
from grader.core.action_masks import obey, read_mask
from grader.core.errors import InputError
from grader.core.task import Task
from grader.rollout.envs import Envs, Outcome

# With no time limit, an episode is cut after this many steps or this many times the longest that ended.
ENDLESS_STEPS, ENDLESS_RATIO = 10_000, 10
TRAIL = 8


@dataclass(eq=False)
class Episode(Situation):
    """One episode in progress: what an agent needs to act in it, and its record so far."""

    number: int = 0
    actions: list[list[float]] = field(default_factory=list, repr=False)
    trail: list[np.ndarray] = field(default_factory=list, repr=False)  # its latest states
    total_reward: float = 0.0
    recent_reward: float = 0.0  # a running mean over about the last 20 steps
    detour: list[float] | None = None  # in training, the step at which it took up another goal, and that goal
    at_goal: bool | None = None  # after the latest step; None if the task has no notion of success
    goals_reached: int = 0  # goals that were reached, and then replaced with new ones
    goal_drifts: bool = False  # whether a goal was ever replaced without having been reached
    first_score: float | None = None  # the goal test's, at the start
    over: bool = False
    cut: bool = False  # it was stopped for having no end
    info: Mapping[str, Any] = field(default_factory=dict, repr=False)  # of the latest step

    @property
    def success(self) -> bool | None:
        """It ends at its goal, or it reached one and was given the next."""
        return self.at_goal if self.goal_drifts or not self.goals_reached else True


@dataclass(frozen=True)
class Move:
    """One real step."""

    episode: Episode
    elapsed: int
    state: np.ndarray
    action: np.ndarray
    goal: np.ndarray
    mask: np.ndarray | None
    after: np.ndarray
    reward: float
    terminated: bool
    timed_out: bool  # by the time limit, which is no true ending even if it is reported as termination
    success: bool


@dataclass
class Rollout:
    """Episodes in progress. Whatever is chosen, no action that an environment's mask forbids is taken."""

    task: Task
    envs: Envs
    next_number: Callable[[int], int | None]  # the number of a slot's next episode; None to leave it idle
    seed_of: Callable[[int], int]
    goal_test: GoalTest | None = None  # judges success where the environment does not report it
    rewarded: bool = True  # if not, neither a step's reward nor its success is looked at
    longest: int = 0  # the steps of the longest episode that is known to have ended by itself
    running: dict[int, Episode] = field(default_factory=dict)
    waiting: dict[int, int] = field(default_factory=dict)

    def advance(self, choose: Chooser, most: int) -> list[Move]:
        """Step each running episode once, after starting new ones in the free slots.

        Args:
            choose: Gives an action row for each of a batch of episodes.
            most: The most steps to take.

        Returns:
            The steps that were taken. The list is empty if none can be.
        """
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
        """Start the next episode in each slot that has none running."""
        for slot in range(self.envs.size):
            if slot not in self.running:
                number = self.waiting.pop(slot) if slot in self.waiting else self.next_number(slot)
                if number is not None:
                    self._start(slot, number)

    def restore(self, slot: int, number: int, actions: list[list[float]]) -> bool:
        """Bring episode `number` back to where it was in `slot`, by repeating its `actions`.

        Returns:
            Whether that worked. It is false if the episode ends on the way.
        """
        self._start(slot, number)
        return not any(self._step([slot], np.array([action]))[0].episode.over for action in actions)

    def age(self, slot: int, steps: int) -> None:
        """Take `steps` unrecorded steps in `slot`, to bring an environment that changes to where it was."""
        for _ in range(steps):
            if slot not in self.running:
                self._start(slot, 0)
            self._step([slot], self.task.actions.low[None])
        self.running.pop(slot, None)

    def _start(self, slot: int, number: int) -> None:
        start = self.envs.reset(slot, self.seed_of(number))
        if start is None:
            self.waiting[slot] = number
        else:
            mask = read_mask(start.mask, self.task.actions)
            state, goal = self.task.encode(start.observation)
            self.running[slot] = Episode(state, goal, mask, self.envs.time_limit, number=number)

    def _step(self, slots: list[int], actions: np.ndarray) -> list[Move]:
        codec, moves, overdue = self.task.actions, [], []
        native = {
            slot: codec.decode(obey(action, self.running[slot].mask, codec.levels))
            for slot, action in zip(slots, actions, strict=True)
        }
        taken = [codec.encode(action) for action in native.values()]  # as rounded to the space's own type
        for slot, action, outcome in zip(slots, taken, self.envs.step(native), strict=True):
            reward = np.asarray(outcome.reward, dtype=float).item() if self.rewarded else 0.0
            if not isfinite(reward):
                raise InputError(f"the environment gave the reward {reward}")
            episode, terminated = self.running[slot], bool(outcome.terminated)
            before = episode.state, action, episode.goal, episode.mask
            success = self._observe(episode, action, outcome)
            episode.trail = [*episode.trail[1 - TRAIL :], episode.state]
            episode.total_reward += reward
            episode.recent_reward += (reward - episode.recent_reward) / 20
            episode.actions.append(action.tolist())
            if terminated or outcome.truncated:
                episode.over, self.longest = True, max(self.longest, episode.elapsed)
            elif episode.elapsed >= (episode.time_limit or max(ENDLESS_STEPS, ENDLESS_RATIO * self.longest)):
                episode.over, episode.cut = True, episode.time_limit is None
                overdue.append(slot)
            timed_out = not success and bool(outcome.truncated or episode.elapsed == episode.time_limit)
            moves.append(
                Move(
                    episode,
                    episode.elapsed - 1,
                    *before,
                    episode.state,
                    reward,
                    terminated,
                    timed_out,
                    success,
                )
            )
            if episode.over:
                del self.running[slot]
        self.envs.cut(overdue)
        return moves

    def _observe(self, episode: Episode, action: np.ndarray, outcome: Outcome) -> bool:
        """Move the episode on by a step. Returns whether that step met the goal."""
        state, goal, was_at_goal = episode.state, episode.goal, episode.at_goal
        after, episode.goal = self.task.encode(outcome.observation)
        episode.state = self.task.following(state, action, after)
        episode.mask = read_mask(outcome.mask, self.task.actions)
        episode.info = outcome.info if self.rewarded else {}
        episode.elapsed += 1
        success = self._judge(episode, state, goal, outcome.terminated)
        if goal.tobytes() != episode.goal.tobytes():
            # Some environments show the next goal at once, and others a step later.
            episode.plan, reached = None, bool(episode.at_goal or was_at_goal)
            episode.goals_reached += reached
            episode.goal_drifts |= not reached
        return success

    def _judge(self, episode: Episode, before: np.ndarray, goal: np.ndarray, terminated: bool) -> bool:
        """Whether the step that was just taken met the goal. Notes it in the episode if that is certain."""
        test, width, info = self.goal_test, self.task.states.width, episode.info
        reported = info.get("is_success", info.get("success"))
        if reported is None and test is not None:
            episode.at_goal = reported = test.passes(episode.state[width:], goal, info)
        if reported is not None:
            episode.at_goal = bool(reported)
            return episode.at_goal
        if test is None:
            return False
        # A dense goal reward has no threshold of success, so a termination over halfway there counts.
        first, score = test(np.array([before[width:], episode.state[width:]]), np.array([goal, goal]))
        episode.first_score = first if episode.first_score is None else episode.first_score
        return bool(terminated and 2 * score > test.best + episode.first_score)
