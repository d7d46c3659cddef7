"""One table that holds every role: picking its states, actions and episode boundaries by name."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from grader.errors import InputError
from grader.logs.episodes import Steps, pair_arrays, pair_rows
from grader.logs.names import is_names, parse, select
from grader.logs.options import Names, ReadOptions
from grader.logs.sheet import Locator, Sheet

MARKERS = ("episode", "done", "time")
# The usual array names of offline RL datasets, D4RL's among them.
USUAL = {
    "state": ("observations", "observation", "obs", "states", "state"),
    "action": ("actions", "action", "acts"),
    "next_state": ("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
    "episode": ("episode", "episodes", "episode_id", "episode_ids"),
    "done": (
        "terminals",
        "timeouts",
        "terminations",
        "truncations",
        "terminated",
        "truncated",
        "dones",
        "done",
    ),
}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    column: Callable[[str], Any]  # a file's columns are read on demand
    locate: Locator = "row {}".format
    is_file: bool = True

    @classmethod
    def of(cls, data: pd.DataFrame | Mapping[Any, Any]) -> "Table":
        keys = {str(key): key for key in data}
        return cls([str(key) for key in data], lambda name: data[keys[name]], is_file=False)


def column_names(options: ReadOptions) -> list[str]:
    """Every name that the options ask a table for."""
    given = [options.state, options.action, options.next_state]
    given += [value for role in MARKERS if is_names(value := getattr(options, role))]
    return [part for names in given for _, parts in parse(names) for part in parts]


def pair_table(table: Table, options: ReadOptions) -> Steps:
    if table.is_file and options.state is None:
        options = _with_usual_names(table, options)
    markers = {
        role: _flat(select(value, table.header))
        for role in MARKERS
        if is_names(value := getattr(options, role))
    }
    action = select(options.action, table.header)
    others = [*_flat(action), *(name for names in markers.values() for name in names)]
    rest = [name for name in table.header if name and name not in others]
    state = select(rest if options.state is None else options.state, table.header, others)
    next_state = select(_expand(options.next_state, state), table.header)
    for name, count in Counter([*_flat(state), *_flat(action), *_flat(next_state)]).items():
        if count > 1:
            raise InputError(f"column {name!r} is named twice among the state, the action and the next state")
    if next_state:
        next_state = _regroup(_flat(next_state), state)
    placed: dict[str, Any] = {role: {n: table.column(n) for n in names} for role, names in markers.items()}
    options = replace(options, **placed)

    states, actions, next_states = (_gather(table, groups) for groups in (state, action, next_state))
    # In a file, one array that holds the whole state is not one factor: its columns are s0, s1, ...
    if table.is_file and len(_flat(state)) == 1 and _is_array(*states.values()):
        return pair_arrays(_bare(states), _bare(actions), _bare(next_states), options)
    roles = {"states": states, "actions": actions, "next states": next_states}
    sheets = [replace(Sheet.of(part, role), locate=table.locate) for role, part in roles.items()]
    return pair_rows(sheets[0], sheets[1], sheets[2] if next_state else None, options)


def _with_usual_names(table: Table, options: ReadOptions) -> ReadOptions:
    found: dict[str, Any] = {
        role: present if role == "done" else present[:1]
        for role, names in USUAL.items()
        if (present := [name for name in names if name in table.header])
        and getattr(options, role) is None
        and not (options.one_episode and role in MARKERS)
    }
    if "state" not in found or not _is_array(table.column(found["state"][0])):
        listed = ", ".join(table.header[:12]) + (", ..." if len(table.header) > 12 else "")
        raise InputError(f"name the state's columns with --state (state=); the log has {listed}")
    return replace(options, **found)


def _expand(next_state: Names | None, state: dict[str, list[str]]) -> Names | None:
    is_template = isinstance(next_state, str) and "{}" in next_state
    return [str(next_state).replace("{}", name) for name in _flat(state)] if is_template else next_state


def _regroup(names: list[str], state: dict[str, list[str]]) -> dict[str, list[str]]:
    if len(names) != len(_flat(state)):
        raise InputError(f"the state has {len(_flat(state))} columns, but the next state has {len(names)}")
    remaining = iter(names)
    return {factor: [next(remaining) for _ in columns] for factor, columns in state.items()}


def _gather(table: Table, groups: dict[str, list[str]]) -> dict[str, Any]:
    def side_by_side(factor: str, names: list[str]) -> pd.DataFrame:
        columns = Sheet.of({name: table.column(name) for name in names}, factor).columns
        return pd.concat([column.reset_index(drop=True) for column in columns], axis=1)

    return {
        factor: table.column(names[0]) if len(names) == 1 else side_by_side(factor, names)
        for factor, names in groups.items()
    }


def _bare(factors: dict[str, Any]) -> Any:
    return next(iter(factors.values())) if len(factors) == 1 else factors or None


def _is_array(column: Any) -> bool:
    return len(column) > 0 and np.ndim(next(iter(column))) > 0


def _flat(groups: dict[str, list[str]]) -> list[str]:
    return [name for names in groups.values() for name in names]
