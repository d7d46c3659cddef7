"""One round of GRADER: act, update the graph, update the model, improve the policy.

Exploring with no task is the same round, with another behaviour. A learner is given the training environment
alone. It never meets a true graph or the test phase.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from grader.agent import Agent
from grader.control.routes import needs_routes
from grader.core.ranks import Ranks
from grader.core.rounds import Round, Schedule
from grader.data.experience import Experience
from grader.data.replay import Replay
from grader.exploration.behaviour import Behaviour
from grader.improvement.actor_critic import ActorCritic
from grader.improvement.classes import review_classes
from grader.improvement.contexts import learn_contexts
from grader.improvement.imitation import PlanMemory
from grader.rollout.collector import Collector
from grader.training.graph_updates import GraphUpdates
from grader.training.stepping import GradientSteps
from grader.training.updates import update_model


class Learner:
    """After each round, all ranks hold the same steps, graph and weights.

    Args:
        agent: The agent to train.
        experience: Its steps so far.
        behaviour: How it acts while it learns.
        graph_updates: How its graph is found.
        make_env: Makes a training environment; None if it learns from a log alone.
    """

    saved: tuple[str, ...] = ("slots",)

    def __init__(
        self,
        agent: Agent,
        experience: Experience,
        behaviour: Behaviour,
        graph_updates: GraphUpdates,
        make_env: Callable[[], Any] | None,
    ) -> None:
        self.agent, self.experience, self.behaviour, self.make_env = agent, experience, behaviour, make_env
        self.graph_updates, self.posterior = graph_updates, graph_updates.posterior
        self.plans = PlanMemory(agent)
        # The goal test is the task's reward, so only a learner that may see rewards may ask it.
        self.goal_test = agent.goal_test if behaviour.rewarded else None
        self.slots: dict[int, dict[str, Any]] = {}  # where each environment stands, for resuming
        self.collector: Collector | None = None
        self.actor_critic: ActorCritic | None = None
        agent.replay = experience.replay

    def round(self, now: Round, gradient_steps: GradientSteps) -> dict[str, float]:
        """Carry out the round `now`, learning through `gradient_steps`. Returns its metrics."""
        agent, experience = self.agent, self.experience
        metrics = self.collect(now)
        if not len(experience.replay) or agent.config.recipe.learner == "none":
            return metrics

        agent.learn_goal(self.goal_test, experience.success_ends_episode)
        agent.follows_routes |= needs_routes(agent)
        agent.learn_circles()
        review_classes(agent, agent.unwrapped(experience.replay), now)
        self.graph_updates.update(now)

        steps = self.behaviour.training_steps(now)
        update_model(agent, self.posterior, steps, now, gradient_steps)
        agent.learn_masks()
        agent.fitted = True
        metrics |= self.graph_updates.decide(now)
        learn_contexts(agent, agent.unwrapped(steps), now)

        if self.actor_critic is not None and len(experience.replay.online()):
            metrics |= self.actor_critic.improve(now, self.plans.examples())
        metrics["bound"] = metrics["log_likelihood"] + metrics.get("log_policy", 0) - metrics["kl"]
        agent.refresh()
        return metrics | self.graph_updates.metrics()

    def collect(self, now: Round) -> dict[str, float]:
        """Act in every rank's environments for the round `now`, and pool the steps. Returns metrics."""
        if self.collector is None:
            return {}
        experience, seed, mixture = self.experience, now.seed("collect"), self.behaviour.mixture(now)
        steps = now.ranks.count(now.schedule.steps_by(now.index + 1) - experience.env_steps)
        own = self.collector.collect(
            steps, mixture.purposeful, mixture.random, mixture.random_share, seed, mixture.is_stuck
        )
        shares, plans = zip(
            *now.ranks.gather((own, self.plans.make(mixture.controller, steps, seed, now.progress))),
            strict=True,
        )

        fresh = experience.add(Replay.join([share.steps for share in shares]))
        self.agent.replay = experience.replay
        self.plans.add(plans)
        for share in shares:
            experience.success_ends_episode &= not share.went_on_after_success
            experience.longest_episode = max(experience.longest_episode, share.longest)
            self.slots |= share.slots
        returns = [value for share in shares for value in share.returns]
        metrics = {"episode_return": float(np.mean(returns))} if returns and self.behaviour.rewarded else {}
        return metrics | (self.behaviour.observe(fresh, now) if len(fresh) else {})

    def open(self, schedule: Schedule, ranks: Ranks) -> None:
        """Make this rank's share of the environments that the `schedule` has, among `ranks`."""
        if self.agent.policy is not None:  # by now its weights are on their device
            self.actor_critic = ActorCritic(self.agent, schedule.policy_updates)
        if self.make_env is not None:
            agent, rewarded, longest = self.agent, self.behaviour.rewarded, self.experience.longest_episode
            self.collector = Collector(
                agent.task,
                self.make_env,
                schedule.envs,
                agent.config.seed,
                ranks,
                self.slots,
                self.goal_test,
                rewarded,
                longest,
            )
            self.collector.check_budget(schedule.steps)

    def close(self) -> None:
        """Close the environments."""
        if self.collector is not None:
            self.collector.close()
        self.collector = None
