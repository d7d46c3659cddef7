"""Discovery among declared classes of objects, at a cost that does not grow with their number.

The steps of all members of a class are stacked, so that one search has the evidence of them all. Among the
causes, the nearest member stands for the rest of its class.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count, product
from typing import Any

import numpy as np

from grader.core.factors import Factor, Factors
from grader.core.graph import Edge, Graph, edge_mask
from grader.core.objects import Objects, position_columns
from grader.core.transitions import Transitions
from grader.discovery.search import MIN_ROWS, find_graph
from grader.discovery.settings import DiscoverySettings

ENOUGH_ROWS = 8192  # stacking goes on to this many, or to the number of steps if that is more
Roles = dict[Edge, list[tuple[int, int]]]  # for an edge among stacked factors, those that it stands for


def find_graph_by_class(
    data: Transitions,
    classes: Sequence[str],
    settings: DiscoverySettings,
    *,
    require: Iterable[Edge],
    forbid: Iterable[Edge],
    start: Graph,
    effects: Sequence[int],
    **options: Any,
) -> Graph:
    """`find_graph` among these `classes`.

    The edges of a role share its probability, and split its evidence.
    """
    if not classes:
        return find_graph(
            data, settings, require=require, forbid=forbid, start=start, effects=effects, **options
        )
    objects, causes, names = Objects(classes), data.factors.causes.names, data.factors.effects.names
    required, forbidden, begun = (edge_mask(causes, names, edges) for edges in (require, forbid, start.edges))
    probability, evidence = np.zeros(required.shape), np.full(required.shape, np.nan)
    marks, info = dict[Edge, tuple[str, str]](), dict[str, Any]()
    asked = {objects.kind(names[effect]) for effect in effects}
    for kind in dict.fromkeys(kind if kind in classes else None for kind in sorted(asked)):
        steps, roles = _stack(data, objects, kind)
        places = {role: tuple(np.transpose(own)) for role, own in roles.items() if role[1] in asked}
        if len(steps) < MIN_ROWS:
            continue
        known, barred, first = (
            [r for r, at in places.items() if m[at].all()] for m in (required, forbidden, begun)
        )
        wanted = [
            index
            for index, name in enumerate(steps.factors.effects.names)
            if name in asked and (name == kind or not kind)
        ]
        graph = find_graph(
            steps,
            settings,
            require=known,
            forbid=barred,
            start=Graph.certain(steps.factors, first),
            effects=wanted,
            **options,
        )
        for role, at in places.items():
            own = graph.causes.index(role[0]), graph.effects.index(role[1])
            probability[at], evidence[at] = graph.probability[own], graph.evidence[own] / len(at[0])
            marks |= {(causes[c], names[e]): graph.marks[role] for c, e in roles[role] if role in graph.marks}
        info = {"method": settings.method, "rows": len(data), "seed": graph.info["seed"]}
    for rule, mask in (("required", required), ("forbidden", forbidden)):
        marks |= {(causes[cause], names[effect]): (rule, "") for cause, effect in np.argwhere(mask)}
    return Graph(
        causes,
        names,
        np.where(required | forbidden, required, probability),
        evidence,
        settings.threshold,
        marks,
        info,
    )


def _stack(data: Transitions, objects: Objects, kind: str | None) -> tuple[Transitions, Roles]:
    """The steps of all members of the class `kind` or, for None, those of the effects that have no class.

    They have one factor for the effect's own member of each class, and one for the others.
    """
    factors, effects = data.factors, data.factors.effects.names
    receivers: Sequence[int | None] = objects.members(kind, effects) if kind else [None]
    groupings = [_groups(factors, objects, receiver) for receiver in receivers]
    # Every member has every role, unless its class has tags that another class lacks.
    sources = {
        name: group[0] for name, group in groupings[0].items() if all(name in own for own in groupings)
    }
    stacked, roles = _factors(factors, sources), defaultdict[Edge, list[tuple[int, int]]](list)
    inputs, targets, episodes = [], [], []
    for place, (receiver, groups) in enumerate(zip(receivers, groupings, strict=True)):
        columns = np.hstack([_nearest(data, objects, groups[name], receiver) for name in sources])
        after = np.take_along_axis(data.targets, columns[:, : stacked.state_width], 1)
        inputs.append(np.take_along_axis(data.inputs, columns, 1))
        targets.append(np.c_[after, data.targets[:, factors.state_width :]])
        episodes.append(len(receivers) * data.episodes + place)
        own = (
            [at for at, name in enumerate(effects) if not objects.tag(name)]
            if receiver is None
            else [receiver]
        )
        for name, effect in product(sources, own):
            roles[name, objects.kind(effects[effect])] += [(cause, effect) for cause in groups[name]]
    steps = Transitions(stacked, np.vstack(inputs), np.vstack(targets), np.concatenate(episodes))
    if kind in factors.sequences:
        steps = steps.take(steps.inputs[:, stacked.causes.columns[list(sources).index(kind)][-1]] > 0)
    kept = np.random.default_rng(0).permutation(len(steps))[: max(len(data), ENOUGH_ROWS)]
    return steps.take(np.sort(kept)), roles


def _groups(factors: Factors, objects: Objects, receiver: int | None) -> dict[str, list[int]]:
    """The causes that play each role for the state factor `receiver`, or for an effect with no class."""
    names, groups = factors.causes.names, dict[str, list[int]]()
    for cause, name in enumerate(names):
        kind = objects.kind(name)
        # The slots of two Sequences have like tags, but nothing to do with each other.
        same = (
            receiver is not None
            and objects.tag(name) == objects.tag(names[receiver])
            and (cause == receiver or kind not in factors.sequences)
        )
        groups.setdefault(kind if same or kind == name else f"other {kind}", []).append(cause)
    return dict(sorted(groups.items(), key=lambda group: (group[1][0] >= len(factors.state), group[0])))


def _nearest(data: Transitions, objects: Objects, group: list[int], receiver: int | None) -> np.ndarray:
    """For each step, the columns of the cause in `group` that is nearest to the `receiver`, or to the agent.

    Where there are no positions to compare, the causes take turns.
    """
    factors, side = data.factors, data.factors.causes
    columns = np.array([side.columns[cause] for cause in group])
    singles = [factor for factor in factors.state if not objects.tag(factor.name)]
    anchors = singles if receiver is None else [factors.state[receiver]]
    anchor = (
        position_columns(side.levels[columns[0]].tolist(), anchors) if group[0] < len(factors.state) else []
    )
    members = data.inputs[:, columns]
    distances = np.square(members[..., : len(anchor)] - data.inputs[:, None, anchor]).sum(2)
    if not anchor:
        distances += (np.arange(len(group)) + np.arange(len(data))[:, None]) % len(group)
    if objects.kind(side.names[group[0]]) in factors.sequences:
        distances[members[..., -1] == 0] = np.inf
    return columns[distances.argmin(1)]


def _factors(factors: Factors, sources: dict[str, int]) -> Factors:
    """Factors under new names, each like the cause in `sources`, in that order."""
    originals = (*factors.state, *factors.action)
    parts = (list[Factor](), list[Factor]())
    places = (count(), count())
    for name, cause in sources.items():
        is_action, original = cause >= len(factors.state), originals[cause]
        parts[is_action].append(
            replace(original, name=name, columns=tuple(next(places[is_action]) for _ in original.columns))
        )
    return Factors(tuple(parts[0]), tuple(parts[1]), factors.outcome)
