"""Letting the data overturn a class whose objects only look alike."""

import numpy as np
import torch

from grader.control.knowledge import Knowledge
from grader.core.rounds import Round
from grader.core.task import ACHIEVED
from grader.data.replay import Replay

FEWEST_ROWS, MOST_ROWS = 200, 1024
FEWEST_CHANGES = 20
UNLIKE = 4.0  # members whose spreads differ by this factor are different things
IDENTITY_MATTERS = 0.1  # the share of variance that is lost when members swap their own biases


def review_classes(known: Knowledge, steps: Replay, now: Round) -> None:
    """In the first half of a run, stop sharing in each inferred class of `known` that `steps` contradict.

    After that there would be too little time to learn its members anew.
    """
    model = known.model
    if model.network_of_objects is None or now.progress >= 0.5 or len(steps) < FEWEST_ROWS:
        return
    steps = steps.take(slice(None, None, len(steps) // MOST_ROWS + 1))
    kept = model.sharing.clone()
    settled = known.fitted and now.progress >= 0.2  # before this, members differ by chance
    for index, kind in enumerate(model.objects.classes):
        members = model.objects.members(kind, known.task.factors.causes.names)
        if kept[index] and kind not in known.task.factors.classes:
            kept[index] = _spread_alike(known, steps, members) and not (
                settled and _identity_matters(known, steps, members)
            )
    # An achieved goal that is state of its own grows with the objects, so no class could predict it.
    model.sharing.copy_(now.ranks.gather(kept.cpu() & (ACHIEVED not in known.model_graph.effects))[0])


def _spread_alike(known: Knowledge, steps: Replay, members: list[int]) -> bool:
    side = known.task.factors.causes
    columns = np.array([side.columns[member] for member in members])
    spreads = [steps.inputs[:, columns].std(0)]
    if columns.max() < known.task.factors.state_width:
        changes, moved = np.nan_to_num(steps.next_states - steps.states), steps.changes()
        sizes = np.abs(changes).sum(0) / moved.sum(0).clip(1)
        spreads.append(np.where(moved.sum(0) >= FEWEST_CHANGES, sizes, 0)[columns])
    spread = np.where(side.levels[columns] > 0, 0, spreads)
    return bool((spread.max(1) <= UNLIKE * np.where(spread > 0, spread, np.inf).min(1)).all())


@torch.no_grad()
def _identity_matters(known: Knowledge, steps: Replay, members: list[int]) -> bool:
    assert known.model.network_of_objects is not None
    predictor, identities = known.predictor(), known.model.network_of_objects.identities
    seen, errors = predictor.observed(known.as_tensor(steps.targets).T), []
    for shift in (1, -1):  # the second turn puts them back
        predict = predictor.bind(known.model.mask[..., None])
        errors.append(predict(known.as_tensor(steps.inputs).T).errors(seen).square().mean((0, 2)))
        identities[:, members] = identities[:, members].roll(shift, 1)
    # A continuous error is in units of its column's changes already. A category's changes may be rare.
    changes = np.maximum(steps.changes().sum(0), FEWEST_CHANGES) / len(steps)
    unit = errors[0].new_tensor(np.where(known.task.factors.causes.levels[: len(changes)], changes, 1))
    return bool((errors[1] > 1.5 * errors[0] + IDENTITY_MATTERS * unit[predictor.columns]).any())
