"""Gymnasium's MuJoCo rewards as batched functions of a step, for zero-shot planning.

The real ones use the change in the torso's position, which is not observed. These use its mean velocity.
"""

from typing import Any


def hopper(observation: Any, action: Any, after: Any) -> Any:
    """Hopper's reward for each step in a batch, from `observation` by `action` to `after`."""
    return 1 + _progress(observation, after, 5) - 1e-3 * (action**2).sum(-1)


def walker(observation: Any, action: Any, after: Any) -> Any:
    """Walker2d's reward for each step in a batch, from `observation` by `action` to `after`."""
    return 1 + _progress(observation, after, 8) - 1e-3 * (action**2).sum(-1)


def half_cheetah(observation: Any, action: Any, after: Any) -> Any:
    """HalfCheetah's reward for each step in a batch, from `observation` by `action` to `after`."""
    return _progress(observation, after, 8) - 0.1 * (action**2).sum(-1)


def _progress(observation: Any, after: Any, column: int) -> Any:
    return (observation[..., column] + after[..., column]) / 2
