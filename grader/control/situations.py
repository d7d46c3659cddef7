"""What a chooser of actions is asked about, and the policy's answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from grader.control.knowledge import Knowledge


@dataclass(eq=False)
class Situation:
    """Where one episode stands, and the plan that it is following."""

    state: np.ndarray
    goal: np.ndarray
    mask: np.ndarray | None = None  # the actions that are allowed now; None for all
    time_limit: int | None = None
    elapsed: int = 0
    plan: Tensor | None = field(default=None, repr=False)
    planned_at: int = 0
    prefers_policy: bool = False  # the plan did not beat it
    pause: int = 0  # further steps for which the policy then acts alone; doubles while offsets gain nothing
    expected: tuple[int, np.ndarray] | None = field(default=None, repr=False)  # a step, and the state at it
    latest: np.ndarray | None = field(default=None, repr=False)  # the state and the action that led to that

    @property
    def remaining(self) -> Tensor:
        return torch.empty(0) if self.plan is None else self.plan[self.elapsed - self.planned_at :]


Chooser = Callable[[Sequence[Any]], np.ndarray]  # from situations to an action row for each


def masks_of(situations: Sequence[Situation], device: torch.device) -> Tensor | None:
    """Their action masks, [situations, values]; None if none has one."""
    known = next((s.mask for s in situations if s.mask is not None), None)
    if known is None:
        return None
    return torch.tensor(
        np.array([known | True if s.mask is None else s.mask for s in situations]), device=device
    )


@torch.no_grad()
def policy_actions(
    known: Knowledge, situations: Sequence[Situation], generator: Generator | None = None
) -> Tensor:
    """The likeliest allowed action of the policy of `known` in `situations`, or draws from a `generator`."""
    policy, dtype = known.policy, known.cached("dtype", lambda: known.model.dtype)
    assert policy is not None
    rows = (
        np.array([situation.state for situation in situations]),
        np.array([situation.goal for situation in situations]),
    )
    features = policy.encoder(*(torch.tensor(part, dtype=dtype, device=known.device) for part in rows))
    return policy.act(policy.choice(features, masks_of(situations, known.device)), generator)
