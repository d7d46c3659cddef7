"""The one entry point of discovery: transitions in, graph out."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.special import expit, logit

from grader.discovery.bayes import bayes_evidence
from grader.discovery.causes import Causes, row_ids
from grader.discovery.effect import Column, Effect
from grader.discovery.pc import pc_evidence
from grader.discovery.redundancy import Redundancy, find_copies, find_policies
from grader.discovery.score import score_evidence
from grader.discovery.settings import DiscoverySettings
from grader.discovery.views import Views
from grader.errors import InputError
from grader.graph import Edge, Graph, edge_mask
from grader.transitions import Transitions

MIN_ROWS = 5
MAX_COLUMNS = {"bayes": 1024, "score": 512}
MAX_PC_COLUMNS = 64
MAX_VALUES = 2**27  # rows times cause columns
MAX_RCIT_ROWS = 50_000
ENOUGH_ROWS, MANY_REPEATS = 512, 20


@torch.inference_mode()
@torch.autocast("cpu", enabled=False)
@torch.autocast("cuda", enabled=False)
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
    """The probability of each edge, as a pure function of the arguments.

    The search begins at `start`, which the data can overturn either way. `effects` limits the work to those
    columns of the graph, and leaves the others at 0; a column does not depend on which others are asked for.
    """
    names, effect_names = data.factors.causes.names, data.factors.effects.names
    required, forbidden, warm = (
        edge_mask(names, effect_names, edges) for edges in (require, forbid, start.edges if start else ())
    )
    for cause, effect in np.argwhere(required & forbidden):
        raise InputError(f"{names[cause]} -> {effect_names[effect]} is both required and forbidden")
    _check_size(data, settings.method)
    rows, data = len(data), _rows_to_use(data, settings, seed)
    data, noise_free = _without_repeats(data) if settings.method == "bayes" else (data, False)

    price, causes = -float(logit(settings.prior)), Causes(data, torch.device(device))
    views = Views(causes, seed, noise_free, settings.sceptical)
    redundancy = Redundancy(names, find_copies(causes), find_policies(data, price, seed, causes.device))
    weigh = {"bayes": bayes_evidence, "score": score_evidence}.get(settings.method)
    weigh = weigh or partial(pc_evidence, settings=settings)

    probability, evidence = np.zeros(required.shape), np.full(required.shape, np.nan)
    marks: dict[Edge, tuple[str, str]] = {}
    for index in range(len(effect_names)) if effects is None else effects:
        allowed, must = causes.varies & ~forbidden[:, index], required[:, index]
        effect = _effect(data, index, allowed, must, warm[:, index], redundancy)
        if effect.columns and allowed.any():
            found = np.where(effect.candidates, weigh(views, effect, price), 0)
            # A copy that was left out shares the evidence against its twin, and adds nothing to that for it.
            found = np.where(effect.candidates, found, np.minimum(redundancy.copies @ found, 0))
            evidence[allowed, index] = found[allowed]
            probability[allowed, index] = expit(found - price)[allowed]
        probability[must, index] = 1

        notes = redundancy.doubts(allowed & (probability[:, index] > settings.threshold), allowed)
        for cause, name in enumerate(names):
            edge = name, effect_names[index]
            if must[cause] or forbidden[cause, index]:
                marks[edge] = "required" if must[cause] else "forbidden", ""
            elif not (causes.varies[cause] and effect.columns):
                marks[edge] = "constant", f"{name if effect.columns else edge[1]} never changes"
            elif cause in notes:
                marks[edge] = "cannot tell", notes[cause]

    if settings.method != "bayes":
        subsample = len(data) if len(data) < rows else None
    else:
        sampled = views.sample_size < len(data) and not data.factors.effects.levels.all()
        subsample = views.sample_size if sampled else None
    info = {
        "method": settings.method,
        "rows": rows,
        "seed": int(seed),
        "subsample": subsample,
        "constants": [name for name, varies in zip(names, causes.varies, strict=True) if not varies],
        "indistinguishable": redundancy.pairs(),
    }
    return Graph(names, effect_names, probability, evidence, settings.threshold, marks, info)


def _check_size(data: Transitions, method: str) -> None:
    rows, columns = data.inputs.shape
    if rows < MIN_ROWS:
        raise InputError(f"discovery needs at least {MIN_ROWS} transitions, got {rows}")
    if columns > (limit := MAX_COLUMNS.get(method, MAX_PC_COLUMNS)):
        raise InputError(f"method {method!r} takes at most {limit} state and action columns, got {columns}")
    if rows * columns > MAX_VALUES:
        raise InputError(
            f"discovery takes at most {MAX_VALUES // columns:,} rows of {columns} columns, got {rows:,}"
        )


def _rows_to_use(data: Transitions, settings: DiscoverySettings, seed: int) -> Transitions:
    """Each episode's rows together, and for the kernel tests a subsample of them."""
    if (np.diff(data.episodes) < 0).any():
        data = data.take(np.argsort(data.episodes, kind="stable"))
    if limit := {"kci": settings.max_rows, "rcit": MAX_RCIT_ROWS}.get(settings.method):
        data = data.take(np.sort(np.random.default_rng(seed).permutation(len(data))[:limit]))
    return data


def _without_repeats(data: Transitions) -> tuple[Transitions, bool]:
    """If repeated steps always end alike, they add nothing: keep few, and say so where they were many."""
    ids = row_ids(data.inputs)
    if (distinct := int(ids.max()) + 1) == len(data):
        return data, False
    order = np.argsort(ids, kind="stable")
    first = np.searchsorted(ids[order], ids[order])
    if (data.targets[order] != data.targets[order[first]]).any():
        return data, False
    kept = np.sort(order[np.arange(len(data)) - first < max(2, ENOUGH_ROWS // distinct)])
    return data.take(kept), len(data) - distinct >= max(MANY_REPEATS, len(data) / 25)


def _effect(
    data: Transitions,
    index: int,
    allowed: np.ndarray,
    required: np.ndarray,
    warm: np.ndarray,
    redundancy: Redundancy,
) -> Effect:
    """Of copies, one is a candidate: a required one, the effect itself, one in the start, or the first."""
    itself = (np.arange(len(allowed)) == index) & (index < len(data.factors.state))
    candidates = allowed & (required | redundancy.preferred(allowed * (1 + 4 * required + 2 * itself + warm)))
    itself &= candidates
    side = data.factors.effects
    columns = [
        Column(
            data.targets[:, column].astype(np.float64),
            data.inputs[:, column].astype(np.float64) if itself.any() else None,
            side.levels[column] > 0,
        )
        for column in side.columns[index]
    ]
    columns = [column for column in columns if np.ptp(column.after) > 0]
    return Effect(columns, candidates, required & candidates, (required | warm) & candidates, itself)
