"""Action masks: which values of each categorical action column an environment allows in its present state.

A mask is one row of Booleans, with the values of all those columns end to end, as `action_masks()` gives them
in Stable-Baselines3's convention.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.core.codec import Codec
from grader.core.errors import InputError


def read_mask(mask: Any, actions: Codec) -> np.ndarray | None:
    """Flatten a mask as an environment gives it.

    Args:
        mask: One array, or an array for each action column in a tuple or a dict. None allows everything.
        actions: The codec of the action space.

    Returns:
        A Boolean for each value of each categorical column, or None.
    """
    if mask is None or not (levels := actions.levels).any():
        return None
    row = np.concatenate(_arrays(mask, actions.tree)) != 0
    if len(row) != levels.sum():
        raise InputError(
            f"the action mask has {len(row)} entries, but should have {levels.sum()}: "
            "one for each value of each categorical action column"
        )
    return row


def allows_something(mask: np.ndarray, levels: np.ndarray) -> bool:
    """Whether `mask` allows some value of every categorical column. `levels` is as for `read_mask`."""
    counts = levels[levels > 0]
    return bool(np.logical_or.reduceat(mask, counts.cumsum() - counts).all())


def check_mask(mask: np.ndarray, levels: np.ndarray) -> None:
    """Refuse a `mask` that allows no action. `levels` is as for `read_mask`."""
    if not allows_something(mask, levels):
        raise InputError("the action mask allows no action, though the episode has not ended")


def nearest_allowed(actions: Tensor, allowed: Tensor, levels: list[int]) -> Tensor:
    """Replace each forbidden value by the next allowed one, counting on round the end.

    Plans and real steps use this same rule, so a planner need not know of masks.

    Args:
        actions: [..., action columns].
        allowed: Masks, [..., values].
        levels: The number of values of each action column; 0 for a continuous one.

    Returns:
        Actions of the same shape. Where a mask allows nothing, the action stays as it was.
    """
    columns = list(actions.unbind(-1))
    for column, own in enumerate(allowed.split(levels, -1)):
        if count := levels[column]:
            distance = (torch.arange(count, device=actions.device) - columns[column][..., None]) % count
            columns[column] = (distance + count * ~own).argmin(-1).to(actions.dtype)
    return torch.stack(columns).movedim(0, -1)


def obey(action: np.ndarray, mask: np.ndarray | None, levels: np.ndarray) -> np.ndarray:
    """`nearest_allowed` for one NumPy `action` that is about to be taken. A `mask` of None allows any."""
    if mask is None:
        return action
    check_mask(mask, levels)
    return nearest_allowed(torch.tensor(action), torch.tensor(mask), levels.tolist()).numpy()


def _arrays(mask: Any, tree: Any = None) -> list[np.ndarray]:
    """The parts of a mask in the order of the action space's `tree`, whatever order a dict has."""
    if isinstance(mask, dict):
        if not isinstance(tree, dict) or mask.keys() - tree.keys():
            raise InputError(f"the action mask has the keys {list(mask)}, which the action space lacks")
        return [array for key in tree if mask.get(key) is not None for array in _arrays(mask[key], tree[key])]
    if isinstance(mask, list | tuple):
        branches = tree if isinstance(tree, tuple) and len(tree) == len(mask) else [None] * len(mask)
        return [
            a
            for part, own in zip(mask, branches, strict=True)
            if part is not None
            for a in _arrays(part, own)
        ]
    return [np.ravel(mask)]
