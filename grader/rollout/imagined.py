"""A run's world model as a Gymnasium environment."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from grader.agent import Agent
from grader.control.explanation import likely_mask
from grader.control.payoff import goal_rewards, learned_outcomes, payoff
from grader.control.rewards import RewardFunction
from grader.control.stated_goal import stated_goal
from grader.core.errors import InputError, unknown
from grader.core.factors import squared
from grader.core.task import ACHIEVED
from grader.models.predictor import Predictor

USUAL_STEPS = 200


class Imagined(gymnasium.Env):
    """Episodes begin as real ones did. Steps have the model's noise, and stay in the range it has seen."""

    def __init__(
        self,
        agent: Agent,
        reward: RewardFunction | None = None,
        goal: Any = None,
        max_steps: int | None = None,
    ) -> None:
        if not agent.fitted:
            raise InputError("this agent has learned no model, so nothing can be imagined")
        if reward is not None and goal is not None:
            raise InputError("give a reward or a goal, not both")
        self.agent, self.task, self.factors = agent, agent.observed_task, agent.task.present.declared
        self.reward = agent.reward if reward is None and goal is None else reward
        self.max_steps = max_steps or self.task.time_limit or USUAL_STEPS
        self.observation_space, self.action_space = self.task.states.space(), self.task.actions.space()
        if self.task.goals is not None:
            goals = self.task.goals.space()
            self.observation_space = spaces.Dict(
                {"observation": self.observation_space, ACHIEVED: goals, "desired_goal": goals}
            )
        self._stated = None if goal is None else stated_goal(agent.task, goal, agent.model.spread)
        replay = agent.replay.online() or agent.replay
        self._starts = replay.take(replay.elapsed == replay.elapsed.min())
        seen = np.vstack([replay.states, replay.next_states])
        self._range = np.nanmin(seen, 0), np.nanmax(seen, 0)
        self._predictor, self._dtype = agent.predictor(), agent.model.dtype

    @cached_property
    @torch.no_grad()
    def _predict(self) -> Predictor:
        """Made at the first step, so that until then the environment can be copied and pickled."""
        return self._predictor.bind()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Begin as a real episode did, or from `options["observation"]`."""
        for key in (options or {}).keys() - {"observation"}:
            raise unknown("option of reset", key, ["observation"])
        super().reset(seed=seed)
        self._generator = torch.Generator(self.agent.device).manual_seed(int(self.np_random.integers(2**31)))
        row, self._elapsed = self.np_random.integers(len(self._starts)), 0
        self._state, self._goal = self._starts.inputs[row, : len(self._range[0])], self._starts.goals[row]
        task = self.task
        if options:
            self._state, self._goal = task.encode(options["observation"])
            task = task.admitting(self._state[None], self._goal[None])
        # From a start beyond the range that was seen, steps may lead back to it.
        self._limits = np.minimum(self._range[0], self._state), np.maximum(self._range[1], self._state)
        return task.decode(self._state, self._goal), self._mask_info()

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        task, goal, before = self.task, self.agent.goal, self._state
        action = task.actions.encode(action).clip(task.actions.low, task.actions.high)
        inputs = torch.tensor(
            np.concatenate([before, action])[:, None], dtype=self._dtype, device=self.agent.device
        )
        after, info = before.copy(), {}
        after[self._predictor.columns.tolist()] = self._predict(inputs).draw(self._generator)[:, 0].tolist()
        after = task.following(before, action, after.clip(*self._limits))
        if goal is not None:
            after[task.states.width :] = goal.achieved(after)
        step, luck = (before[None], action[None], after[None]), self.np_random.random(1)
        paid = payoff(self.agent, step, self._goal[None], luck, self.reward)
        reward, ended = np.nan_to_num(paid.rewards[0]), bool(paid.ended[0])
        self._state, self._elapsed = after, self._elapsed + 1
        observation = task.decode(after, self._goal)
        if self._stated is not None:
            aim, wanted = self._stated
            reward = -np.sqrt(
                squared(aim.achieved(after) - wanted, task.factors.effects.levels[aim.columns]).sum()
            )
            # The task's own goal ends nothing.
            ended = bool(luck[0] < learned_outcomes(self.agent, *step)[1][0])
        elif goal is not None and self.reward is None:
            info["is_success"] = bool(paid.success[0])
        return observation, float(reward), ended, self._elapsed >= self.max_steps, info | self._mask_info()

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        """The environment's own test if the agent was given it, or else the one that was learned."""
        if self.task.goals is None:
            raise InputError("this task has no goals")
        rows = [self.task.goals.encode_batch(goals) for goals in (achieved, desired)]
        shape = np.broadcast_shapes(*(own.shape for own in rows))
        pairs = (np.broadcast_to(own, shape).reshape(-1, shape[-1]) for own in rows)
        return goal_rewards(self.agent, *pairs).reshape(shape[:-1])

    def _mask_info(self) -> dict[str, Any]:
        mask = likely_mask(self.agent, self._state)
        return {} if mask is None else {"action_mask": mask.astype(np.int8)}
