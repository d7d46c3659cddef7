"""Telling counts from codes, where a column holds a middling number of integers."""

import numpy as np
import pandas as pd

Cells = tuple[pd.Series, np.ndarray]  # a tidy column, and its rows that are in use


def is_ordered(at: int, causes: list[Cells], effects: list[Cells]) -> bool:
    """Whether cause `at` is correlated with any column across a step. Counts are; codes are not."""
    before, after = (
        pd.DataFrame({i: c.array[rows[:: 1 + len(rows) // 5000]] for i, (c, rows) in enumerate(side)})
        .select_dtypes(["number", "bool"])
        .astype(float)
        for side in (causes, effects)
    )
    if at in after and _is_grid(before[at], after[at]):
        return False
    changes = (after - before).dropna(axis=1)
    with np.errstate(all="ignore"):  # a constant column has no correlation
        links = [side.drop(columns=at, errors="ignore").corrwith(before[at]) for side in (after, changes)]
        if at in after:
            moved = changes[at] != 0  # a code that merely stays is correlated with itself too
            links += [before[moved].corrwith(after[at][moved])] if moved.sum() > 2 else []
            links.append(before.drop(columns=at).corrwith(changes[at]))
    # Codes numbered at random correlate by chance, with a spread of about 1 / sqrt(their number).
    chance = 1 / np.sqrt(before[at].nunique())
    return bool((pd.concat(links).abs() > 2.7 * chance).any())


def _is_grid(before: pd.Series, after: pd.Series) -> bool:
    """A grid's cell numbers, as in FrozenLake, correlate too, but move one row or one column at a time."""
    width = (after - before).abs().max()
    if width < 3:
        return False
    rows, columns = np.abs(np.subtract(np.divmod(after, width), np.divmod(before, width)))
    return bool(columns.any() and (rows + columns <= 1).all())
