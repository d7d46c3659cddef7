"""Transitions in, graph out, by any method. `series.search` adds the lags and the checks of a log."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.special import expit, logit

from grader.core.errors import InputError
from grader.core.graph import Edge, Graph, edge_mask
from grader.core.streams import global_streams
from grader.core.transitions import Transitions
from grader.discovery.base import Discovery, checked_answer, overrides
from grader.discovery.data import DiscoveryData, Variables, read_only
from grader.discovery.redundancy import Redundancy, find_copies, find_policies
from grader.discovery.settings import DiscoverySettings

MIN_ROWS = 5
MAX_VALUES = 2**27  # rows times cause columns
LEAST_DOUBT = 1e-12  # keeps the evidence finite where a method answers with exactly 0 or 1


# Whatever mode the caller is in, a method works at full precision and may train a network.
@torch.inference_mode(False)
@torch.enable_grad()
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
    method: Discovery | None = None,
) -> Graph:
    """Find the probability of each edge from one step to the next, as a pure function of the arguments.

    Args:
        data: The steps to learn from.
        settings: The method, and its settings.
        seed: The seed for subsamples, and for any draws that the method makes.
        require: Edges that are known to be present, as (cause, effect) names.
        forbid: Edges that are known to be absent.
        start: A graph to begin the search from. The data can overturn any of its edges, either way.
        effects: The indices of the effects to find the parents of, or None for all. The other columns of the
            graph are left at 0. A column does not depend on which others are asked for, so a joint method
            still decides the whole graph.
        device: Where torch does its work.
        method: An instance to use in place of the one that the settings would build.

    Returns:
        The graph, with the evidence for each edge, its marks, and `info` on how it was found.

    Raises:
        InputError: If the data is too small or too large, if `require` and `forbid` are at odds, or if the
            method cannot be built or gives a malformed answer.
    """
    names, effect_names, rows = data.factors.causes.names, data.factors.effects.names, len(data)
    required, forbidden, warm = (
        edge_mask(names, effect_names, edges) for edges in (require, forbid, start.edges if start else ())
    )
    for cause, effect in np.argwhere(required & forbidden):
        raise InputError(f"{names[cause]} -> {effect_names[effect]} is both required and forbidden")
    method, asked = method or settings.build(), list(range(len(effect_names)) if effects is None else effects)
    _check(method, settings.method, data)

    if (np.diff(data.episodes) < 0).any():
        data = data.take(np.argsort(data.episodes, kind="stable"))
    with global_streams(seed):
        data = method.select_rows(data, settings, seed)
    causes = Variables(data.factors.causes, data.inputs)
    targets = Variables(data.factors.effects, data.targets)
    redundancy = Redundancy(names, find_copies(causes), find_policies(data, settings.edge_cost, seed, device))

    allowed = causes.varies[:, None] & ~forbidden
    # Of exact copies, one is a candidate: a required one, the effect itself, one in the start, or the first.
    rank = allowed * (1 + 4 * required + 2 * np.equal.outer(names, effect_names) + warm)
    candidates = allowed & targets.varies & (required | redundancy.preferred(rank))
    if not overrides(method, "find_edges"):
        candidates &= np.isin(np.arange(len(effect_names)), asked)
    arrays = data.episodes, candidates, required & candidates, (required | warm) & candidates
    episodes, open_edges, known, begin = map(read_only, arrays)
    given = DiscoveryData(causes, targets, episodes, open_edges, known, begin, settings, seed, str(device))
    answers = _ask(method, given)

    probability, evidence = np.zeros(required.shape), np.full(required.shape, np.nan)
    marks: dict[Edge, tuple[str, str]] = {}
    for index in asked:
        if candidates[:, index].any():
            chance, nats = _weigh(method, answers[:, index], candidates[:, index], redundancy, settings)
            tested = allowed[:, index]
            probability[tested, index], evidence[tested, index] = chance[tested], nats[tested]
        probability[required[:, index], index] = 1
        parents = allowed[:, index] & (probability[:, index] > settings.threshold)
        doubts = redundancy.doubts(parents, allowed[:, index])
        marks |= _marks(given, index, required[:, index], forbidden[:, index], doubts)

    info = {
        "method": settings.method,
        "rows": rows,
        "seed": int(seed),
        "subsample": method.subsample_size(given, rows),
        "constants": [name for name, varies in zip(names, causes.varies, strict=True) if not varies],
        "indistinguishable": redundancy.pairs(),
    }
    return Graph(names, effect_names, probability, evidence, settings.threshold, marks, info)


def _check(method: Discovery, name: str, data: Transitions) -> None:
    """Refuse, before any work, a method that cannot answer and data that it cannot take."""
    if not (overrides(method, "find_parents") or overrides(method, "find_edges")):
        raise InputError(f"discovery.method {name} must override find_parents or find_edges")
    rows, columns = data.inputs.shape
    if rows < MIN_ROWS:
        raise InputError(f"discovery needs at least {MIN_ROWS} transitions, got {rows}")
    if (limit := method.max_columns) is not None and columns > limit:
        raise InputError(f"method {name!r} takes at most {limit} state and action columns, got {columns}")
    if rows * columns > MAX_VALUES:
        raise InputError(
            f"discovery takes at most {MAX_VALUES // columns:,} rows of {columns} columns, got {rows:,}"
        )


def _ask(method: Discovery, data: DiscoveryData) -> np.ndarray:
    """The method's checked answer, [causes, effects]."""
    with global_streams(data.seed):
        method.prepare(data)
        answer = method.find_edges(data) if data.candidates.any() else np.zeros(data.candidates.shape)
    return checked_answer(method, "find_edges", answer, data.candidates)


def _weigh(
    method: Discovery,
    answer: np.ndarray,
    candidates: np.ndarray,
    redundancy: Redundancy,
    settings: DiscoverySettings,
) -> tuple[np.ndarray, np.ndarray]:
    """The probability and the evidence of each cause, from a method's answer for one effect."""
    evidence = answer
    if not method.gives_evidence:
        evidence = candidates * (logit(answer.clip(LEAST_DOUBT, 1 - LEAST_DOUBT)) + settings.edge_cost)
    # A copy that was left out shares the evidence against its twin, but not the evidence for it.
    evidence = np.where(candidates, evidence, np.minimum(redundancy.copies @ evidence, 0))
    probability = expit(evidence - settings.edge_cost)
    return probability if method.gives_evidence else np.where(candidates, answer, probability), evidence


def _marks(
    data: DiscoveryData, index: int, required: np.ndarray, forbidden: np.ndarray, doubts: dict[int, str]
) -> dict[Edge, tuple[str, str]]:
    """The status and the note of each edge into one effect that the data did not simply decide."""
    effect, effect_varies, marks = data.effects.names[index], data.effects.varies[index], {}
    for cause, name in enumerate(data.causes.names):
        if required[cause] or forbidden[cause]:
            marks[name, effect] = "required" if required[cause] else "forbidden", ""
        elif not (data.causes.varies[cause] and effect_varies):
            marks[name, effect] = "constant", f"{name if effect_varies else effect} never changes"
        elif cause in doubts:
            marks[name, effect] = "cannot tell", doubts[cause]
    return marks
