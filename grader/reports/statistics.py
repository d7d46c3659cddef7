"""Means over seeds with their intervals, and the comparison with non-causal rivals."""

import numpy as np
import pandas as pd

from grader.reports.results import CELL, MEASURES

RESAMPLES = 10_000
RIVALS = ("dense", "pets", "model-free")
SHIFTED_SPLITS = ("spurious", "composition")


def bootstrap(values: np.ndarray) -> np.ndarray:
    """Estimate a mean over seeds with its 95% percentile bootstrap interval.

    Args:
        values: An array with a seed in each row.

    Returns:
        The mean and the interval's two ends, stacked. The ends are NaN for one seed.
    """
    seeds, mean = len(values), values.mean(axis=0)
    if seeds == 1:
        return np.array([mean, mean * np.nan, mean * np.nan])
    weights = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES) / seeds
    # Resampling deviations keeps the interval of equal values exactly at that value.
    ends = mean + np.quantile(weights @ (values - mean), [0.025, 0.975], axis=0)
    return np.array([mean, *ends.clip(values.min(axis=0), values.max(axis=0))])  # against rounding


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """Average the finished runs of each environment, split and method.

    Args:
        runs: As `gather` gives them.

    Returns:
        A row for each such cell. A measure has the columns NAME, NAME_low, NAME_high and NAME_seeds.
    """
    gaps = {f"{name}_gap": runs[f"{name}_train"] - runs[name] for name in ("success", "return")}
    names, rows = [*MEASURES, *gaps], []
    for cell, part in runs.assign(**gaps).groupby(CELL, sort=False):
        finished = part[part["status"] == "finished"].sort_values("seed")
        row = dict(zip(CELL, cell, strict=True)) | {"seeds": len(finished), "planned_seeds": len(part)}
        row["failed_seeds"] = " ".join(map(str, part["seed"][part["status"] == "failed"]))
        counts = {}
        for name in names:
            values = finished[name].dropna().to_numpy()
            estimate = bootstrap(values) if len(values) else [np.nan] * 3
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
            counts[f"{name}_seeds"] = len(values)  # a run that diverged has no return
        rows.append(row | counts)
    return pd.DataFrame(rows)


def against_rivals(cells: pd.DataFrame) -> list[tuple[str, str, float, str, float, bool]]:
    """Judge whether grader fails at most half as often as its best non-causal rival.

    Args:
        cells: As `summarise` gives them.

    Returns:
        For each shifted split: env, split, grader's failure rate, the best rival, its rate, and the verdict.
    """
    verdicts = []
    shifted = cells[cells["split"].isin(SHIFTED_SPLITS)].dropna(subset="success")
    for (env, split), part in shifted.groupby(["env", "split"], sort=False):
        failures = 1 - part.set_index("method")["success"]
        rivals = failures[failures.index.isin(RIVALS)]
        if "grader" in failures and len(rivals):
            ours, theirs = failures["grader"], rivals.min()
            verdicts.append((env, split, ours, rivals.idxmin(), theirs, bool(ours <= theirs / 2 + 1e-9)))
    return verdicts
