"""Discovery among declared classes of objects, at a cost that does not grow with their number.

The steps of all members of a class are stacked, so that one search has the evidence of them all. Among the
causes, the nearest member stands for the rest of its class.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from grader.core.factors import Factor, Factors
from grader.core.graph import Edge, Graph, edge_mask
from grader.core.objects import Objects, position_columns
from grader.core.transitions import Transitions
from grader.discovery.search import MIN_ROWS, find_graph
from grader.discovery.settings import DiscoverySettings

ENOUGH_ROWS = 8192  # stacking goes on to this many, or to the number of steps if that is more


class Stack(NamedTuple):
    """The steps of one kind of effect.

    Attributes:
        steps: They have one factor for the effect's own member of each class, and one for the others.
        names: For each cause and each effect of that kind, the name that the cause has in `steps`.
    """

    steps: Transitions
    names: dict[Edge, str]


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

    The edges of one role share its probability, and divide its evidence.
    """
    if not classes:
        return find_graph(
            data, settings, require=require, forbid=forbid, start=start, effects=effects, **options
        )
    objects, sides = Objects(classes), (data.factors.causes.names, data.factors.effects.names)
    required, forbidden = (edge_mask(*sides, edges) for edges in (require, forbid))
    probability, evidence = np.zeros(required.shape), np.full(required.shape, np.nan)
    kinds = [objects.kind(name) if objects.tag(name) else None for name in sides[1]]
    info: dict[str, Any] = {}
    for kind in dict.fromkeys(kinds[effect] for effect in effects):
        steps, names = _stack(data, objects, kind)
        if len(steps) < MIN_ROWS:
            continue
        roles: dict[Edge, list[tuple[int, int]]] = {}
        for (cause, effect), name in names.items():
            if kind or sides[1].index(effect) in effects:
                roles.setdefault((name, kind or effect), []).append(
                    (sides[0].index(cause), sides[1].index(effect))
                )
        places = {role: tuple(np.transpose(own)) for role, own in roles.items()}
        begun = start.over(data.factors).mask
        graph = find_graph(
            steps,
            settings,
            require=[role for role, at in places.items() if required[at].all()],
            forbid=[role for role, at in places.items() if forbidden[at].all()],
            start=Graph.certain(steps.factors, [role for role, at in places.items() if begun[at].all()]),
            effects=sorted({steps.factors.effects.names.index(effect) for _, effect in places}),
            **options,
        )
        for (cause, effect), at in places.items():
            own = graph.causes.index(cause), graph.effects.index(effect)
            probability[at], evidence[at] = graph.probability[own], graph.evidence[own] / len(at[0])
        info = {"method": settings.method, "rows": len(data), "seed": graph.info["seed"]}
    return Graph(
        *sides, np.where(required | forbidden, required, probability), evidence, settings.threshold, info=info
    )


def _stack(data: Transitions, objects: Objects, kind: str | None) -> Stack:
    """The steps of all members of the class `kind` or, for None, those of the effects that have no class."""
    factors, side = data.factors, data.factors.causes
    receivers: Sequence[int | None] = objects.members(kind, side.names) if kind else [None]
    tables, names = [], dict[Edge, str]()
    for receiver in receivers:
        groups = _groups(factors, objects, receiver)
        chosen = {name: _nearest(data, objects, group, receiver) for name, group in groups.items()}
        effects = (
            [side.names[receiver]]
            if receiver is not None
            else [n for n in factors.effects.names if not objects.tag(n)]
        )
        names |= {
            (side.names[cause], effect): name
            for name, group in groups.items()
            for cause in group
            for effect in effects
        }
        tables.append((groups, chosen))
    # A member's row lacks nothing that another's has, unless its class has tags that the other classes lack.
    shared = {
        name: group[0] for name, group in tables[0][0].items() if all(name in groups for groups, _ in tables)
    }
    states = [name for name, cause in shared.items() if cause < len(factors.state)]
    inputs = [np.hstack([chosen[name] for name in shared]) for _, chosen in tables]
    targets = [np.hstack([chosen[name] for name in states]) for _, chosen in tables]
    steps = Transitions(
        _factors(factors, shared),
        np.vstack([np.take_along_axis(data.inputs, columns, 1) for columns in inputs]),
        np.vstack(
            [
                np.c_[np.take_along_axis(data.targets, own, 1), data.targets[:, factors.state_width :]]
                for own in targets
            ]
        ),
        np.concatenate([len(receivers) * data.episodes + place for place in range(len(receivers))]),
    )
    if kind in factors.sequences:
        steps = steps.take(steps.inputs[:, steps.factors.causes.columns[list(shared).index(kind)][-1]] > 0)
    kept = np.random.default_rng(0).permutation(len(steps))[: max(len(data), ENOUGH_ROWS)]
    return Stack(steps.take(np.sort(kept)), {edge: name for edge, name in names.items() if name in shared})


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
