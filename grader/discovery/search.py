"""The one entry point of discovery: transitions in, graph out."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.special import expit, logit

from grader.discovery.bayes import describe, weigh
from grader.discovery.causes import Causes
from grader.discovery.views import Views
from grader.discovery.settings import DiscoverySettings
from grader.errors import InputError
from grader.graph import Edge, Graph, edge_mask
from grader.transitions import Transitions


def find_graph(
    data: Transitions,
    settings: DiscoverySettings,
    *,
    seed: int = 0,
    require: Iterable[Edge] = (),
    forbid: Iterable[Edge] = (),
    start: Graph | None = None,
    effects: Sequence[int] | None = None,
    device: str | torch.device = "cpu",
) -> Graph:
    side = data.factors.causes
    names = side.names, data.factors.effects.names
    required, forbidden = edge_mask(*names, require), edge_mask(*names, forbid)
    for cause, effect in np.argwhere(required & forbidden):
        raise InputError(f"{names[0][cause]} -> {names[1][effect]} is both required and forbidden")
    warm = edge_mask(*names, start.edges if start else ())
    varying = np.ptp(data.inputs, axis=0) > 0
    alive = np.bincount(side.owner, varying) > 0
    odds = float(logit(settings.prior))
    views = Views(Causes(data, varying, torch.device(device)), seed)
    evidence = np.full(required.shape, np.nan)
    for effect in range(len(names[1])) if effects is None else effects:
        candidates = alive & ~forbidden[:, effect]
        if candidates.any():
            itself = candidates & (np.arange(len(alive)) == effect) & (effect < len(data.factors.state))
            columns = [
                (
                    data.targets[:, c],
                    data.inputs[:, c] if itself.any() else None,
                    data.factors.effects.levels[c] > 0,
                )
                for c in data.factors.effects.columns[effect]
            ]
            description = describe(
                views, columns, (required | warm)[:, effect] & candidates, candidates, itself, -odds
            )
            evidence[candidates, effect] = weigh(description, required[:, effect], -odds)[candidates]
    probability = np.where(required, 1.0, np.nan_to_num(expit(odds + evidence)))
    info = {"method": settings.method, "rows": len(data), "seed": seed}
    return Graph(*names, probability, evidence, settings.threshold, {}, info)
