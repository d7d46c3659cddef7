"""What every way of collecting training steps has in common."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from grader.agent import Agent
from grader.config.plugin_points import BONUSES
from grader.control.mpc import Controller
from grader.control.simulators import Curiosity, ImaginedSteps
from grader.control.situations import Chooser
from grader.core.errors import InputError
from grader.core.rounds import Round
from grader.core.seeds import derive
from grader.core.streams import global_streams
from grader.data.experience import Experience
from grader.data.replay import Replay
from grader.exploration.bonus import Bonus, BonusContext
from grader.exploration.doubt import Scorer, with_doubt
from grader.exploration.influence import influence_of
from grader.rollout.episodes import Episode


class Mixture(NamedTuple):
    """One round's behaviour policy.

    Attributes:
        purposeful: Chooses the actions that are not random.
        random: Chooses the others.
        random_share: How many are random.
        controller: The planner behind `purposeful`, if the policy is to learn from more of its plans.
        is_stuck: Says whether an episode should be restarted.
    """

    purposeful: Chooser
    random: Chooser
    random_share: float
    controller: Controller | None = None
    is_stuck: Callable[[Episode], bool] | None = None


class Behaviour:
    """Decides how a run acts while it learns.

    Args:
        agent: The agent that is learning.
        experience: Its steps so far.
    """

    rewarded = True  # whether the environment's rewards may be looked at
    default_bonus = "novelty"

    def __init__(self, agent: Agent, experience: Experience) -> None:
        self.agent, self.experience, self.config = agent, experience, agent.config
        name = self.config.explore.bonus or self.default_bonus
        with global_streams(derive(self.config.seed, "bonus")):
            self.bonus: Bonus = BONUSES.build(name, self.config.explore.options)
        if type(self.bonus).forward is Bonus.forward:
            raise InputError(f"explore.bonus {name} must override forward")

    def mixture(self, now: Round) -> Mixture:
        """The behaviour policy of the round `now`."""
        raise NotImplementedError

    def observe(self, fresh: Replay, now: Round) -> dict[str, float]:
        """Use the `fresh` steps of the round `now` before the model learns from them. Returns metrics."""
        raise NotImplementedError

    def training_steps(self, now: Round) -> Replay:
        """The steps that the networks learn from in the round `now`."""
        return self.experience.replay

    def state_dict(self) -> dict[str, Any]:
        """What it must keep for a run to resume, as tensors and built-in types."""
        return {"bonus": self.bonus.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take on `state`, a result of `state_dict`."""
        saved = state.get("bonus", {})
        for name, buffer in self.bonus.named_buffers():  # a bonus may keep tables that grow
            buffer.resize_(saved.get(name, buffer).shape)
        self.bonus.load_state_dict(saved)

    @property
    def seeks_influence(self) -> bool:
        """Whether causal influence is paid too."""
        return self.config.explore.influence and not self.config.explore.bonus

    def curiosity(self, weight: float, generator: Generator, influence_alone: bool = False) -> Curiosity:
        """The larger of the bonus and causal influence or, if `influence_alone`, that, at this `weight`.

        It learns from the replay, with `generator`, when it is first needed.
        """
        agent, replay = self.agent, self.experience.replay

        influence = influence_of(agent) if self.seeks_influence else None

        def prepare(columns: Tensor, tabulated: bool) -> Scorer:
            if influence and influence_alone:
                return influence
            states, actions, after = map(agent.as_tensor, (replay.states, replay.actions, replay.next_states))
            context = BonusContext(
                states, actions, after, columns, tabulated, agent.model, agent.effects, generator
            )
            with global_streams(generator.initial_seed()), torch.enable_grad():
                self.bonus.to(agent.device).update(context)
            pay = with_doubt(self._pay, agent)
            return (lambda steps: influence(steps).maximum(pay(steps))) if influence else pay

        visited = torch.tensor(replay.inputs, device=agent.device)
        return Curiosity(visited, weight, prepare, influence.visit if influence else None)

    def _pay(self, steps: ImaginedSteps) -> Tensor:
        bonus, rows = self.bonus(steps), len(steps.states)
        if (shape := tuple(getattr(bonus, "shape", ()))) != (rows,):
            raise InputError(f"explore.bonus must return one value for each of {rows} rows, got {shape}")
        return bonus
