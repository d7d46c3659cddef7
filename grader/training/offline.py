"""The rounds of learning from a log: first the graph and the model, then the policy and the value in that."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from grader.config import Config
from grader.control.calibration import overfit
from grader.control.choosers import controller_for, simulator_for
from grader.control.logged_goals import logged_goal_test, without_successful_endings
from grader.control.model_errors import try_model, weigh_errors
from grader.control.objective import Objective
from grader.control.structural import Noise
from grader.core.rounds import Round
from grader.core.seeds import derive
from grader.data.replay import Replay
from grader.improvement.backups import real_trajectories, relabel
from grader.logs.for_learning import LoggedSteps
from grader.rollout.in_model import episode_length, play_in_model
from grader.training.learner import Learner
from grader.training.stepping import GradientSteps

ROUNDS = 20  # half for the model, and half for the policy
LITTLE_DATA = 10_000  # up to this many steps, the held-out fifth may well change the graph
EXAMPLES = 20_000
BEST_SHARE = 0.25  # without goals, this share of the steps, from the best episodes, is imitated
TRIAL_EPISODES = 50
PLANNED_STEPS = 600  # each round, a search shows the policy plans as if it had taken this many steps


def offline_settings(asked: Config, logged: LoggedSteps) -> dict[str, Any]:
    """The settings that the `logged` steps imply, where the user has `asked` for no others."""
    if not logged.has_outcomes:
        return {"policy.enabled": False, "planner.value": False}
    task, rows = logged.task, len(logged.steps)
    near_goals = task.goals is not None and not task.goal_levels.any() and asked.reward is None
    updates = min(max(rows, 1500), 100 * rows**0.5)
    updates = min(
        updates, 1500 if task.categorical else 8000 if near_goals else updates, asked.loop.updates or updates
    )
    implied: dict[str, Any] = {
        "policy.updates": round(updates),
        "model.ensemble": 1 if task.categorical else 3,
    }
    implied |= {"loop.rounds": ROUNDS} if asked.policy.enabled else {}
    implied |= {} if task.categorical else {"policy.imitation": 0.05}
    if near_goals:  # routes lead to far ones
        implied |= {"policy.hindsight": 0.8, "policy.random_goals": 0.0}
    elif task.goals is None:  # nothing will correct a policy that drifts, so its own steps must show that
        implied |= {"policy.rollout": 40, "policy.imitation": 0.1}
    if task.time_limit is None and (longest := int(logged.steps.elapsed.max())) > 100:
        may_end = logged.every_step.terminated.any()
        implied["policy.discount"] = min(1 - 5 / longest, 0.99 if task.goals else 0.995 if may_end else 0.98)
    return {key: value for key, value in implied.items() if not _is_set(asked, key)}


def _is_set(config: Config, key: str) -> bool:
    section, name = key.split(".")
    return name in getattr(config, section).model_fields_set


class OfflineLearner(Learner):
    """The model is tested on held-out steps. An agent then learns from those too, before its policy begins.

    Args:
        parts: A learner that has the steps which are not held out, and no environment.
        logged: All the steps.
        held_out: Those that it lacks.
    """

    saved = (*Learner.saved, "best")

    def __init__(self, parts: Learner, logged: LoggedSteps, held_out: Replay) -> None:
        super().__init__(parts.agent, parts.experience, parts.behaviour, parts.graph_updates, None)
        self.best: dict[str, Any] = {}  # the best policy so far, with its value and its score
        agent, experience, steps = self.agent, self.experience, logged.every_step
        if agent.task.goals is not None:
            self.goal_test = logged_goal_test(agent.task, logged.steps)
            steps, experience.success_ends_episode = without_successful_endings(agent.task, steps)
            early = without_successful_endings(agent.task, logged.steps)[0]
            experience.store(early.take(np.isin(_keys(early), _keys(experience.stored))))
            agent.replay, agent.follows_routes = experience.replay, agent.policy is not None
        self.steps, last = steps.take(slice(len(logged.steps))), steps.take(slice(len(logged.steps), None))
        self.endings, self.held_out = last.take(last.terminated == 1), held_out
        self.seeks = logged.has_outcomes

    def round(self, now: Round, gradient_steps: GradientSteps) -> dict[str, float]:
        agent, total, metrics = self.agent, now.schedule.rounds, {}
        first = max(1, total // 2 if agent.policy is not None else total - self.seeks)  # the model's rounds
        if now.index < first:
            metrics = self._model_round(_within(now, now.index, first), gradient_steps)
            if now.index == first - 1:
                agent.errors.zero_()  # only the finished model's errors count
                agent.value_errors.zero_()
                agent.overfit = overfit(agent, self.held_out)
            if self.seeks or now.index == first - 1:
                try_model(agent, self.held_out)
                agent.refresh()
        elif now.index == first:
            metrics = self._take_in_the_rest(now, first, gradient_steps)
        if self.actor_critic is not None and (now.index >= first or total == 1):
            turn = _within(now, max(0, now.index - first), max(1, total - first))
            metrics |= self.actor_critic.improve(turn, self._examples(turn))
            trust = agent.errors.clone()
            weigh_errors(agent, self.held_out)  # for the error in value; these steps no longer test the model
            agent.errors.copy_(trust)
            if 2 * (turn.index + 1) >= turn.schedule.rounds > 1 and not agent.planning.planner.exhaustive:
                metrics["model_return"] = self._keep_best(now)
            if now.is_last:
                agent.refresh()
        return metrics

    def _keep_best(self, now: Round) -> float:
        """Try the policy in the model, and end the run with the one that did best.

        Returns this one's score.
        """
        agent, seed = self.agent, derive(self.agent.config.seed, "trial")
        length = min(episode_length(agent, agent.replay), int(agent.replay.elapsed.max()) + 1)
        played = play_in_model(agent, length, TRIAL_EPISODES, seed, plan=False)
        score = now.ranks.gather(float(played["return"][1].mean()))[0]
        if score >= self.best.get("score", -np.inf):
            own = {
                name: w.cpu().clone()
                for name, w in agent.state_dict().items()
                if name.startswith(("policy.", "value"))
            }
            self.best = {"score": score, "weights": own}
        if now.is_last:
            agent.load_state_dict(self.best.pop("weights"), strict=False)
        return score

    def _model_round(self, now: Round, gradient_steps: GradientSteps) -> dict[str, float]:
        actor_critic, self.actor_critic = self.actor_critic, None
        try:
            return super().round(now, gradient_steps)
        finally:
            self.actor_critic = actor_critic

    def _take_in_the_rest(self, now: Round, rounds: int, gradient_steps: GradientSteps) -> dict[str, float]:
        """Go through the model's last rounds again with every step. The model says where the endings led."""
        agent, experience, endings = self.agent, self.experience, self.endings
        edges = self.agent.model_graph.edges
        if len(endings):
            after = agent.questions.model.step(endings.states, endings.actions, Noise())
            endings = replace(endings, targets=np.hstack([after, endings.targets[:, -2:]]))
        steps = Replay.join([self.steps, endings])
        experience.store(steps.take(np.argsort(_keys(steps), kind="stable")))
        agent.replay = experience.replay
        if len(endings) or len(steps) <= LITTLE_DATA:
            self.graph_updates.rows_at_graph = 0
            self.graph_updates.update(now)
        metrics = {}
        for index in range(0 if agent.model_graph.edges - edges else rounds * 7 // 10, rounds):
            metrics = self._model_round(_within(now, index, rounds), gradient_steps)
        return metrics

    @torch.no_grad()
    def _examples(self, now: Round) -> np.ndarray:
        """Rows of state, goal and action to imitate: a search's plans, or else the log's own."""
        agent, generator = self.agent, now.generator("examples", shared=True)
        objective = Objective(agent)
        if objective.goal is not None and agent.planning.planner.exhaustive:
            controller = controller_for(agent, simulator_for(agent), now.generator("plan"))
            own = self.plans.make(controller, now.ranks.count(PLANNED_STEPS), now.seed("plans"))
            self.plans.add(now.ranks.gather(own))
            return self.plans.rows
        real, settings = real_trajectories(agent.replay, objective), agent.config.policy
        returns = torch.zeros_like(real.rewards).index_add_(0, real.last, real.rewards)[real.last]
        least = np.quantile(returns.cpu().numpy(), 1 - BEST_SHARE) if objective.goal is None else -np.inf
        rows = (returns >= float(least)).nonzero()[:, 0]
        rows = rows[torch.randint(len(rows), (EXAMPLES,), generator=generator, device=agent.device)]
        states, actions = real.states[rows], real.actions[rows]
        goals = relabel(real, rows, objective, settings.hindsight, 0, generator)
        examples = torch.cat([states, goals, actions], 1)
        if objective.score is not None:  # a step that only passes through a goal would teach leaving it
            examples = examples[objective.score(objective.achieved(states), goals) < 0.5]
        return examples.cpu().numpy()


def _within(now: Round, index: int, rounds: int) -> Round:
    """`now` as this round of a phase, which has the run's whole budget of its own updates."""
    return replace(now, index=index, schedule=replace(now.schedule, rounds=rounds))


def _keys(steps: Replay) -> np.ndarray:
    """A number for each step, in the order of episodes and of time."""
    return steps.episodes * 2**32 + steps.elapsed
