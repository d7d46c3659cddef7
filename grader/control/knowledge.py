"""Everything that a run learns: its graph, its networks, its goal and its steps."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict, replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Generator, Tensor, nn

from grader.config import Config
from grader.control.goal_test import GoalTest
from grader.control.goals import Goal
from grader.control.planning import Planning
from grader.control.rewards import RewardFunction
from grader.core.errors import InputError
from grader.core.factors import Side, squared
from grader.core.graph import Graph
from grader.core.seeds import derive
from grader.core.task import Task
from grader.data.outliers import AT_REST
from grader.data.replay import Replay
from grader.models.critic import Critic
from grader.models.features import Features
from grader.models.masks import MaskModel
from grader.models.policy import Policy
from grader.models.predictor import MaskedPredictor
from grader.models.reliability import Reliability
from grader.models.surrogate import Surrogate
from grader.models.world import WorldModel

T = TypeVar("T")
ROWS_AT_ONCE = 4096


class Knowledge(nn.Module):
    """What training writes, and what planning reads. `grader.Agent` adds the methods that a user calls.

    Args:
        task: The spaces and the factors.
        config: The run's settings.
        has_critic: Whether there is a value network. By default, the settings and the planner decide.
    """

    def __init__(self, task: Task, config: Config, has_critic: bool | None = None) -> None:
        super().__init__()
        self.task, self.config = task, config
        self.planning = Planning.choose(config.planner, task)
        factors, generator = task.factors, Generator().manual_seed(derive(config.seed, "weights"))
        state_levels = factors.causes.levels[: factors.state_width]
        self.model = WorldModel(factors, config.model, generator)
        self.reliability = Reliability(factors)
        self.policy: Policy | None = None
        if config.policy.enabled:
            levels, actions = np.concatenate([state_levels, task.goal_levels]), Side.join(factors.action)
            self.policy = Policy(levels, actions, task.actions, config.policy.width, generator)
        if has_critic is None:
            has_critic = config.planner.value and task.goals is None and not self.planning.planner.exhaustive
        self.critic = Critic(state_levels, config.model.width, generator) if has_critic else None
        self.graph = Graph.certain(task.declared, False)
        self.goal: Goal | None = None
        self.masks: MaskModel | None = None
        self.fitted = False
        self.summary: dict[str, Any] = {}
        self.replay = Replay.empty(factors, len(task.goal_levels))
        # These two are code, so they are never saved.
        self.goal_test: GoalTest | None = None
        self.reward: RewardFunction | None = None
        self.values_this_reward = True  # the critic fits only the reward that it was trained for
        self.refresh()

    @property
    def device(self) -> torch.device:
        """Where the networks are."""
        return self.model.mask.device

    @property
    def knows_reward(self) -> bool:
        """Whether the model predicts the environment's reward."""
        return self.task.factors.outcome[0].name in self.graph.effects

    @property
    def aimless(self) -> bool:
        """Whether it explored, and has been given nothing to seek."""
        return self.config.mode == "explore" and self.task.goals is None and self.reward is None

    @property
    def effects(self) -> list[int]:
        """Which of the model's effects the graph has."""
        return [i for i, name in enumerate(self.task.factors.effects.names) if name in self.graph.effects]

    @property
    def observed_task(self) -> Task:
        """The task without those bounds of its spaces that the stored steps break."""

        def widened() -> Task:
            states = np.nan_to_num(np.vstack([self.replay.states, self.replay.next_states]))
            return self.task.admitting(states, self.replay.goals)

        return self.cached("observed task", widened)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, kept under `key` until the next `refresh`."""
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def refresh(self) -> None:
        """Drop whatever was worked out from earlier weights, such as look-up tables."""
        self._cache: dict[Hashable, Any] = {}

    def as_tensor(self, rows: np.ndarray) -> Tensor:
        """`rows` of states on the networks' device, in the precision that they need."""
        return torch.tensor(rows, dtype=self.model.dtype, device=self.device)

    def predictor(self) -> MaskedPredictor:
        """The model for the effects that the graph has."""
        return MaskedPredictor(self.model, self.effects)

    @torch.no_grad()
    def forecast(self, inputs: np.ndarray) -> np.ndarray:
        """From `inputs`, [rows, cause columns], the likeliest [rows, effect columns]; 0 outside the graph."""
        if not self.fitted:
            raise InputError("this agent has learned no model, so it cannot predict")
        predictor = self.cached("predictor", self.predictor)
        predict, rows = self.cached("predict", predictor.bind), torch.tensor(inputs, device=self.device)
        values = torch.cat([predict(part.T).likeliest() for part in rows.split(ROWS_AT_ONCE)], 1)
        forecast = rows.new_zeros(len(rows), len(self.task.factors.effects.levels))
        return forecast.index_copy(1, predictor.columns, values.T.to(rows)).cpu().numpy()

    def prediction_errors(self, steps: Replay, forecast: np.ndarray | None = None) -> np.ndarray:
        """Score the model on some steps.

        Args:
            steps: Real steps.
            forecast: The result of `forecast` for them, if it is at hand.

        Returns:
            For each step, the mean over columns of the squared error in variances. A wrong category is 1.
        """
        forecast, columns = (
            self.forecast(steps.inputs) if forecast is None else forecast,
            slice(self.task.states.width),
        )
        # With these steps in it, the spread suits even a column that has only now begun to move.
        spread = np.maximum(self.model.scale[0, columns, 0].cpu().numpy(), steps.targets[:, columns].std(0))
        gaps = (forecast[:, columns] - steps.targets[:, columns]) / np.where(spread > AT_REST, spread, 1)
        return squared(gaps, self.task.declared.effects.levels).mean(1)

    def test_model(self, steps: Replay) -> np.ndarray | None:
        """Note how reliable the model is on `steps` that it has not learned from.

        Returns its forecast, if any.
        """
        forecast = self.forecast(steps.inputs)[:, : self.task.factors.state_width] if self.fitted else None
        columns = [
            None if a is None else torch.tensor(a.T, device=self.device)
            for a in (steps.inputs, steps.next_states, forecast)
        ]
        self.reliability.record(*columns)  # type: ignore[arg-type]
        return forecast

    def learn_goal(self, test: GoalTest | None, ends_episode: bool) -> None:
        """Find from the replay what the task's goals mean, by its `test` if that may be asked."""
        if self.task.goals is not None and len(steps := self.replay.online()):
            levels = self.task.factors.effects.levels[: self.task.factors.state_width]
            goal = Goal.learn(
                np.vstack([steps.states, steps.next_states]), steps.goals, levels, test, ends_episode
            )
            self.goal = goal.with_learned_test(steps, test, self.goal)

    def learn_masks(self) -> None:
        """Fit the model of the action masks in the replay, if it has any."""
        if (steps := self.replay.online()).masks.size:
            states, masks = (torch.tensor(rows, device=self.device) for rows in (steps.states, steps.masks))
            self.masks = (self.masks or self._blank_masks()).fitted(states, masks)

    def set_graph(self, graph: Graph) -> None:
        """Make the model, the policy and the value obey `graph`."""
        self.graph, factors = graph, self.task.factors
        self.model.set_graph(graph.over(factors).mask)
        if self.policy is not None or self.critic is not None:
            relevant = torch.tensor([self._relevant_to(factor.name) for factor in factors.action])
            if self.policy is not None:
                self.policy.reads.copy_(relevant)
            if self.critic is not None:
                self.critic.reads[0, :, 0] = relevant.any(0) | graph.has_parents(factors.outcome[1].name)
        self.refresh()

    def to_plain(self) -> dict[str, Any]:
        """All but the replay, as tensors and built-in types."""
        masks = self.masks
        return {
            "task": self.task.to_plain(),
            "config": self.config.model_dump(mode="json"),
            "graph": self.graph.pack(torch.tensor),
            "goal": self.goal and asdict(self.goal),
            "masks": masks
            and masks.network
            and {"units": masks.features.state_dict(), "network": asdict(masks.network)},
            "fitted": self.fitted,
            "summary": self.summary,
            "weights": {name: value.cpu() for name, value in self.state_dict().items()},
        }

    def restore(self, plain: Mapping[str, Any]) -> Self:
        """Take on `plain`, a result of `to_plain`."""
        try:
            self.load_state_dict(plain["weights"])
        except RuntimeError as error:
            raise InputError(
                f"the stored weights do not fit model.mechanism {self.config.model.mechanism}: {error}"
            ) from None
        self.graph, self.goal = Graph.unpack(plain["graph"]), plain["goal"] and Goal.from_plain(plain["goal"])
        if masks := plain.get("masks"):
            self.masks = replace(self._blank_masks(), network=Surrogate(**masks["network"]).to(self.device))
            self.masks.features.load_state_dict(masks["units"])
        self.fitted, self.summary = plain["fitted"], plain["summary"]
        self.refresh()
        return self

    def _blank_masks(self) -> MaskModel:
        levels = self.task.factors.causes.levels[: self.task.factors.state_width]
        return MaskModel(Features(levels).to(self.device), self.task.actions.levels.tolist())

    def _relevant_to(self, action: str) -> list[bool]:
        """Which state and goal columns bear on an action: the aims that it can affect, and their causes."""
        factors, graph = self.task.factors, self.graph
        owners = np.array(factors.effects.names)[factors.effects.owner[: factors.state_width]]
        goal = np.zeros((len(self.task.goal_levels), len(owners))) if self.goal is None else self.goal.weights
        aims = [set(owners[np.flatnonzero(weights)]) for weights in goal]  # one for each goal column
        aims += [set(graph.effects)] if self.reward else [{factor.name} for factor in factors.outcome]
        causes = [found if action in (found := graph.ancestors(aim)) else set() for aim in aims]
        return [*np.isin(owners, list(set().union(*causes))).tolist(), *map(bool, causes[: len(goal)])]

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self.refresh()  # the tables would stay behind on the old device
        if self.masks is not None:
            self.masks = self.masks.to(fn(self.model.mask).device)
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_cache": {}}  # it holds closures, which cannot be pickled
