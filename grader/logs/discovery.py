"""`grader.discover`: from a log to its causal graph."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from grader.discovery.settings import DiscoverySettings
from grader.errors import InputError
from grader.graph import Edge, Graph
from grader.logs.encode import Log
from grader.logs.options import READ_OPTIONS, check_names
from grader.logs.read import read_log


def discover(
    states: Any,
    actions: Any = None,
    next_states: Any = None,
    *,
    seed: int = 0,
    require: Iterable[Edge] = (),
    forbid: Iterable[Edge] = (),
    device: str = "cpu",
    **options: Any,
) -> Graph:
    """Find which factors at one step cause which at the next.

    The data are arrays (factors s0, s1, ..., a0, ...), data frames, dicts from name to array, or lists of
    those with an item for each episode. `states` may also be a whole table, a file or a Minari dataset.
    `require` and `forbid` hold (cause, effect) names. The other keywords are the fields of `ReadOptions`,
    such as `types` and `episode`, and of `DiscoverySettings`, such as `method` and `threshold`.
    """
    check_names(options, [*READ_OPTIONS, *DiscoverySettings.model_fields])
    reading = {name: options.pop(name) for name in READ_OPTIONS if name in options}
    settings = DiscoverySettings.parse(options)
    log = read_log(states, actions, next_states, **reading)
    return graph_of(log, settings, seed=seed, require=require, forbid=forbid, device=device)


def graph_of(
    log: Log,
    settings: DiscoverySettings,
    *,
    seed: int,
    require: Iterable[Edge],
    forbid: Iterable[Edge],
    device: str,
) -> Graph:
    from grader.discovery.search import find_graph  # loads torch, which reading a log does not need

    required, forbidden = _pairs(require), _pairs(forbid)
    graph = find_graph(
        log.transitions, settings, seed=seed, require=required, forbid=forbidden, device=device
    )
    return replace(graph, info={**graph.info, "dropped": log.dropped})


def _pairs(edges: Iterable[Edge] | None) -> list[Edge]:
    listed = list(edges or ())
    for edge in listed:
        if not isinstance(edge, tuple | list) or len(edge) != 2:
            raise InputError(f'edges are a list of (cause, effect) pairs, as in [("u", "v")]; got {edge!r}')
    return [(cause, effect) for cause, effect in listed]
