"""Training's environments. Episodes go on from round to round, and survive a checkpoint."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from grader.control.goal_test import GoalTest
from grader.control.situations import Chooser
from grader.core.errors import InputError
from grader.core.ranks import Ranks
from grader.core.seeds import derive
from grader.core.streams import global_streams
from grader.core.task import Task, stages_of
from grader.data.replay import Replay
from grader.rollout.envs import SeparateEnvs, open_envs
from grader.rollout.episodes import Episode, Move, Rollout

MAX_SLOTS = 2**16
STRETCHES = 32  # a long categorical episode is random or planned for so many stretches of steps
HOLDING = (0.0, 0.5, 0.8)  # each episode has one of these chances that a random action repeats the last


@dataclass
class Collected:
    """What one rank collected in one round."""

    steps: Replay
    returns: list[float] = field(default_factory=list)  # of the episodes that ended
    went_on_after_success: bool = False
    slots: dict[int, dict[str, Any]] = field(default_factory=dict)  # where each environment now stands
    longest: int = 0  # the steps of the longest episode that has ended by itself


def episode_seed(run_seed: int, number: int) -> int:
    return derive(run_seed, "train", number)


def is_first_episode(number: int) -> bool:
    """Whether the episode with this `number` was the first of its environment."""
    return number // MAX_SLOTS == 1


def replay_of(task: Task, moves: Sequence[Move], planned: Sequence[bool] | bool = False) -> Replay:
    """Real steps as the rows that are stored and learned from."""
    if not moves:
        return Replay.empty(task.factors, len(task.goal_levels))
    # Where there is a goal, the termination node stands for failure alone.
    outcomes = [(m.reward, m.terminated and not (m.timed_out or (m.success and task.goals))) for m in moves]
    anything = np.ones(max((len(move.mask) for move in moves if move.mask is not None), default=0), bool)
    return Replay(
        np.array([np.concatenate([move.state, move.action]) for move in moves]),
        np.hstack([np.array([move.after for move in moves]), np.array(outcomes, dtype=float)]),
        np.array([move.goal for move in moves]),
        np.array([move.episode.number for move in moves]),
        np.array([move.elapsed for move in moves]),
        np.full(len(moves), planned),
        np.array([anything if move.mask is None else move.mask for move in moves]),
    )


class Collector:
    """Environment i of the run belongs to rank i mod size, so another number of ranks can take over."""

    def __init__(
        self,
        task: Task,
        make: Callable[[], Any],
        count: int,
        seed: int,
        ranks: Ranks,
        saved: Mapping[int, Mapping[str, Any]],
        goal_test: GoalTest | None,
        rewarded: bool = True,
        longest: int = 0,
    ) -> None:
        self.task, self.seed, self.ranks = task, seed, ranks
        with global_streams(derive(seed, "making", ranks.rank)):
            envs = open_envs(task, make, max(1, ranks.count(count)))
        self.started = [saved.get(self._in_run(slot), {}).get("started", 0) for slot in range(envs.size)]
        self.taken = [saved.get(self._in_run(slot), {}).get("steps", 0) for slot in range(envs.size)]
        self.rollout = Rollout(
            task, envs, self._next_number, partial(episode_seed, seed), goal_test, rewarded, longest
        )
        for slot in range(0 if envs.in_lockstep else envs.size):
            episode = saved.get(self._in_run(slot), {}).get("episode")
            if isinstance(envs, SeparateEnvs) and stages_of(envs.envs[slot]):
                self.rollout.age(slot, self.taken[slot] - len(episode["actions"] if episode else ()))
            if episode is not None:
                lasted = self.rollout.restore(slot, episode["number"], episode["actions"])
                if lasted and self.rollout.running[slot].state.tolist() != episode["state"]:
                    del self.rollout.running[slot]  # it does not repeat under a seed, so begin anew
                elif lasted:
                    self.rollout.running[slot].detour = episode.get("detour")

    def collect(
        self,
        steps: int,
        plan: Chooser,
        random: Chooser,
        random_share: float,
        seed: int,
        is_stuck: Callable[[Episode], bool] | None = None,
    ) -> Collected:
        """Take at most `steps`. Some episodes are nearly all planned and others nearly all random."""
        rng = np.random.default_rng(seed)
        planned: list[bool] = []

        def choose(episodes: Sequence[Episode]) -> np.ndarray:
            draws = np.array(
                [derive(self.seed, "randomness", episode.number) / 2**31 for episode in episodes]
            )
            chances = draws ** (1 / random_share - 1) if random_share else 0 * draws
            on_purpose = rng.random(len(episodes)) >= chances
            if self.task.categorical and (stretch := (self.task.time_limit or 0) // STRETCHES) > 1:
                # A long searched plan is dear, and each random step would spoil one.
                dice = [derive(self.seed, "stretch", e.number, e.elapsed // stretch) for e in episodes]
                on_purpose = np.array(dice) / 2**31 >= chances
            actions = random(episodes)
            if not self.task.categorical:  # jitter cancels itself out, so random actions often last
                for action, episode in zip(actions, episodes, strict=True):
                    if (
                        episode.actions
                        and rng.random() < HOLDING[derive(self.seed, "hold", episode.number) % len(HOLDING)]
                    ):
                        action[:] = episode.actions[-1]
            if on_purpose.any():
                actions[on_purpose] = plan([e for e, yes in zip(episodes, on_purpose, strict=True) if yes])
            planned.extend(on_purpose)
            return actions

        for episode in self.rollout.running.values():
            episode.plan, episode.prefers_policy, episode.pause = None, False, 0  # it was an older model's
        moves: list[Move] = []
        with global_streams(derive(seed, "global")):
            while batch := self.rollout.advance(choose, steps - len(moves)):
                moves += batch
                if is_stuck is not None and not self.rollout.envs.in_lockstep:
                    self.rollout.running = {
                        slot: e for slot, e in self.rollout.running.items() if not is_stuck(e)
                    }
        for move in moves:
            self.taken[move.episode.number % MAX_SLOTS // self.ranks.size] += 1
        ended = {move.episode.number: move.episode.total_reward for move in moves if move.episode.over}
        went_on = any(move.success and not move.terminated for move in moves)
        return Collected(
            replay_of(self.task, moves, planned),
            list(ended.values()),
            went_on,
            self._standing(),
            self.rollout.longest,
        )

    def check_budget(self, steps: int) -> None:
        """Refuse a vector environment that cannot take even one step within `steps`."""
        if (envs := self.rollout.envs).in_lockstep and envs.size > steps > 0:
            raise InputError(f"one step of {envs.size} environments is more than {steps} steps")

    def close(self) -> None:
        self.rollout.envs.close()

    def _standing(self) -> dict[int, dict[str, Any]]:
        standing: dict[int, dict[str, Any]] = {}
        for slot, started in enumerate(self.started):
            episode = self.rollout.running.get(slot)
            saved = episode and {
                "number": episode.number,
                "actions": episode.actions[:],
                "state": episode.state.tolist(),
                "detour": episode.detour,
            }
            standing[self._in_run(slot)] = {"started": started, "steps": self.taken[slot], "episode": saved}
        return standing

    def _in_run(self, slot: int) -> int:
        return self.ranks.rank + slot * self.ranks.size

    def _next_number(self, slot: int) -> int:
        self.started[slot] += 1
        return self.started[slot] * MAX_SLOTS + self._in_run(slot)
