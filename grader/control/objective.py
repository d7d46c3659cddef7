"""What a step is worth: the reward or the goal that the value, the policy and the plans all serve."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from grader.control.goals import Goal
from grader.control.knowledge import Knowledge
from grader.control.rewards import ask_reward


class GoalScore:
    """How well states meet goals, from 0 to 1, by the learned `goal`, on a `device`."""

    def __init__(self, goal: Goal, device: torch.device) -> None:
        self.goal, self.test = goal, goal.test and goal.test.to(device)

    def __call__(self, achieved: Tensor, desired: Tensor) -> Tensor:
        """From [rows, columns] of `achieved` and `desired` goals, to [rows]."""
        if self.test is not None:
            score = self.test(achieved, desired)
            return score.square() if self.goal.graded else score  # squaring sharpens the peak at the goal
        if self.goal.counts_matches:
            return (achieved == desired).float().mean(1)
        distance = (achieved - desired).square().sum(1).sqrt().float()
        if self.goal.graded:
            return (1 + 3 * distance / self.goal.scale).reciprocal()
        return (distance <= (self.goal.radius or 0) + 1e-6).float()


class Objective:
    """Pays for real or imagined steps on behalf of `known`.

    For a goal, values run from 0, after a failure, to 1, for being at the goal for good. Otherwise they are
    discounted sums of the user's reward function or the environment's reward.
    """

    def __init__(self, known: Knowledge) -> None:
        self.known, self.discount, self.goal = known, known.discount, None if known.reward else known.goal
        self.score = GoalScore(self.goal, known.device) if self.goal else None
        self.may_end = known.task.factors.outcome[1].name in known.model_graph.effects
        self.caution = known.caution if known.config.planner.supported else None
        if self.goal is not None:
            self.weights, self.bias = (
                known.as_tensor(np.array(part)) for part in (self.goal.weights, self.goal.bias)
            )

    @cached_property
    def least_change(self) -> Tensor:
        """For each goal column, the jitter that is no change."""
        return self.known.as_tensor(self.known.replay.online().least_changes()[-len(self.bias) :])

    def achieved(self, states: Tensor) -> Tensor:
        """The goals that [..., columns] of `states` achieve."""
        return states @ self.weights.T + self.bias

    def predict(self, states: Tensor, actions: Tensor, next_states: Tensor) -> tuple[Tensor, Tensor]:
        """For each step: its reward if it goes on and if it ends, [rows, 2], and the chance that it ends."""
        known = self.known
        if self.may_end or not (self.goal or known.reward):
            rewards, chance = known.outcomes(states, actions, next_states)
        else:
            chance = torch.zeros(len(states), device=states.device)
            rewards = chance[:, None].expand(-1, 2)
        if known.reward is not None:
            rewards = self.given(states, actions, next_states)[:, None].expand(-1, 2)
        if self.caution is not None:
            return self.caution(states, actions, next_states, rewards, chance)
        return rewards, chance

    def given(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
        """The user's reward function on [rows, columns] of `states`, `actions` and `next_states`."""
        assert self.known.reward is not None
        return ask_reward(self.known.task, self.known.reward, states.T, actions.T, next_states.T).float()

    def pay(
        self, next_states: Tensor, goals: Tensor, rewards: Tensor, ended: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The reward and the ending of each step, for any goal.

        Args:
            next_states: Where the steps led, [rows, columns].
            goals: The goals to judge them by, if there are goals.
            rewards: What they paid otherwise.
            ended: Whether they ended their episodes, other than by reaching a goal.

        Returns:
            Their rewards, and whether they end their episodes.
        """
        if self.goal is None or self.score is None:
            return rewards, ended
        score = self.score(self.achieved(next_states), goals)
        if self.goal.graded or not self.goal.ends_episode:
            return (1 - self.discount) * score, ended
        return (score > 0.5).float(), ended | (score > 0.5)
