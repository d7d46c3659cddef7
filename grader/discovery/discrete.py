"""Numbering categories and rows, and cutting numbers into bins."""

import numpy as np

from grader.discovery.data import Variables

COARSE_BINS = 4
MAX_BINS = 255  # a bin's number is one byte
BLOCK = 2**13  # values that fit in the cache


def renumber(ids: np.ndarray) -> np.ndarray:
    """Close the gaps between ids.

    Args:
        ids: Whole numbers that are not negative.

    Returns:
        Whole numbers from 0, in the same order but with no gaps.
    """
    if ids.max() > 8 * len(ids):
        return np.unique(ids, return_inverse=True)[1]
    occurring = np.bincount(ids).astype(bool).nonzero()[0]
    numbers = np.empty(occurring[-1] + 1, dtype=np.int64)
    numbers[occurring] = np.arange(len(occurring))
    return numbers.take(ids)


def determines(cells: np.ndarray, outcomes: np.ndarray) -> bool:
    """Say whether rows that are alike have always ended alike.

    Args:
        cells: For each row, its number from `row_ids`.
        outcomes: [rows], or [rows, columns].

    Returns:
        Whether the outcomes are a function of the cells.
    """
    return bool(row_ids(np.c_[cells, outcomes]).max() == cells.max())


def row_ids(columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows.

    Args:
        columns: [rows, columns].

    Returns:
        For each row, a number from 0 that it shares with exactly the rows equal to it.
    """
    ids, count = np.zeros(len(columns), dtype=np.int64), 1
    for column in columns.T:
        whole = column.dtype.kind in "iub" and column.min() >= 0 and column.max() < len(column)
        codes = column if whole else np.unique(column, return_inverse=True)[1]
        levels = int(codes.max()) + 1
        ids, count = ids * levels + codes, count * levels
        if count > 2**31:  # before the next column can overflow
            ids = renumber(ids)
            count = int(ids.max()) + 1
            if count == len(ids):
                return ids
    return renumber(ids)


def by_frequency(categories: np.ndarray, limit: int) -> np.ndarray:
    """Renumber categories from the commonest down, so that their own numbers mean nothing.

    Args:
        categories: A category for each row.
        limit: The most categories to keep. The rarest ones share the last number.

    Returns:
        The new number of each row's category.
    """
    _, first, ids, counts = np.unique(categories, return_index=True, return_inverse=True, return_counts=True)
    return np.minimum(np.lexsort((first, -counts)).argsort(), limit - 1)[ids]


def quantile_bins(values: np.ndarray, bins: int) -> np.ndarray:
    """Cut numbers into ordered bins of about equal size. A value that fills a bin gets one of its own.

    Args:
        values: A number for each row.
        bins: The most bins for a continuous column.

    Returns:
        The bin of each row, as bytes.
    """
    ordered = np.sort(values)
    rises = ordered[1:] > ordered[:-1]
    if np.count_nonzero(rises) < bins:
        edges = ordered[1:][rises]
    else:
        edges = ordered[np.arange(1, bins) * len(values) // bins]
        repeated = np.r_[False, edges[1:] == edges[:-1]]
        edges = np.unique(np.where(repeated, np.nextafter(edges, np.inf), edges))
        edges = edges[edges > ordered[0]]
    # With so few edges, comparing with each is several times faster than a binary search.
    blocks = np.array_split(np.ascontiguousarray(values), len(values) // BLOCK + 1)
    return np.concatenate([(block >= edges[:, None]).view(np.uint8).sum(0, np.uint8) for block in blocks])


def coarse_values(values: np.ndarray, categorical: bool, bins: int) -> np.ndarray:
    """Give one column few values.

    Args:
        values: [rows].
        categorical: Whether they are categories, which are kept apart.
        bins: The most bins for a continuous column.

    Returns:
        The category or the quantile bin of each row, numbered from 0.
    """
    return renumber(values.astype(np.int64)) if categorical else quantile_bins(values, bins)


def coarse_factors(variables: Variables, bins: int) -> np.ndarray:
    """Turn each factor into one variable with few values.

    Args:
        variables: The factors, with their values.
        bins: The most bins for a continuous column.

    Returns:
        [factors, rows]: a number from 0 for each combination of a factor's `coarse_values`.
    """
    factors = np.zeros((len(variables.names), len(variables.values)), dtype=np.int32)
    for column in variables.varying_columns:
        coarse = coarse_values(variables.values[:, column], variables.categorical[column], bins)
        factor = variables.owner[column]
        factors[factor] = renumber(factors[factor] * np.int64(coarse.max() + 1) + coarse)
    return factors
