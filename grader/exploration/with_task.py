"""How `grader train` acts: by drawing from the policy, or by planning with an exploration bonus."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Generator

from grader.control.choosers import controller_for, policy_chooser, random_chooser, simulator_for
from grader.control.model_errors import prediction_errors, try_model
from grader.control.mpc import Controller
from grader.control.objective import Objective
from grader.control.planning import Planning
from grader.control.simulators import Curiosity
from grader.control.situations import Chooser, Situation
from grader.core.rounds import Round
from grader.core.seeds import derive
from grader.data.replay import Replay
from grader.exploration.behaviour import Behaviour, Mixture
from grader.exploration.curious import curious_planner
from grader.exploration.influence import Onsets, seldom_changed
from grader.rollout.episodes import TRAIL, Episode

ENOUGH_SUCCESSES = 10
WITHIN_REACH = 0.45  # a nearness to where a change begins; 0.5 is the edge of the usual onsets
JOLT = 50  # steps
MOVING_ON = 0.3  # the chance, for each step at a goal, of going on to another


class TaskBehaviour(Behaviour):
    """Optimism in the face of uncertainty, around the task's own goal or reward."""

    def mixture(self, now: Round) -> Mixture:
        generator, share = now.generator("plan"), self.config.loop.random_actions
        random = random_chooser(self.agent, generator)
        # A model that was fitted to a log without rewards knows nothing to seek.
        if (
            not (self.agent.fitted and len(self.experience.replay.online()))
            or now.progress < self.config.recipe.offline_share
        ):
            return Mixture(random, random, 1)
        if not self.planner_acts():
            policy = self._with_further_goals(policy_chooser(self.agent, generator), now.seed("goals"))
            return Mixture(
                self._with_jolts(self._with_influence(policy, now, generator)),
                random,
                0,
                is_stuck=self._stuck_test(),
            )
        controller = self._optimistic_planner(now.progress, generator)
        return Mixture(self._with_random_goals(controller), random, share, controller)

    def observe(self, fresh: Replay, now: Round) -> dict[str, float]:
        if (forecast := try_model(self.agent, fresh)) is None:
            return {}
        return {"prediction_error": float(prediction_errors(self.agent, fresh, forecast).mean())}

    def planner_acts(self) -> bool:
        """Whether the planner collects the steps, and not the policy."""
        agent, config = self.agent, self.config
        if agent.policy is None or config.loop.planner_acts is not None:
            return agent.policy is None or bool(config.loop.planner_acts)
        named = config.planner.name or config.explore.bonus
        # A reward that is seen to follow the state is not sparse, so the policy's own draws will find its
        # causes.
        reward, states = agent.task.factors.outcome[0].name, {f.name for f in agent.task.factors.state}
        is_lost = not agent.can_influence() and states.isdisjoint(agent.model_graph.ancestors([reward]))
        return bool(named) or agent.planning.planner.exhaustive or is_lost

    def _with_further_goals(self, policy: Chooser, seed: int) -> Chooser:
        """Waiting at a goal teaches nothing, so an episode goes on to a goal or a state from the replay."""
        agent, rng, replay = self.agent, np.random.default_rng(seed), self.experience.replay.online()
        objective, width = Objective(agent), agent.task.states.width
        if (
            objective.goal is None
            or objective.score is None
            or objective.goal.ends_episode
            or not self.config.loop.further_goals
        ):
            return policy
        score, patience = objective.score, 2 / (1 - agent.discount)

        def choose(episodes: Sequence[Episode]) -> np.ndarray:
            goals = np.array([episode.detour[1:] if episode.detour else episode.goal for episode in episodes])
            achieved = np.array([episode.state[width:] for episode in episodes])
            arrived = (score(agent.as_tensor(achieved), agent.as_tensor(goals)) > 0.9).tolist()
            for episode, goal, there in zip(episodes, goals, arrived, strict=True):
                overdue = episode.elapsed - (episode.detour[0] if episode.detour else 0) > patience
                if overdue or (there and rng.random() < MOVING_ON):
                    row = rng.integers(len(replay))
                    goal[:] = replay.goals[row] if rng.random() < 0.5 else replay.next_states[row, width:]
                    episode.detour = [episode.elapsed, *goal.tolist()]
            return policy([Situation(e.state, goal, e.mask) for e, goal in zip(episodes, goals, strict=True)])

        return choose

    def _with_influence(self, policy: Chooser, now: Round, generator: Generator) -> Chooser:
        """Where the policy strays from a seldom changed factor, or leaves it at rest, a planner leads back.

        Late in the run it does so in fewer episodes. It is not done where episodes can fail, since a crash is
        a rare change.
        """
        agent, replay, share = self.agent, self.experience.replay, min(1, 2.2 - 2 * now.progress)
        if not self.seeks_influence or agent.task.categorical or replay.online().terminated.any():
            return policy
        owner, columns = agent.task.factors.effects.owner, seldom_changed(agent)
        columns = columns[np.isin(owner[columns], agent.relevant_effects)]
        if not len(columns) or (agent.goal and not np.isin(columns, agent.goal.columns).all()):
            return policy
        onsets, least = Onsets(agent), replay.least_changes()[columns]
        if not onsets.conditions:
            return policy
        curiosity = Curiosity(torch.tensor(replay.inputs, device=agent.device), 1.0, lambda *_: onsets)
        seek = curious_planner(agent, curiosity, generator)

        def is_helped(episode: Episode, nearness: float) -> bool:
            rests = (
                len(episode.trail) == TRAIL
                and (np.abs(np.diff(episode.trail, axis=0))[:, columns] <= least).all()
            )
            strays = nearness < WITHIN_REACH or bool(rests)
            return strays and derive(self.config.seed, "influence", episode.number) / 2**31 < share

        def choose(episodes: Sequence[Episode]) -> np.ndarray:
            nearness = onsets.nearness(agent.as_tensor(np.array([episode.state for episode in episodes])))
            actions, helped = policy(episodes), list(map(is_helped, episodes, nearness.tolist()))
            if any(helped):
                actions[helped] = seek(list(compress(episodes, helped)))
            return actions

        return choose

    @property
    def _patience(self) -> float:
        """The steps after which an episode is a long one. Better agents are given more."""
        return 100 + self.experience.env_steps / 40

    def _with_jolts(self, policy: Chooser) -> Chooser:
        """Where a usual step pays nothing, a long episode only puts off its ending, and finds no better.

        Now and again it then holds one action, as in ez-greedy (Dabney et al., 2021): a random category, and
        the middle of each continuous range.
        """
        agent, replay = self.agent, self.experience.replay.online()
        ends = agent.knows_reward and replay.terminated.any()
        if not (self.config.loop.jolts and ends and np.median(_latest(replay.rewards)) <= 0):
            return policy
        codec = agent.task.actions

        def choose(episodes: Sequence[Episode]) -> np.ndarray:
            chosen = policy(episodes)
            for action, episode in zip(chosen, episodes, strict=True):
                seed = derive(self.config.seed, "jolt", episode.number, episode.elapsed // JOLT)
                if episode.elapsed >= self._patience and seed % 2:
                    categories = np.random.default_rng(seed).integers(np.maximum(codec.levels, 1))
                    action[:] = np.where(codec.levels, categories, (codec.low + codec.high) / 2)
            return chosen

        return choose

    def _stuck_test(self) -> Callable[[Episode], bool] | None:
        """A novice that has fallen over, or circles its goal, would spend most of the budget doing so."""
        agent, replay = self.agent, self.experience.replay.online()
        if not self.config.loop.restart_stuck:
            return None
        patience = self._patience
        if agent.goal is not None and agent.goal.ends_episode:
            return lambda episode: episode.elapsed >= max(patience, 2 / (1 - agent.discount))
        if agent.knows_reward and not replay.terminated.any():
            latest = _latest(replay.rewards)
            usual, poor = latest.mean(), latest.mean() - latest.std()
            return lambda e: e.elapsed >= 100 and e.recent_reward < (usual if e.elapsed >= patience else poor)
        return None

    def _optimistic_planner(self, progress: float, generator: Generator) -> Controller:
        """The planner with the bonus, and on a smaller budget, since it need only bring useful data."""
        agent, loop = self.agent, self.config.loop
        weight = loop.optimism
        if agent.task.goals is None:  # at first, novelty must outweigh small costs such as that of moving
            weight *= 1 + loop.early_optimism * max(0, 1 - 3 * progress)
        # Among continuous states, novelty would drown the faint signs of a goal that has been found already.
        curious = weight and (agent.task.categorical or len(self._successes()) < ENOUGH_SUCCESSES)
        influence = weight and self.seeks_influence and not agent.can_influence()
        curiosity = self.curiosity(weight, generator, not curious) if curious or influence else None
        controller = controller_for(agent, simulator_for(agent, curiosity=curiosity), generator)
        if loop.samples:
            settings = self.config.planner.model_copy(update={"samples": loop.samples})
            controller.planning = Planning.choose(settings, agent.task, controller.simulator.valued)
        # The policy knows of no bonus.
        controller.planning = replace(controller.planning, checked=False, steers=False)
        if controller.planning.planner.refines:
            controller.tolerance = None
        return controller

    def _with_random_goals(self, plan: Chooser) -> Chooser:
        """Gives some episodes a random categorical goal, to learn what no training goal asks for."""
        task, loop = self.agent.task, self.config.loop
        levels, every = task.goal_levels, loop.random_goal_every
        if not (len(levels) and task.categorical and levels.all() and loop.optimism and every):
            return plan

        def choose(episodes: Sequence[Any]) -> np.ndarray:
            true_goals = [episode.goal for episode in episodes]
            for episode in episodes:
                if (seed := derive(self.config.seed, "roam", episode.number)) % every == 0:
                    episode.goal = np.random.default_rng(seed).integers(levels).astype(float)
            actions = plan(episodes)
            for episode, goal in zip(episodes, true_goals, strict=True):
                episode.goal = goal
            return actions

        return choose

    def _successes(self) -> np.ndarray:
        """The numbers of the episodes that reached a goal."""
        test, goal, replay = self.agent.goal_test, self.agent.goal, self.experience.replay
        low, high = goal.scores if goal else (0, 0)
        best = np.inf if test is None else test.best if test.informative else high if high > low else np.inf
        return np.unique(replay.episodes[replay.rewards >= best])


def _latest(rewards: np.ndarray) -> np.ndarray:
    """The last quarter, which tells how the agent does now."""
    return rewards[-len(rewards) // 4 :]
