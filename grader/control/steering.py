"""Plans as offsets to the policy's actions. They keep its feedback, so a small error in a forecast fades."""

from dataclasses import replace

import torch
from torch import Tensor

from grader.control.imagination import Imagination
from grader.models.policy import Policy
from grader.planners.problem import Actions, Plan, Problem, Step

LEAST_SPREAD = 0.15  # an offset of 1 is the policy's own standard deviation, or this if that is less
REACH = 3.0


class Steering:
    """The policy of `guide` on its way to `goals`, [problems, columns], as something to steer.

    An offset has the policy's continuous columns and then its categorical ones. A categorical offset is 0 to
    follow the policy, or else one more than the category to take.
    """

    def __init__(self, guide: Imagination, goals: Tensor) -> None:
        assert guide.known.policy is not None
        self.guide, self.policy, self.goals = guide, guide.known.policy, goals
        self.offsets = guide.known.cached("offsets", lambda: _offsets(self.policy))

    def act(self, states: Tensor, goals: Tensor, offsets: Tensor) -> Tensor:
        """The action for each row of `states`, `goals` and `offsets`."""
        choice = self.guide.choice(states, goals)[1]
        numbers, picks = offsets.tensor_split([self.policy.continuous], 1)
        picked = picks[..., None] == 1 + torch.arange(choice.log_chances.shape[2], device=picks.device)
        return self.policy.act(
            choice._replace(
                mean=choice.mean + choice.log_std.exp().clamp(min=LEAST_SPREAD) * numbers,
                log_chances=choice.log_chances + 100 * picked,  # not enough to lift an action that is masked
            )
        )

    def pose(self, problem: Problem) -> Problem:
        """`problem` with offsets for its actions."""

        def step(state: Tensor, offsets: Tensor) -> Step:
            return problem.step(state, self._act_on_candidates(state, offsets))

        return replace(problem, actions=self.offsets, step=step)

    def actions(self, problem: Problem, plan: Plan, steps: int) -> Plan:
        """The actions that the first `steps` of a `plan` of offsets come to, on its path in `problem`."""
        state, actions = problem.start[:, None], list[Tensor]()
        for offsets in plan.actions[:, :steps, None].unbind(1):
            if actions:
                state = problem.step(state, actions[-1]).state
            actions.append(self._act_on_candidates(state, offsets).nan_to_num())
        return plan._replace(actions=torch.cat(actions, 1))

    def _act_on_candidates(self, state: Tensor, offsets: Tensor) -> Tensor:
        states = state[..., : self.guide.known.task.factors.state_width].flatten(0, 1)
        goals = self.goals.repeat_interleave(state.shape[1], 0)
        return self.act(states, goals, offsets.flatten(0, 1)).unflatten(0, state.shape[:2])


def _offsets(policy: Policy) -> Actions:
    levels = (0,) * policy.continuous + tuple(count + 1 for count in policy.levels)
    low, high = policy.middle.new_tensor([(0, n - 1) if n else (-REACH, REACH) for n in levels]).T
    return Actions(levels, low, high)
