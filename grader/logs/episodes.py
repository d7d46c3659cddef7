"""Pairing each state with its action and its successor, never across a reset."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from grader.errors import InputError
from grader.logs.options import ReadOptions
from grader.logs.sheet import Sheet, is_episodes, join_episodes
from grader.logs.values import bad_cells, tidy


@dataclass(frozen=True)
class Steps:
    """Row i of each sheet belongs to transition i."""

    states: Sheet
    actions: Sheet
    next_states: Sheet
    episodes: np.ndarray | None  # None where the log does not say
    # Columns that place the rows, such as episode ids: a gap in one spoils the transition too.
    markers: tuple[Sheet, ...] = ()


def pair_arrays(states: Any, actions: Any, next_states: Any, options: ReadOptions) -> Steps:
    """Flat rows, or an item for each episode."""
    marked = any(value is not None for value in (options.episode, options.done, options.time))
    if not is_episodes(states, marked or options.one_episode or next_states is not None):
        following = None if next_states is None else Sheet.of(next_states, "next states")
        return pair_rows(Sheet.of(states, "states"), Sheet.of(actions, "actions"), following, options)
    if marked:
        raise InputError("the states are already split into episodes: leave out episode, done and time")
    sheet, lengths = join_episodes(states, "states")
    moves, counts = (
        (Sheet.of(None, "actions"), lengths) if actions is None else join_episodes(actions, "actions")
    )
    if next_states is None:
        return pair_episodes(sheet, lengths, moves, counts)
    following, next_lengths = join_episodes(next_states, "next states")
    if not np.array_equal(lengths, counts) or not np.array_equal(lengths, next_lengths):
        raise InputError("each episode must have as many actions and next states as states")
    return Steps(sheet, moves, following.ordered_like(sheet), np.repeat(np.arange(len(lengths)), lengths))


def pair_episodes(states: Sheet, lengths: np.ndarray, actions: Sheet, counts: np.ndarray) -> Steps:
    """Episodes laid end to end. Each has one action fewer than states, or a last one that is ignored."""
    if len(lengths) != len(counts):
        raise InputError(f"there are {len(lengths)} episodes of states, but {len(counts)} of actions")
    for at in np.flatnonzero((counts != lengths) & (counts != lengths - 1))[:1]:
        raise InputError(f"episode {at} has {lengths[at]} states, but {counts[at]} actions")
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    now = np.flatnonzero(episodes[1:] == episodes[:-1])
    lag = np.cumsum(lengths - counts) - (lengths - counts)
    return Steps(
        states.take(now), actions.take(now - lag[episodes[now]]), states.take(now + 1), episodes[now]
    )


def pair_rows(states: Sheet, actions: Sheet, next_states: Sheet | None, options: ReadOptions) -> Steps:
    """Flat rows, with next states or with boundaries."""
    if not states.columns:
        raise InputError("the log has no state columns")
    ids, done, time = (
        Sheet.of(None if value is None else value if isinstance(value, dict) else {role: value}, role)
        for role, value in (("episode", options.episode), ("done", options.done), ("time", options.time))
    )
    markers = [sheet for sheet in (ids, done, time) if sheet.columns]
    if next_states is None and not markers and actions.columns and len(states) == len(actions) + 1:
        return pair_episodes(states, np.array([len(states)]), actions, np.array([len(actions)]))
    for sheet in (actions, next_states, *markers):
        if sheet is not None and sheet.columns and len(sheet) != len(states):
            raise InputError(f"states has {len(states):,} rows, but {sheet.role} has {len(sheet):,}")
    bounded = bool(ids.columns or done.columns or options.one_episode)
    if next_states is None and not bounded:
        raise InputError(
            "the rows have no episode boundaries: give episode ids (--episode, episode=), "
            "end flags (--done, done=) or next states (--next-state, next_state=), "
            "or declare one episode (--one-episode, one_episode=True)"
        )
    markers = [replace(sheet, locate=states.locate) for sheet in markers]
    episodes = _episode_ids(ids, done, len(states))
    if next_states is not None:
        following = next_states.ordered_like(states)
        return Steps(states, actions, following, episodes if bounded else None, tuple(markers))
    now, then = _successors(episodes, time, states)
    placed = tuple(sheet.take(rows) for sheet in markers for rows in (now, then))
    return Steps(states.take(now), actions.take(now), states.take(then), episodes[now], placed)


def _episode_ids(ids: Sheet, done: Sheet, rows: int) -> np.ndarray:
    """Numbered in order of appearance. A row with no id counts as its predecessor's, until it is refused."""
    keys = [tidy(column, "categorical").ffill().to_numpy() for column in ids.columns] or [np.zeros(rows)]
    ended = np.zeros(rows, dtype=bool)
    for column in done.columns:
        flags = tidy(column, None)
        if not flags[~bad_cells(flags)].isin([0, 1, True, False]).all():
            raise InputError(f"{column.name!r} must hold true and false, or 1 and 0, to mark episodes' ends")
        ended |= flags.isin([1, True]).to_numpy()
    ends = pd.Series(ended)
    earlier_ends = ends.groupby(keys, sort=False, dropna=False).cumsum() - ended
    return ends.groupby([*keys, earlier_ends], sort=False, dropna=False).ngroup().to_numpy()


def _successors(episodes: np.ndarray, time: Sheet, states: Sheet) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a successor, and those successors."""
    if not time.columns:
        _refuse_reused_ids(episodes, states)
        order = np.argsort(episodes, kind="stable")
        joined = np.diff(episodes[order]) == 0
        return order[:-1][joined], order[1:][joined]
    clock = tidy(time.columns[0], None)
    if len(time.columns) > 1 or clock.dtype.kind not in "iufMm":
        raise InputError(f"time must be one column of numbers or timestamps, which {clock.name!r} is not")
    is_timestamps = clock.dtype.kind in "Mm"
    ticks = (clock.astype("int64") if is_timestamps else clock.interpolate(limit_direction="both")).to_numpy()
    order = np.lexsort((ticks, episodes))
    joined, gaps = np.diff(episodes[order]) == 0, np.diff(ticks[order])
    known = ~bad_cells(clock)[order]
    for at in np.flatnonzero(joined & (gaps == 0) & known[1:] & known[:-1])[:1]:
        first, second = map(states.locate, order[at : at + 2])
        raise InputError(f"{first} and {second} have the same episode and the same {clock.name!r}")
    if joined.any():  # a gap well over the usual one hides a step that was not logged
        joined &= gaps <= 1.5 * np.quantile(gaps[joined], 0.5, method="lower")
    return order[:-1][joined], order[1:][joined]


def _refuse_reused_ids(episodes: np.ndarray, states: Sheet) -> None:
    """Episodes may take turns row by row, as a vector environment logs them; whole blocks are ambiguous."""
    starts = np.flatnonzero(np.diff(episodes, prepend=-1))
    again = starts[pd.Series(episodes[starts]).duplicated().to_numpy()]
    if len(again) and np.quantile(np.diff(starts), 0.5, method="lower") > 1:
        raise InputError(
            f"the episode id in {states.locate(again[0])} was used by earlier rows: "
            "if the episode goes on, name the step column (--time, time=); "
            "if it is a new one, name all the id columns, as in --episode run,episode"
        )
