"""A trained agent: a graph, a world model that obeys it, a planner and a policy."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Env
from gymnasium.vector import VectorEnv
from torch import Generator, Tensor, nn

from grader.acting.control import SURPRISE, Chooser, Controller, Planning, Situation, masks_of
from grader.acting.goal_seeking import GoalSimulator
from grader.acting.goal_test import GoalTest
from grader.acting.goals import Goal
from grader.acting.rewards import RewardFunction, living_bonus
from grader.acting.simulators import RewardSimulator, Simulator, endings_have_causes
from grader.acting.stated_goal import stated_goal
from grader.acting.tabular import TabularSimulator, is_small
from grader.action_masks import allows_something, check_mask, obey, read_mask
from grader.config import Config
from grader.errors import InputError
from grader.factors import Side, squared
from grader.graph import Graph
from grader.making import name_of
from grader.models.critic import Critic
from grader.models.features import Features
from grader.models.masks import MaskModel
from grader.models.policy import Policy
from grader.models.reliability import Reliability
from grader.models.surrogate import Surrogate
from grader.models.view import Predictor, View
from grader.models.world import WorldModel
from grader.outliers import AT_REST
from grader.planners.problem import Actions
from grader.planners.search import Search
from grader.replay import Replay
from grader.seeds import derive
from grader.task import Task


class Agent(nn.Module):
    """Takes observations and gives actions in the environment's own spaces."""

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__()
        self.task, self.config = task, config
        self.planning = Planning.choose(config.planner, task)
        factors, actions, model = task.factors, task.actions, config.model
        generator = Generator().manual_seed(derive(config.seed, "weights"))
        self.model = WorldModel(
            factors, model.mechanism, model.width, model.ensemble, generator, model.shared, model.loss
        )
        self.reliability = Reliability(factors)
        self.policy: Policy | None = None
        if config.policy.enabled:
            levels = np.concatenate([factors.causes.levels[: factors.state_width], task.goal_levels])
            self.policy = Policy(levels, Side.join(factors.action), actions, config.policy.width, generator)
        self.critic: Critic | None = None
        if config.planner.value and task.goals is None and not isinstance(self.planning.planner, Search):
            self.critic = Critic(factors.causes.levels[: factors.state_width], model.width, generator)
        self.graph = Graph.certain(task.declared, False)
        self.goal: Goal | None = None
        self.masks: MaskModel | None = None
        self.fitted = False
        self.summary: dict[str, Any] = {}
        self.replay = Replay.empty(factors, len(task.goal_levels))  # where imagined episodes may start
        # These two are code, so they are never saved.
        self.goal_test: GoalTest | None = None
        self.reward: RewardFunction | None = None
        self.values_this_reward = True  # the critic fits only the reward that it was trained for
        self._simulators: dict[Any, Simulator] = {}
        self._episodes = 0
        self.reset()

    def reset(self) -> None:
        """Call this at the start of each episode."""
        self._situation: Situation | None = None
        self._choosers: dict[Any, Chooser] = {}
        self._episodes += 1

    def act(self, observation: Any, plan: bool = True, goal: Any = None, mask: Any = None) -> Any:
        """The next action; with `plan=False`, from the policy alone.

        `goal` replaces the task's own aim with a state to reach: an observation, with NaN where any value
        will do, or a dict of values for some factors. `mask` holds Booleans, as `action_masks()` gives them.
        """
        state, wanted = self._encode(observation)
        aim = None
        if goal is not None:
            if not plan:
                raise InputError("the policy knows only the task's own goals; a stated goal needs plan=True")
            aim, wanted = self.stated(goal)
        key = (plan, aim and tuple(aim.columns))
        if key not in self._choosers:
            self._choosers[key] = self.chooser(derive(self.config.seed, "act", self._episodes), plan, aim)
        situation = self._situation = self._situation or Situation(
            state, wanted, time_limit=self.task.time_limit
        )
        situation.mask = self._mask(state, mask)
        if not np.array_equal(situation.goal, wanted):
            situation.plan = None
        situation.state, situation.goal = state, wanted
        action = obey(self._choosers[key]([situation])[0], situation.mask, self.task.actions.levels)
        situation.elapsed += 1
        return self.task.actions.decode(action)

    def predict(self, observation: Any, action: Any) -> Any:
        """The likeliest next observation, in the same form."""
        state, wanted = self._encode(observation)
        inputs = np.concatenate([state, self.task.actions.encode(action)])
        after = self.forecast(torch.tensor(inputs[None], device=self.device))[0, : len(state)].cpu().numpy()
        if self.goal is not None:
            after[self.task.states.width :] = self.goal.achieved(after)
        return self.observed_task.admitting(state[None], wanted[None]).decode(after, wanted)

    def export(self, path: str | Path | None = None) -> torch.export.ExportedProgram:
        """The policy as a `torch.export` program from flat observations to flat actions, for any batch."""
        policy = self._policy()
        example = torch.zeros(2, policy.reads.shape[1], dtype=self.model.dtype, device=self.device)
        program = torch.export.export(
            policy, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},), strict=False
        )
        if path is not None:
            torch.export.save(program, path)
        return program

    @property
    def device(self) -> torch.device:
        return self.model.mask.device

    @property
    def knows_reward(self) -> bool:
        return self.task.factors.outcome[0].name in self.graph.effects

    @property
    def aimless(self) -> bool:
        """Whether it explored, and has been given nothing to seek."""
        return self.config.mode == "explore" and self.task.goals is None and self.reward is None

    @property
    def effects(self) -> list[int]:
        """Which of the model's effects the graph has."""
        return [i for i, name in enumerate(self.task.factors.effects.names) if name in self.graph.effects]

    def view(self) -> View:
        """The model for the effects that the graph has."""
        return View(self.model, self.effects)

    def stated(self, goal: Any) -> tuple[Goal, np.ndarray]:
        return stated_goal(self.task, goal, self.model.scale[0, :, 0].cpu().numpy())

    @torch.no_grad()
    def forecast(self, inputs: Tensor) -> Tensor:
        """[rows, cause columns] to the likeliest [rows, effect columns]; 0 for effects outside the graph."""
        if not self.fitted:
            raise InputError("this agent has learned no model, so it cannot predict")
        view, predict = self._predictor
        values = torch.cat([predict(rows.T).likeliest() for rows in inputs.split(4096)], 1)
        return inputs.new_zeros(len(inputs), len(self.model.shift[0])).index_copy(
            1, view.columns, values.T.to(inputs)
        )

    def prediction_errors(self, steps: Replay, forecast: np.ndarray | None = None) -> np.ndarray:
        """For each step, the mean over columns of the squared error in variances; a wrong category is 1."""
        if forecast is None:
            forecast = self.forecast(torch.tensor(steps.inputs, device=self.device)).cpu().numpy()
        columns = slice(self.task.states.width)
        # With these steps in it, the spread suits even a column that has only now begun to move.
        spread = np.maximum(self.model.scale[0, columns, 0].cpu().numpy(), steps.targets[:, columns].std(0))
        gaps = (forecast[:, columns] - steps.targets[:, columns]) / np.where(spread > AT_REST, spread, 1)
        return squared(gaps, self.task.declared.effects.levels).mean(1)

    def as_tensor(self, rows: np.ndarray) -> Tensor:
        """Rows of states on the agent's device, in the precision that they need."""
        return torch.tensor(rows, dtype=self.model.dtype, device=self.device)

    def learn_masks(self) -> None:
        """Fit the model of the action masks in the replay, if it has any."""
        steps, width = self.replay.online(), self.task.factors.state_width
        if steps.masks.size:
            states, masks = (
                torch.tensor(a, device=self.device) for a in (steps.inputs[:, :width], steps.masks)
            )
            self.masks = (self.masks or self._blank_masks()).fitted(states, masks)

    def chooser(self, seed: int, plan: bool = True, aim: Goal | None = None) -> Chooser:
        """A function from a batch of situations to action rows."""
        generator = Generator(self.device).manual_seed(seed)
        if not self.fitted:
            return self.random_chooser(generator)
        if plan:
            key = aim and tuple(aim.columns)
            if key not in self._simulators:
                self._simulators[key] = self.simulator(aim)
            return self.controller(self._simulators[key], generator, propose=aim is None)
        policy = self._policy()
        with torch.no_grad():
            choice, dtype = policy.bind(), self.model.dtype

        @torch.inference_mode()
        def choose(situations: Sequence[Situation]) -> np.ndarray:
            rows = np.array([np.concatenate([situation.state, situation.goal]) for situation in situations])
            chances = choice(torch.tensor(rows.T, dtype=dtype, device=self.device))
            if (allowed := masks_of(situations, self.device)) is not None:
                chances = policy.restrict(chances, allowed)
            return policy.draw(chances).cpu().numpy().T

        return choose

    def random_chooser(self, generator: Generator) -> Chooser:
        return lambda situations: self.actions.sample((len(situations),), generator).cpu().double().numpy()

    def simulator(
        self, aim: Goal | None = None, visited: Tensor | None = None, optimism: float = 0.0
    ) -> Simulator:
        """Given the rows `visited` so far, it also pays `optimism` for novelty."""
        if aim is not None or (self.goal is not None and self.reward is None):
            if self.goal is not None:  # before format 4, a run did not store a test that is no distance
                self.goal = self.goal.with_learned_test(self.replay.online(), self.goal_test, self.goal)
            goal = aim or self.goal
            assert goal is not None
            return GoalSimulator(self.model, self.graph, self.reliability, goal, visited, optimism)
        if self.reward is None and not self.knows_reward:
            raise InputError("this agent learned no reward: pass goal= to act, or reward= to grader.load")
        searching = isinstance(self.planning.planner, Search)
        solves = self.config.planner.value or self.config.mode == "explore"
        living = (
            living_bonus(self.task, self.replay, self.reward, self.as_tensor)
            if self.config.mode == "train"
            else 0.0
        )
        if solves and searching and self.task.goals is None and is_small(self.task):
            return TabularSimulator(
                self.task,
                self.model,
                self.graph,
                self.reward,
                self.planning.discount,
                visited,
                optimism,
                living,
                self.masks,
            )
        critic = self.critic if self.values_this_reward else None
        return RewardSimulator(
            self.task, self.model, self.graph, self.reward, critic, visited, optimism, living
        )

    def controller(self, simulator: Simulator, generator: Generator, propose: bool = True) -> Controller:
        state = slice(self.task.factors.state_width)
        spread = self.model.scale[0, state, 0].cpu().numpy() * (self.task.factors.effects.levels[state] == 0)
        relevant = np.isin(np.arange(len(spread)), simulator.columns.tolist())
        tolerance = np.where(relevant, SURPRISE * spread + 1e-6, np.inf)
        policy, proposals = self.policy if propose else None, self.config.policy.proposals
        return Controller(
            simulator,
            self.planning,
            self.actions,
            generator,
            tolerance,
            policy,
            proposals,
            self.masks,
        )

    @cached_property
    def actions(self) -> Actions:
        codec = self.task.actions
        low, high = (
            torch.tensor(bound, dtype=torch.float32, device=self.device) for bound in (codec.low, codec.high)
        )
        return Actions(tuple(codec.levels.tolist()), low, high)

    @cached_property
    def observed_task(self) -> Task:
        """The task without those bounds of its spaces that the stored steps break."""
        steps, width = self.replay, self.task.factors.state_width
        states = np.vstack([steps.inputs[:, :width], steps.targets[:, :width]])
        return self.task.admitting(np.nan_to_num(states), steps.goals)

    def attach(self, env: Any) -> None:
        """Take the goal test from an environment, which must have this agent's spaces."""
        if not isinstance(env, Env | VectorEnv):
            raise InputError(f"env should be a Gymnasium environment, not {type(env).__name__}")
        if Task.of(env).form != self.task.form:
            raise InputError("the environment's spaces are not the ones that this agent learned in")
        if self.task.goals is not None:
            self.goal_test = GoalTest.of(env, self.task, self.config.seed)
        self.refresh()

    def seek(self, reward: RewardFunction) -> None:
        """Plan for this batched function of (observation, action, next observation) from now on."""
        named = inspect.isfunction(reward) and "<" not in reward.__qualname__  # lambdas all share one name
        self.reward, self.values_this_reward = reward, named and name_of(reward) == self.config.reward
        self.refresh()

    def set_graph(self, graph: Graph) -> None:
        """Make the model and the policy obey `graph`."""
        self.graph = graph
        self.model.set_graph(graph.over(self.task.factors).mask)
        if self.policy is not None:
            self.policy.reads.copy_(torch.tensor([self._concerns(f.name) for f in self.task.factors.action]))
        if self.critic is not None:
            concerns = [self._concerns(factor.name) for factor in self.task.factors.action]
            self.critic.reads[0, :, 0] = torch.tensor(concerns).any(0) | endings_have_causes(
                self.task.factors, graph
            )
        self.refresh()

    def refresh(self) -> None:
        """Drop the tables and plans made from earlier weights."""
        for name in ("_predictor", "actions", "observed_task"):
            self.__dict__.pop(name, None)
        self._simulators, self._choosers = {}, {}

    def to_plain(self) -> dict[str, Any]:
        """Tensors and built-in types only."""
        return {
            "task": self.task.to_plain(),
            "config": self.config.model_dump(mode="json"),
            "graph": self.graph.pack(torch.tensor),
            "goal": self.goal and asdict(self.goal),
            "masks": self.masks
            and {"units": self.masks.features.state_dict(), "network": asdict(self.masks.network)},
            "fitted": self.fitted,
            "summary": self.summary,
            "weights": {name: value.cpu() for name, value in self.state_dict().items()},
        }

    def restore(self, plain: Mapping[str, Any]) -> Self:
        self.load_state_dict(plain["weights"])
        self.graph, self.goal = Graph.unpack(plain["graph"]), plain["goal"] and Goal.from_plain(plain["goal"])
        if masks := plain.get("masks"):
            self.masks = replace(self._blank_masks(), network=Surrogate(**masks["network"]))
            self.masks.features.load_state_dict(masks["units"])
        self.fitted, self.summary = plain["fitted"], plain["summary"]
        self.refresh()
        return self

    def _encode(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        try:
            return self.task.encode(observation)
        except (ValueError, TypeError) as error:
            if isinstance(observation, tuple) and observation and isinstance(observation[-1], dict):
                raise InputError(
                    "pass the observation alone, not the tuple that reset or step returns"
                ) from None
            raise InputError(f"{error}; pass one observation, as the environment gives it") from None

    def _blank_masks(self) -> MaskModel:
        levels = self.task.factors.causes.levels[: self.task.factors.state_width]
        return MaskModel(Features(levels).to(self.device), self.task.actions.levels.tolist())

    def _mask(self, state: np.ndarray, given: Any) -> np.ndarray | None:
        """The mask that the caller gave, or else the one that training makes likely."""
        levels = self.task.actions.levels
        if (mask := read_mask(given, levels)) is not None:
            check_mask(mask, levels)
        elif self.masks is not None:
            mask = self.masks(self.as_tensor(state)).cpu().numpy()
            mask = mask if allows_something(mask, levels) else None
        return mask

    def _concerns(self, action: str) -> list[bool]:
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

    @cached_property
    def _predictor(self) -> tuple[View, Predictor]:
        view = self.view()
        return view, view.bind()

    def _policy(self) -> Policy:
        if self.policy is None:
            raise InputError("this agent has no policy: it was trained with policy.enabled false")
        return self.policy

    def __repr__(self) -> str:
        return f"<Agent: {self.config.method}, {len(self.graph.edges)} edges>"
