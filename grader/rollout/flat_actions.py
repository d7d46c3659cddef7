"""Any action space as one of the two that Stable-Baselines3 takes."""

from math import prod

import numpy as np
from gymnasium import spaces

from grader.core.codec import MAX_LEVELS, Codec
from grader.core.errors import InputError


def action_space(actions: Codec) -> spaces.Box | spaces.Discrete:
    """A Box from -1 to 1 if the `actions` are continuous, or else a Discrete space of all combinations."""
    if not actions.levels.any():
        return spaces.Box(-1, 1, (actions.width,))
    if not actions.levels.all():
        raise InputError("model-free learning needs actions that are all continuous or all categorical")
    if (combinations := prod(actions.levels.tolist())) > MAX_LEVELS:
        raise InputError(
            f"DQN rates every action, and there are {combinations:,}; the limit is {MAX_LEVELS:,}"
        )
    return spaces.Discrete(combinations)


def action_rows(actions: Codec, chosen: np.ndarray) -> np.ndarray:
    """The rows of the codec `actions` that `chosen`, a batch in `action_space(actions)`, stands for."""
    if actions.levels.any():
        return np.stack(np.unravel_index(chosen, actions.levels.tolist()), axis=1).astype(float)
    return actions.low + (chosen + 1) / 2 * (actions.high - actions.low)
