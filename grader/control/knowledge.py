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
from grader.core.graph import Graph
from grader.core.seeds import derive
from grader.core.task import Task
from grader.data.replay import Replay
from grader.models.angles import find_circles, on_circle
from grader.models.contexts import Contexts
from grader.models.features import Features
from grader.models.masks import MaskModel
from grader.models.mechanisms.base import StackedWeights
from grader.models.outcomes import Outcomes, find_thresholds
from grader.models.policy import Policy
from grader.models.predictor import MaskedPredictor
from grader.models.surrogate import Surrogate
from grader.models.value import Value
from grader.models.world import WorldModel

T = TypeVar("T")
ROWS_AT_ONCE = 4096
USELESS_ERROR = 0.6  # the share of the variance of its changes at which a model is not trusted at all
OTHER_VALUES = 256  # stored steps that show what else a cause could have been


class Knowledge(nn.Module):
    """What training writes, and what planning reads. `grader.Agent` adds the methods that a user calls.

    Args:
        task: The spaces and the factors.
        config: The run's settings.
    """

    # Running sums over fresh steps.
    errors: Tensor  # for each state column, the model's squared error and that of predicting no change
    value_errors: Tensor  # the error in the value that those lead to, and its weight

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__()
        self.task, self.config, factors = task, config, task.factors
        self._plannings: dict[Any, tuple[Config, Planning]] = {}
        generator = Generator().manual_seed(derive(config.seed, "weights"))
        needs_doubt = config.mode == "train" and config.log is None and not task.categorical
        members, shares = config.model.ensemble or (3 if needs_doubt else 1), config.model.share_objects
        settings = config.model.model_copy(
            update={"ensemble": members, "share_objects": shares and not task.past}
        )
        self.model = WorldModel(factors, settings, generator)
        self.outcomes = Outcomes(factors, self.model.objects, generator)
        self.policy: Policy | None = None
        self.value: Value | None = None
        if config.policy.enabled and config.recipe.learner == "model":
            self.policy = Policy(task, config.policy.width, generator)
            self.value = Value(self.policy, config.policy, generator)
        self.register_buffer("errors", torch.zeros(2, factors.state_width, dtype=torch.float64))
        self.register_buffer("value_errors", torch.zeros(2))
        self.model_graph = Graph.certain(task.declared, False)
        self.goal: Goal | None = None
        self.masks: MaskModel | None = None
        self.fitted = False
        self.summary: dict[str, Any] = {}
        self.replay = Replay.empty(factors, len(task.goal_levels))
        # These two are code, so they are never saved.
        self.goal_test: GoalTest | None = None
        self.reward: RewardFunction | None = None
        self.values_this_reward = True  # the value fits only the reward that it was trained for
        self.refresh()
        self.planning  # noqa: B018  # a planner that cannot be built is reported at once

    @property
    def graph(self) -> Graph:
        """The graph under the plain names, with lags. `model_graph` has a node for each earlier value."""
        return self.model_graph if self.task.past is None else self.task.past.fold(self.model_graph)

    @graph.setter
    def graph(self, graph: Graph) -> None:
        past = self.task.past
        self.model_graph = graph if past is None else past.unfold(graph, self.task.factors)

    @property
    def planning(self) -> Planning:
        """The planner for the task's own aim."""
        return self.planning_for(self.valued)

    def planning_for(self, valued: bool) -> Planning:
        """The planner for plans that end on the value, if `valued`, or for those that must do without."""
        if (key := (valued, id(self.config))) not in self._plannings:
            self._plannings[key] = self.config, Planning.choose(self.config.planner, self.task, valued)
        return self._plannings[key][1]

    @property
    def valued(self) -> bool:
        """Whether plans for the task's own aim end on the value."""
        return self.value is not None and self.values_this_reward and self.config.planner.value

    @property
    def discount(self) -> float:
        """The value's.

        It looks less far than an episode lasts, so no penalised ending seems to save costs.
        """
        limit = self.task.time_limit or 100
        # Looking far ahead is noisy, and pays only where a goal or an ending lies there.
        may_end = self.model_graph.has_parents(self.task.factors.outcome[1].name)
        furthest = 0.99 if self.task.goals else 0.995 if may_end else 0.98
        nearest = min(max(1 - 2.5 / limit, 0.9), 0.95) if self.task.goals else 0.9  # a goal may need a detour
        return self.config.policy.discount or min(
            max(1 - 5 / limit, nearest), furthest, max(1 - 1 / limit, 0.5)
        )

    @property
    def trust(self) -> float:
        """How far fresh steps have borne out the model, from 0 to 1, in the columns that matter.

        Those are the columns between the actions and the objective. No policy can exploit an error in what it
        cannot influence, such as a random walk. A column that is mispredicted whenever it moves, such as a
        contact, keeps its share of the error while it rests.
        """
        factors, graph, (misses, changes) = self.task.factors, self.model_graph, self.errors.cpu().numpy()
        actions = {factor.name for factor in factors.action}
        steered = [name for name in graph.ancestors(self.aims()) if graph.ancestors([name]) & actions]
        relevant = np.isin(factors.effects.names, steered or list(graph.effects))[
            factors.effects.owner[: len(misses)]
        ]
        if not (matters := relevant & (changes > 0)).any():
            return 1.0
        error = np.sqrt(np.square(np.minimum(misses[matters] / changes[matters], 1)).mean())
        return max(0.0, 1 - float(error) / USELESS_ERROR)

    @property
    def caution(self) -> Callable[..., tuple[Tensor, Tensor]] | None:
        """What keeps plans and values to the data. An agent that can try things out needs none."""
        return None

    @property
    def value_error(self) -> Tensor:
        """How far the value of a predicted state has been from that of the real one, on fresh steps."""
        return self.value_errors[0] / self.value_errors[1].clamp(min=1e-9)

    @property
    def has_objective(self) -> bool:
        """Whether it has a goal, a learned reward or a reward function to pursue."""
        return (
            self.reward is not None or self.knows_reward or (self.goal is not None and not self.config.reward)
        )

    @property
    def device(self) -> torch.device:
        """Where the networks are."""
        return self.model.mask.device

    @property
    def in_bfloat16(self) -> bool:
        """Whether the policy learns in it.

        It is fast where the processor is made for it, and slow elsewhere.
        """
        native = self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return native if self.config.policy.bfloat16 is None else self.config.policy.bfloat16

    @property
    def captures(self) -> bool:
        """Whether its steps may be replayed as CUDA graphs. A user's network might branch in Python."""
        return self.config.fuse is not False and isinstance(self.model.mechanisms, StackedWeights)

    @property
    def knows_reward(self) -> bool:
        """Whether the model predicts the environment's reward."""
        return self.task.factors.outcome[0].name in self.model_graph.effects

    @property
    def aimless(self) -> bool:
        """Whether it explored, and has been given nothing to seek."""
        return self.config.mode == "explore" and self.task.goals is None and self.reward is None

    @property
    def effects(self) -> list[int]:
        """The state factors that the graph has, as indices of the model's effects."""
        return [
            i for i, factor in enumerate(self.task.factors.state) if factor.name in self.model_graph.effects
        ]

    @property
    def relevant_effects(self) -> list[int]:
        """Those of `effects` that can bear on the objective."""
        relevant = self.model_graph.ancestors(self.aims())
        return [i for i in self.effects if self.task.factors.state[i].name in relevant]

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

    def acting_edges(self, inputs: np.ndarray) -> np.ndarray:
        """For `inputs`, [rows, cause columns], the edges that act: [rows, graph.causes, graph.effects]."""
        factors, graph = self.task.factors, self.model_graph
        others = self.as_tensor(np.random.default_rng(0).permutation(self.replay.inputs)[:OTHER_VALUES])
        acts = [
            self.model.local.acting(graph.over(factors).mask, factors, rows, others)
            for rows in self.as_tensor(inputs).split(ROWS_AT_ONCE // 16)
        ]
        origins = (
            {earlier.name: earlier.origin for earlier in self.task.past.earlier} if self.task.past else {}
        )
        plain, acting = self.graph, np.concatenate(acts)
        for name, origin in origins.items():
            acting[:, factors.causes.names.index(origin)] |= acting[:, factors.causes.names.index(name)]
        causes = [factors.causes.names.index(name) for name in plain.causes]
        return acting[:, causes][..., plain.effects_among(factors)]

    @property
    def periods(self) -> np.ndarray:
        """The period of each state column that wraps round; else 0."""
        return self.model.circles[1, : self.task.factors.state_width, 0].cpu().numpy()

    def learn_circles(self) -> None:
        """Find from the replay which observed columns wrap round."""
        codec, columns = self.task.states, np.flatnonzero(self.task.declared.effects.levels == 0)
        steps = self.replay.states[:, columns], self.replay.next_states[:, columns]
        circles = find_circles(*steps, codec.low[columns], codec.high[columns])
        self.model.circles[:, columns, 0] = torch.tensor(circles, device=self.device)

    def unwrapped(self, steps: Replay) -> Replay:
        """`steps` with next states that go on past the end of their circle, so that changes are smooth."""
        if not self.periods.any():
            return steps
        changes = steps.next_states - steps.states
        return replace(
            steps,
            targets=steps.targets + np.pad(on_circle(changes, self.periods) - changes, [(0, 0), (0, 2)]),
        )

    def completed(self, graph: Graph, barred: np.ndarray | None = None) -> Graph:
        """Pool the edges of each class of objects, and make the bounds at which episodes end parents of that.

        Args:
            graph: The graph that discovery found. A few endings are too little evidence for it.
            barred: Which of the model's causes may not be such parents.

        Returns:
            The graph with those edges. The bounds are learned on the way.
        """
        factors, steps = self.task.factors, self.replay.online()
        if (shared := self.model.shared).classes or graph.info.get("classes"):
            graph = shared.pooled(graph, factors.classes, self.config.discovery.prior)
        if (ending := factors.outcome[1].name) not in graph.effects or not self.config.model.thresholds:
            return graph
        owner, levels = (
            part[: factors.state_width] for part in (factors.causes.owner, factors.causes.levels)
        )
        allowed = np.isin(factors.causes.names, graph.causes) & (True if barred is None else ~barred)
        thresholds = find_thresholds(steps.next_states, steps.terminated == 1, (levels == 0) & allowed[owner])
        self.outcomes.thresholds.copy_(torch.tensor(thresholds))
        parents = np.isin(graph.causes, np.array(factors.causes.names)[owner[np.isfinite(thresholds).any(0)]])
        return replace(
            graph,
            probability=np.maximum(graph.probability, np.outer(parents, np.array(graph.effects) == ending)),
        )

    def aims(self) -> set[str]:
        """The factors that the objective reads: the goal's or the reward, and its `limits`."""
        factors = self.task.factors
        if self.reward is not None:
            return set(self.model_graph.effects)
        goal = [] if self.goal is None else factors.effects.owner[self.goal.columns]
        return {factors.effects.names[owner] for owner in goal} | {factors.outcome[0].name} | self.limits()

    def limits(self) -> set[str]:
        """The ending, and the factors that decide which actions are allowed. They bear on any objective."""
        side, columns = self.task.factors.effects, self.masks.reads if self.masks else ()
        return {self.task.factors.outcome[1].name, *(side.names[side.owner[column]] for column in columns)}

    def can_influence(self) -> bool:
        """Whether the graph leads from some action to the objective through the state.

        A mere cost does not.
        """
        factors = self.task.factors
        reach = self.model_graph.ancestors(factors.state[effect].name for effect in self.relevant_effects)
        return not reach.isdisjoint(factor.name for factor in factors.action)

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
        self.model_graph, factors = graph, self.task.factors
        self.model.set_graph(graph.over(factors).mask)
        self.outcomes.set_graph(graph.over(factors).mask, bool(self.model.sharing.any()))
        if self.policy is not None:
            if self.goal is not None:
                self.policy.encoder.weights.copy_(torch.tensor(self.goal.weights, dtype=torch.float64))
                self.policy.encoder.bias.copy_(torch.tensor(self.goal.bias, dtype=torch.float64))
            reads = torch.tensor([self._relevant_to(factor.name) for factor in factors.action])
            # Among continuous factors a rare link, such as a wall between two axes, is easily missed.
            self.policy.set_reads(reads if self.task.categorical else reads.any(0, keepdim=True))
        self.refresh()

    def to_plain(self) -> dict[str, Any]:
        """All but the replay, as tensors and built-in types."""
        masks = self.masks
        return {
            "task": self.task.to_plain(),
            "config": self.config.model_dump(mode="json"),
            "graph": self.model_graph.pack(torch.tensor),
            "goal": self.goal and asdict(self.goal),
            "masks": masks
            and masks.network
            and {
                "units": masks.features.state_dict(),
                "network": asdict(masks.network),
                "reads": masks.reads,
            },
            "contexts": vars(self.model.contexts),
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
        self.model_graph = Graph.unpack(plain["graph"])
        self.goal = plain["goal"] and Goal.from_plain(plain["goal"])
        self.outcomes.set_graph(self.model_graph.over(self.task.factors).mask, bool(self.model.sharing.any()))
        self.model.contexts = Contexts(**plain.get("contexts", {}))
        if masks := plain.get("masks"):
            self.masks = replace(
                self._blank_masks(),
                network=Surrogate(**masks["network"]).to(self.device),
                reads=tuple(masks["reads"]),
            )
            self.masks.features.load_state_dict(masks["units"])
        self.fitted, self.summary = plain["fitted"], plain["summary"]
        self.refresh()
        return self

    def _blank_masks(self) -> MaskModel:
        levels = self.task.factors.causes.levels[: self.task.factors.state_width]
        return MaskModel(Features(levels).to(self.device), self.task.actions.levels.tolist())

    def _relevant_to(self, action: str) -> list[bool]:
        """Which state and goal columns bear on an action: the aims that it can affect, and their causes."""
        factors, graph = self.task.factors, self.model_graph
        owners = np.array(factors.effects.names)[factors.effects.owner[: factors.state_width]]
        goal = np.zeros((len(self.task.goal_levels), len(owners))) if self.goal is None else self.goal.weights
        aims = [set(owners[np.flatnonzero(column)] if not self.reward else ()) for column in goal]
        aims += [set(graph.effects)] if self.reward else [{factor.name for factor in factors.outcome}]
        causes = [found if action in (found := graph.ancestors(aim)) else set() for aim in aims]
        if any(causes):
            causes.append(graph.ancestors(self.limits()))
        return [*np.isin(owners, list(set().union(*causes))).tolist(), *map(bool, causes[: len(goal)])]

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self.refresh()  # the tables would stay behind on the old device
        if self.masks is not None:
            self.masks = self.masks.to(fn(self.model.mask).device)
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_cache": {}}  # it holds closures, which cannot be pickled
