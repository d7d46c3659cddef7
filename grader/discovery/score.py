"""A score-based search: greedy in BIC, with linear-Gaussian columns and tables of counts."""

from functools import cache

import numpy as np
from scipy.special import xlogy

from grader.discovery.causes import row_ids
from grader.discovery.effect import Effect
from grader.discovery.views import Views


def score_evidence(views: Views, effect: Effect, price: float) -> np.ndarray:
    """For each cause, the BIC that it saves, in nats, given the other parents at a local optimum."""
    rows = len(views.causes.inputs)
    labels = [row_ids(column.after[:, None]) for column in effect.columns if column.categorical]
    if numbers := [column.after for column in effect.columns if not column.categorical]:
        design, owner = views.design
        targets = (np.array(numbers).T - np.mean(numbers, 1)) / np.std(numbers, 1)
        gram, cross = design.T @ design + 1e-9 * np.eye(len(owner)), design.T @ targets

    @cache
    def length(key: bytes) -> float:
        parents, misfit, weights = np.frombuffer(key, dtype=bool), 0.0, 0.0
        if numbers:
            kept = parents[owner]
            explained = (cross[kept] * np.linalg.solve(gram[np.ix_(kept, kept)], cross[kept])).sum(0)
            misfit += rows / 2 * np.log(np.maximum(1 - explained / rows, 1e-9)).sum()
            weights += kept.sum() * len(numbers)
        for label in labels:
            cells = row_ids(views.indicators.values[parents].T)
            sizes, joint = np.bincount(cells), np.bincount(row_ids(np.c_[cells, label]))
            misfit += xlogy(sizes, sizes).sum() - xlogy(joint, joint).sum()
            weights += len(sizes) * label.max()
        return misfit + weights * np.log(rows) / 2

    parents, flips = effect.start.copy(), np.eye(len(effect.start), dtype=bool) & effect.candidates
    while True:
        change = np.array([length((parents ^ flip).tobytes()) for flip in flips]) - length(parents.tobytes())
        evidence = np.where(parents, change, -change)
        regret = np.where(parents, price - evidence, evidence - price) * (
            effect.candidates & ~effect.required
        )
        if regret.max() <= 1e-9:
            return evidence
        parents[regret.argmax()] ^= True
