"""A greedy score-based search: BIC for linear-Gaussian columns, and BDeu for tables of counts."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.special import gammaln

from grader.discovery.causes import renumber, row_ids
from grader.discovery.effect import Effect
from grader.discovery.views import Views

Length = Callable[[np.ndarray], float]  # nats, for a mask of the inputs that are used
FEW_COLUMNS = 16  # up to so many, a search also runs back from all of them, which finds conjunctions


def score_evidence(views: Views, effect: Effect, price: float) -> np.ndarray:
    """For each cause, the most nats that it saves any column, given the other parents at a local optimum."""
    causes, found = views.causes, []
    if numbers := [column.after for column in effect.columns if not column.categorical]:
        found.append(_climb(_bic(views, np.array(numbers).T), np.arange(len(effect.start)), effect, price))
    if labels := [row_ids(column.after[:, None]) for column in effect.columns if column.categorical]:
        owner = causes.side.owner[causes.columns]
        backwards = len(owner) <= FEW_COLUMNS
        found += [
            _climb(partial(_bdeu, views.coarse, label), owner, effect, price, backwards) for label in labels
        ]
    return np.max(found, 0)


def _bic(views: Views, targets: np.ndarray) -> Length:
    (design, owner), (rows, width) = views.design, targets.shape
    cross = design.T @ ((targets - targets.mean(0)) / targets.std(0))

    def length(parents: np.ndarray) -> float:
        kept = parents[owner].nonzero()[0]
        shared = cross.take(kept, 0)
        explained = (shared * np.linalg.solve(views.gram.take(kept, 0).take(kept, 1), shared)).sum(0)
        misfit = rows / 2 * np.log(np.maximum(1 - explained / rows, 1e-9)).sum()
        return misfit + len(kept) * width * np.log(rows) / 2

    return length


def _bdeu(codes: np.ndarray, labels: np.ndarray, used: np.ndarray) -> float:
    """With an equivalent sample size of 1, spread over the cells that occur."""
    cells, classes = row_ids(codes[used].T), labels.max() + 1
    sizes, joint = np.bincount(cells), np.bincount(renumber(cells * classes + labels))
    cell, entry = 1 / len(sizes), 1 / len(sizes) / classes
    return (gammaln(sizes + cell) - gammaln(cell)).sum() - (gammaln(joint + entry) - gammaln(entry)).sum()


def _climb(
    length: Length, owner: np.ndarray, effect: Effect, price: float, backwards: bool = False
) -> np.ndarray:
    """Add or drop one input at a time. Input i belongs to the cause `owner[i]`; evidence is by cause."""
    remembered = cache(lambda key: length(np.frombuffer(key, dtype=bool)))
    allowed, flips = effect.candidates[owner], np.eye(len(owner), dtype=bool)
    free = flips[allowed & ~effect.required[owner]]

    def total(used: np.ndarray) -> float:
        return remembered(used.tobytes()) + price * np.count_nonzero(used)

    def descend(used: np.ndarray) -> np.ndarray:
        while total(best := min([used, *(used ^ free)], key=total)) < total(used) - 1e-9:
            used = best
        return used

    used = min(map(descend, [effect.start[owner], *[allowed] * backwards]), key=total)
    change = np.array([remembered((used ^ (flip & allowed)).tobytes()) for flip in flips])
    change -= remembered(used.tobytes())
    evidence = np.full(len(effect.start), -np.inf)
    np.maximum.at(evidence, owner, np.where(used, change, -change))
    return evidence
