"""A trained agent, as a user calls it."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Generator

from grader.config import Config
from grader.control.answers import Explanation, Future, OutsideDataWarning, held_columns
from grader.control.choosers import controller_for, policy_chooser, policy_of, random_chooser, simulator_for
from grader.control.explanation import explain, likely_mask
from grader.control.goals import Goal
from grader.control.reasoner import Reasoner
from grader.control.rewards import RewardFunction
from grader.control.situations import Chooser, Situation
from grader.control.stated_goal import stated_goal
from grader.core.action_masks import check_mask, obey, read_mask
from grader.core.errors import InputError
from grader.core.graph import Graph
from grader.core.imports import name_of
from grader.core.matching import MatchedCodec
from grader.core.seeds import derive
from grader.core.task import Task

Answer = TypeVar("Answer", Future, Explanation)


class _Step(NamedTuple):
    state: np.ndarray
    action: np.ndarray
    chosen: bool  # by the agent


class Agent(Reasoner):
    """A graph, a world model that obeys it, a planner and a policy.

    `grader.train`, `grader.explore`, `grader.fit` and `grader.load` return one. It takes observations and
    gives actions in the environment's own spaces. It is a torch module, so `agent.to("cuda")` moves it.

    Attributes:
        graph: The learned `Graph`.
        summary: The run's final figures, as in `summary.json`.
        config: The run's settings.
    """

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self._episodes = 0
        self.reset()

    def reset(self) -> None:
        """Forget the present plan and the earlier steps. Call this at the start of each episode."""
        self._situation: Situation | None = None
        self._latest: _Step | None = None
        self._episodes += 1
        self._cache.pop("choosers", None)

    def act(self, observation: Any, plan: bool = True, goal: Any = None, mask: Any = None) -> Any:
        """Choose the next action.

        Args:
            observation: One observation, as the environment gives it.
            plan: Whether to plan through the model. If not, the policy acts alone, which is quicker.
            goal: A state to reach, in place of the task's own aim. It is an observation with NaN where any
                value will do, or a dict of values for some factors.
            mask: The allowed actions, as Booleans in the form that `action_masks()` gives.

        Returns:
            An action in the environment's action space.
        """
        if goal is not None and not plan:
            raise InputError("the policy knows only the task's own goals; a stated goal needs plan=True")
        state, wanted, aim = self._pose(observation, goal, is_new=True)
        choosers: dict[Any, Chooser] = self.cached("choosers", dict)
        if (key := (plan, aim and tuple(aim.columns))) not in choosers:
            choosers[key] = self.chooser(derive(self.config.seed, "act", self._episodes), plan, aim)
        situation = self._situation = self._situation or Situation(state, wanted, None, self.task.time_limit)
        if not np.array_equal(situation.goal, wanted):
            situation.plan = None
        situation.state, situation.goal, situation.mask = state, wanted, self._mask(state, mask)
        action = obey(choosers[key]([situation])[0], situation.mask, self.task.actions.levels)
        situation.elapsed += 1
        self._latest = _Step(state, action.clip(self.task.actions.low, self.task.actions.high), chosen=True)
        return self.task.actions.decode(action)

    def observe(self, observation: Any, action: Any) -> None:
        """Note a step that the agent did not choose. This matters only if its graph has lags.

        Such an agent remembers the steps since `reset`, and its answers follow on from them. Before the
        first, it takes the system to have been at rest.

        Args:
            observation: One observation, as the environment gives it.
            action: The action that was taken there. Right after `act`, it replaces the agent's own.
        """
        state, _ = self._encode(observation, is_new=self._latest is None or not self._latest.chosen)
        self._latest = _Step(state, self.task.actions.encode(action), chosen=False)

    def predict(self, observation: Any, action: Any) -> Any:
        """Predict what an action does.

        Args:
            observation: One observation, as the environment gives it.
            action: An action in the environment's action space.

        Returns:
            The likeliest next observation, in the same form.
        """
        state, wanted = self._encode(observation)
        after = self.forecast(np.concatenate([state, self.task.actions.encode(action)])[None])[
            0, : len(state)
        ]
        if self.goal is not None:
            after[self.task.states.width :] = self.goal.achieved(after)
        return self.observed_task.admitting(state[None], wanted[None]).decode(after, wanted)

    def rollout(
        self,
        observation: Any,
        actions: Any,
        samples: int = 100,
        do: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> Future:
        """Draw what would follow from some actions. A question far outside the data gives a warning.

        Args:
            observation: The start, as the environment gives it.
            actions: A sequence of actions, each in the action space. For named columns it may also be a data
                frame, or a dict with a sequence for each name.
            samples: How many futures to draw.
            do: Values by factor. These factors are held at them from the start, whatever their parents do.
            seed: The same seed gives the same samples, so two questions can be compared on the same noise.

        Returns:
            The states, rewards and endings of each sample.
        """
        questions, held = self.questions, held_columns(self.task, do)
        (state, goal), rows = self._encode(observation), self._action_rows(actions, "actions")
        return _flagged(questions.rollout(state, goal, rows, _count(samples), held, _generator(seed)))

    def counterfactual(
        self,
        observations: Any,
        actions: Any,
        new_actions: Any,
        do: Mapping[str, Any] | None = None,
        samples: int = 100,
        seed: int = 0,
    ) -> Future:
        """Draw what would have happened in a real episode, with the same luck and other actions.

        Args:
            observations: The episode's T + 1 observations, in any form that `rollout` takes for actions.
            actions: Its T actions.
            new_actions: The actions to take instead. Any after the first T meet new noise.
            do: Values by factor, at which those factors are held from the start.
            samples: How many futures to draw. They differ in what the episode leaves open.
            seed: The same seed gives the same samples.

        Returns:
            The states, rewards and endings of each sample. With the real actions, the states are the real
            ones.
        """
        questions, held = self.questions, held_columns(self.task, do)
        seen = [self._at_rest(observation) for observation in _each(observations, "observations")]
        taken, other = self._action_rows(actions, "actions"), self._action_rows(new_actions, "new_actions")
        if len(seen) != len(taken) + 1:
            raise InputError(
                f"{len(taken)} actions need {len(taken) + 1} observations, but there are {len(seen)}"
            )
        states, goals = map(np.array, zip(*seen, strict=True))
        for step, action in enumerate(taken):
            states[step + 1] = self.task.following(states[step], action, states[step + 1])
        return _flagged(
            questions.counterfactual(states, goals, taken, other, _count(samples), held, _generator(seed))
        )

    def explain(self, observation: Any, goal: Any = None, mask: Any = None) -> Explanation:
        """Say what the agent means to do, and why. An episode that it is acting in is not disturbed.

        Args:
            observation: One observation, as the environment gives it.
            goal: A state to reach, as for `act`.
            mask: The allowed actions, as for `act`.

        Returns:
            The plan, the states that it expects, its value, and the edges that it rests on.
        """
        questions, (state, wanted, aim) = self.questions, self._pose(observation, goal)
        choose = self.chooser(derive(self.config.seed, "act", self._episodes), True, aim)
        situation = Situation(state, wanted, self._mask(state, mask), self.task.time_limit)
        return _flagged(explain(questions, choose, situation, aim, self.routes))

    def graph_at(self, observation: Any, action: Any) -> Graph:
        """Find the edges that act in one step.

        Args:
            observation: One observation, as the environment gives it.
            action: An action in the environment's action space.

        Returns:
            The agent's graph without the edges that have no effect in this step.
        """
        if not self.fitted:
            raise InputError("this agent has learned no model, so it has no graph")
        inputs = np.concatenate([self._encode(observation)[0], self.task.actions.encode(action)])
        graph, acting = self.graph, self.acting_edges(inputs[None])[0]
        idle = {(graph.causes[c], graph.effects[e]) for c, e in np.argwhere(graph.mask & ~acting)}
        marks = {edge: mark for edge, mark in graph.marks.items() if edge not in idle}
        return replace(graph, probability=np.where(graph.mask & ~acting, 0, graph.probability), marks=marks)

    def export(self, path: str | Path | None = None) -> torch.export.ExportedProgram:
        """Export the policy, so that it runs without this package.

        Args:
            path: A file to save the program in, such as `policy.pt2`.

        Returns:
            A `torch.export` program. It takes [rows, columns]: the flattened observation, then the achieved
            and the desired goal, with categories as indices from 0. It gives flattened actions in that form.
            If the graph has lags, the earlier values in `task.declared.describe()` follow the observation.
        """
        policy = policy_of(self)
        example = torch.zeros(
            2,
            self.task.factors.state_width + len(self.task.goal_levels),
            dtype=self.model.dtype,
            device=self.device,
        )
        whole = policy if self.routes is None else torch.nn.Sequential(self.routes, policy)
        program = torch.export.export(
            whole, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},), strict=False
        )
        if path is not None:
            torch.export.save(program, path)
        return program

    def seek(self, reward: RewardFunction) -> None:
        """Plan for another reward from now on.

        Args:
            reward: A function of batches of (observation, action, next observation), as torch tensors.
        """
        named = inspect.isfunction(reward) and "<" not in reward.__qualname__  # lambdas all share one name
        self.reward, self.values_this_reward = reward, named and name_of(reward) == self.config.reward
        self.refresh()

    def chooser(self, seed: int, plan: bool = True, aim: Goal | None = None) -> Chooser:
        """`act` for many episodes at once, on flat rows.

        Args:
            seed: The seed of the planner's random draws.
            plan: Whether to plan, or to ask the policy alone.
            aim: A stated goal, in place of the task's own aim.

        Returns:
            A function from a batch of situations to an action row for each.
        """
        generator = Generator(self.device).manual_seed(seed)
        if not self.fitted:
            return random_chooser(self, generator)
        if plan:
            simulator = self.cached(
                ("simulator", aim and tuple(aim.columns)), lambda: simulator_for(self, aim)
            )
        choose = controller_for(self, simulator, generator, aim is None) if plan else policy_chooser(self)
        return choose if aim is not None or self.routes is None else self.routes.guiding(choose)

    def _pose(
        self, observation: Any, goal: Any, is_new: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Goal | None]:
        """The state row, the goal row, and the stated goal if there is one."""
        state, wanted = self._encode(observation, is_new)
        if goal is None:
            return state, wanted, None
        if (
            isinstance(codec := self.task.present.states, MatchedCodec)
            and codec.reorders
            and not isinstance(goal, Mapping)
        ):
            raise InputError("the log has its columns in another order, so give the goal as a dict by factor")
        aim, wanted = stated_goal(self.task, goal, self.model.spread)
        return state, wanted, aim

    def _action_rows(self, actions: Any, name: str) -> np.ndarray:
        try:
            return np.array([self.task.actions.encode(action) for action in _each(actions, name)])
        except (ValueError, TypeError) as error:
            raise InputError(f"{error}; {name} should be a sequence with an action for each step") from None

    def _encode(self, observation: Any, is_new: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The state row and the goal row. The latest observation means the same step, unless it `is_new`."""
        (state, goal), latest = self._at_rest(observation), self._latest
        if latest is None or self.task.past is None:
            return state, goal
        seen = slice(self.task.past.columns.start)
        if not is_new and np.array_equal(state[seen], latest.state[seen]):
            return latest.state, goal
        return self.task.following(latest.state, latest.action, state), goal

    def _at_rest(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        try:
            return self.task.encode(observation)
        except (ValueError, TypeError) as error:
            if isinstance(observation, tuple) and observation and isinstance(observation[-1], dict):
                raise InputError(
                    "pass the observation alone, not the tuple that reset or step returns"
                ) from None
            raise InputError(f"{error}; pass one observation, as the environment gives it") from None

    def _mask(self, state: np.ndarray, given: Any) -> np.ndarray | None:
        """The mask that the caller gave, or else the one that training makes likely."""
        if (mask := read_mask(given, self.task.actions)) is None:
            return likely_mask(self, state)
        check_mask(mask, self.task.actions.levels)
        return mask

    def __repr__(self) -> str:
        return f"<Agent: {self.config.method}, {len(self.graph.edges)} edges>"


def _each(values: Any, name: str) -> list[Any]:
    """The items of a sequence, the rows of a data frame, or those of a dict of sequences."""
    try:
        if hasattr(values, "iterrows"):
            items = values.to_dict("records")
        elif isinstance(values, Mapping):
            columns = [_each(column, name) for column in values.values()]
            items = [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]
        else:
            items = [] if isinstance(values, str) else list(values)
    except (TypeError, ValueError):
        items = []
    if not items:
        raise InputError(
            f"{name} should be a sequence with an item for each step, or a dict of such sequences"
        )
    return items


def _count(samples: int) -> int:
    if not isinstance(samples, int | np.integer) or samples < 1:
        raise InputError(f"samples must be a whole number of at least 1, got {samples!r}")
    return int(samples)


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, "question"))


def _flagged(answer: Answer) -> Answer:
    if answer.warnings:
        warnings.warn(answer.warnings[0], OutsideDataWarning, stacklevel=3)
    return answer
