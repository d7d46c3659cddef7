"""From logged steps to checked, numeric transitions and the codecs that explain them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from grader.codec import Codec, Leaf, Tree
from grader.errors import InputError, unknown
from grader.factors import Factors
from grader.logs.episodes import Steps
from grader.logs.options import ReadOptions, check_size
from grader.logs.sheet import Sheet
from grader.logs.values import bad_cell_error, bad_cells, settle, tidy
from grader.transitions import Transitions


@dataclass(frozen=True)
class Log:
    transitions: Transitions
    states: Codec
    actions: Codec
    dropped: int  # transitions left out because a value was empty or infinite


class Column(NamedTuple):
    """A Leaf's entries for one column."""

    labels: list[Any]
    dtype: str
    low: float
    high: float


def encode(steps: Steps, options: ReadOptions) -> Log:
    states, actions, width = steps.states, steps.actions, len(steps.states.columns)
    check_size(len(states), width + len(actions.columns))
    state_kinds, action_kinds = _kinds(options.types, states, actions)
    sheets = [(states, state_kinds), (actions, action_kinds), (steps.next_states, state_kinds)]
    sheets += [(s, ["categorical" if s.role == "episode" else None] * len(s.columns)) for s in steps.markers]
    cells = [list(map(tidy, sheet.columns, kinds)) for sheet, kinds in sheets]
    good = _good_rows([sheet for sheet, _ in sheets], cells, options.drop_bad_rows)
    if not len(good):
        reason = "every one has an empty or infinite value" if len(states) else "no row has a successor"
        raise InputError(f"the log has no transitions: {reason}")

    # Filled a column at a time, so laid out that way.
    inputs, targets = np.empty((width + len(actions.columns), len(good))), np.empty((width, len(good)))
    now, moves, then = (sheet.take(good).rows for sheet, _ in sheets[:3])
    found = []
    for at, (kind, known) in enumerate(zip(state_kinds, _declared(states), strict=True)):
        values, column = _encode_column([(cells[0][at], now), (cells[2][at], then)], kind, known)
        inputs[at], targets[at] = values.reshape(2, -1)
        found.append(column if known else column._replace(low=-inf, high=inf))
    for at, (kind, known) in enumerate(zip(action_kinds, _declared(actions), strict=True)):
        inputs[width + at], column = _encode_column([(cells[1][at], moves)], kind, known)
        found.append(column)

    columns = iter(found)
    codecs = Codec(_fill(states.tree, columns), "observation"), Codec(_fill(actions.tree, columns), "action")
    if steps.episodes is None:
        episodes = np.cumsum(np.append(False, (targets[:, :-1] != inputs[:width, 1:]).any(axis=0)))
    else:
        episodes = steps.episodes[good]
    inputs = np.ascontiguousarray(inputs.T)
    transitions = Transitions(Factors.from_codecs(*codecs), inputs, np.ascontiguousarray(targets.T), episodes)
    return Log(transitions, *codecs, dropped=len(states) - len(good))


def _kinds(types: Mapping[str, str], *sheets: Sheet) -> list[list[str | None]]:
    """The declared type of each column: by its own name, else its factor's, else "*"."""
    names = [
        [(str(s.columns[at].name), name, "*") for name, part in s.groups.items() for at in part]
        for s in sheets
    ]
    known = dict.fromkeys(name for sheet in names for column in sheet for name in column)
    for name in types:
        if name not in known:
            raise unknown("factor", name, known)
    return [[next((types[n] for n in column if n in types), None) for column in sheet] for sheet in names]


def _good_rows(sheets: list[Sheet], cells: list[list[pd.Series]], drop: bool) -> np.ndarray:
    spoiled = np.zeros(len(sheets[0]), dtype=bool)
    for sheet, columns in zip(sheets, cells, strict=True):
        for logged, column in zip(sheet.columns, columns, strict=True):
            bad = bad_cells(column)[sheet.rows]
            if bad.any() and not drop:
                row = sheet.rows[bad].min()
                raise bad_cell_error(
                    logged.iloc[row], f"column {logged.name!r} of the {sheet.role}", sheet.locate(row)
                )
            spoiled |= bad
    return np.flatnonzero(~spoiled)


def _declared(sheet: Sheet) -> list[Column | None]:
    return [
        Column(labels, leaf.dtype, low, high) if sheet.declared else None
        for _, leaf in Codec(sheet.tree).leaves
        for labels, low, high in zip(leaf.labels, leaf.low, leaf.high, strict=True)
    ]


def _encode_column(
    parts: list[tuple[pd.Series, np.ndarray]], kind: str | None, known: Column | None
) -> tuple[np.ndarray, Column]:
    """A state's column comes in two parts, before and after, which must share their labels."""
    name = parts[0][0].name
    pieces = [pd.Series(column.array[rows], name=name, copy=False) for column, rows in parts]
    values = pd.concat(pieces, ignore_index=True)
    had_gaps = any(column.hasnans for column, _ in parts)
    labels, dtype = (known.labels, known.dtype) if known and not kind else settle(values, kind, had_gaps)
    if not labels:
        numbers = values.to_numpy(dtype=float)
        low, high = (known.low, known.high) if known else (float(numbers.min()), float(numbers.max()))
        return numbers, Column([], dtype, low, high)
    codes, distinct = pd.factorize(values)
    index = {label: at for at, label in enumerate(labels)}
    try:
        order = np.array([index[value] for value in distinct.tolist()])
    except KeyError as error:
        raise InputError(f"column {name!r} holds {error}, which is outside its space") from error
    return order[codes], Column(labels, dtype, *((known.low, known.high) if known else (0, len(labels) - 1)))


def _fill(tree: Tree, columns: Iterator[Column]) -> Tree:
    if isinstance(tree, dict):
        return {key: _fill(branch, columns) for key, branch in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_fill(branch, columns) for branch in tree)
    own = list(islice(columns, len(tree.labels)))
    dtype = reduce(np.promote_types, (column.dtype for column in own), np.dtype(bool)).name
    return Leaf(tree.shape, dtype, [c.labels for c in own], [c.low for c in own], [c.high for c in own])
