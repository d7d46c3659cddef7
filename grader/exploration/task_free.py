"""How `grader explore` acts: it seeks the steps that teach the model most, and never looks at a reward."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from grader.control.choosers import random_chooser
from grader.control.model_errors import try_model
from grader.core.errors import import_extra
from grader.core.rounds import Round
from grader.data.replay import Replay
from grader.exploration.behaviour import Behaviour, Mixture
from grader.exploration.change import ChangeDetector
from grader.exploration.curious import curious_planner
from grader.exploration.information import InformationModel
from grader.exploration.row_losses import RowLosses, columns_of, surprise_and_gain

MOST_HELD_OUT = 1024


class TaskFreeBehaviour(Behaviour):
    """Task-agnostic causal exploration (Yang, Huang, Tu and Xu, IJCAI 2024)."""

    rewarded = False
    default_bonus = "uncertainty"
    _saved: Mapping[str, Any] = {}

    @cached_property
    def helpers(self) -> dict[str, Any]:
        """The parts that learn beside the agent, made once the device is known.

        Each rank keeps its own copies, and feeds them the same pooled steps.
        """
        helpers: dict[str, Any] = {"watch": ChangeDetector(self.agent.task.states.width)}
        if self.config.explore.explorer == "learned":
            import_extra("stable_baselines3", "model-free")
            from grader.exploration.learned import learned_explorer

            helpers["explorer"] = learned_explorer(self.agent)
        if "information" in (graph := self.config.recipe.graph):
            helpers["masked"] = InformationModel(self.agent, actions_only=graph == "action information")
        for name in helpers.keys() & self._saved.keys():
            helpers[name].load_state_dict(self._saved[name])
        return helpers

    def mixture(self, now: Round) -> Mixture:
        generator, share = now.generator("plan"), self.config.loop.random_actions
        random = random_chooser(self.agent, generator)
        if not self.agent.fitted or self.config.explore.explorer == "random":
            return Mixture(random, random, 1)
        if learned := self.helpers.get("explorer"):  # PPO must draw all of its own actions
            return Mixture(learned.chooser(generator), random, share * self.agent.task.actions.levels.any())
        return Mixture(curious_planner(self.agent, self.curiosity(1.0, generator), generator), random, share)

    def observe(self, fresh: Replay, now: Round) -> dict[str, float]:
        agent, experience, learned = self.agent, self.experience, self.helpers.get("explorer")
        if agent.task.goals is not None:  # without rewards, any ending may have been a success
            experience.success_ends_episode = bool(np.nansum(experience.replay.terminated))
        try_model(agent, fresh)
        if not agent.fitted:
            if learned:
                learned.calibrate(fresh)
            return {}
        metrics: dict[str, float] = {}
        if learned:
            rewards, metrics = self._intrinsic_rewards(fresh)
            learned.learn(experience.replay, rewards, now.seed("explorer", shared=True))
        if self.config.explore.forget:
            steps = columns_of(agent, experience.current())
            # The first rank's verdict holds, since devices may round differently.
            changed = now.ranks.gather(self.helpers["watch"].changed(agent.predictor(), steps, len(fresh)))[0]
            experience.forget_before(experience.env_steps - len(fresh), changed)
            metrics["changed_columns"] = len(changed)
        return metrics

    def training_steps(self, now: Round) -> Replay:
        """The held-out steps join in once no later reward or graph can depend on them."""
        explore = self.config.explore
        needs_gain = (
            explore.explorer == "learned"
            and self.config.recipe.intrinsic_reward == "surprise"
            and explore.beta
        )
        judged = needs_gain or self.config.recipe.hides_inputs
        return self.experience.current(
            False if judged and now.index < now.schedule.last_graph_round else None
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {name: helper.state_dict() for name, helper in self.helpers.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._saved = state
        vars(self).pop("helpers", None)

    def _intrinsic_rewards(self, fresh: Replay) -> tuple[np.ndarray, dict[str, float]]:
        """The learned explorer's reward for each fresh step, and the mean size of its terms."""
        agent, settings, steps = self.agent, self.config.explore, columns_of(self.agent, fresh)
        if self.config.recipe.intrinsic_reward == "advantage":
            return self.helpers["masked"].advantage(steps).cpu().numpy(), {}
        held_out = self.experience.current(held_out=True).take(
            slice(-MOST_HELD_OUT, None) if settings.beta else slice(0)
        )
        losses, rate = RowLosses(agent.predictor(), settings.surprise), self.config.model.learning_rate
        surprise, gain = surprise_and_gain(losses, steps, columns_of(agent, held_out), rate)
        terms = {"reward_surprise": settings.eta * surprise, "reward_gain": settings.beta * gain}
        rewards = torch.stack([*terms.values()]).sum(0).cpu().numpy()
        return rewards, {name: float(term.abs().mean()) for name, term in terms.items()}
