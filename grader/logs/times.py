"""The time column: its values as numbers, and the places where a step is missing."""

import warnings

import numpy as np
import pandas as pd

from grader.core.errors import InputError
from grader.logs.values import tidy

DAY = 86_400.0


def read_clock(column: pd.Series, time_format: str | None, keys: list[np.ndarray]) -> pd.Series:
    """A time column as numbers, or NaN. Within an episode of `keys`, a time of day may pass midnight."""
    if column.dtype.kind in "Mm":
        return _seconds(column)
    if column.dtype.kind in "iu" and not time_format and column.between(1900_01_01, 2100_01_01).all():
        days = pd.to_datetime(column.astype(str), format="%Y%m%d", errors="coerce")
        return column if days.hasnans else _seconds(days)
    if column.dtype.kind in "iuf" and not time_format:
        return tidy(column, None)
    text = column.astype("string").str.strip()
    if not time_format and _mostly(text, r"[-+]?\d*\.?\d+([eE][-+]?\d+)?$"):
        return tidy(column, "continuous")
    if _mostly(text, r"\d+:\d\d(:\d\d([.,]\d+)?)?$") and not time_format:
        text = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True).str.replace(",", ".")
        clock = _seconds(pd.to_timedelta(text, errors="coerce"))
    else:
        clock = _read_dates(text, time_format)
    if clock.isna().all():
        raise InputError(
            f"time must be numbers, dates or times of day, but {column.name!r} holds {column.iloc[0]!r}; "
            "say how it is written with --time-format (time_format=)"
        )
    return _past_midnight(clock, keys) if _mostly(text, r"\d+:[\d:.,]+ ?([AaPp][Mm])?$") else clock


def missing_steps(gaps: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """Which `gaps` between successive rows hide a step that was not logged, given each one's `episodes`."""
    if not len(gaps):
        return np.zeros(0, bool)
    # An episode may have its own rate, unless it is very short or keeps the log's rate for some steps.
    common = np.quantile(gaps, 0.5, method="lower")
    own = pd.DataFrame({"gap": gaps, "is_common": np.isclose(gaps, common, atol=0)}).groupby(episodes)
    has_rate = (own["gap"].transform("size") > 2) & (own["is_common"].transform("mean") < 0.1)
    ratios = gaps / np.where(has_rate, own["gap"].transform("quantile", 0.5, interpolation="lower"), common)
    jitter = 1 - np.quantile(ratios, 0.1)  # a missing step only lengthens a gap, so the short ones show this
    if jitter < 0.25 and not (abs(ratios - 1.5) < 0.1).any():  # single and double steps do not overlap
        return ratios > 1.5
    # Heavy jitter spreads the gaps smoothly, while a pause stands apart from them.
    ranked = np.sort(ratios[ratios >= min(1, ratios.max())])
    apart = (ranked[1:] > 1.5) & (ranked[1:] > ranked[:-1] * (1.1 + 3 * jitter))
    return ratios >= ranked[1:][apart].min(initial=np.inf)


def _read_dates(text: pd.Series, time_format: str | None) -> pd.Series:
    def read(form: str | None, dayfirst: bool = False) -> pd.Series:
        try:
            with warnings.catch_warnings(action="ignore"):  # about the order of day and month, checked below
                return _seconds(
                    pd.to_datetime(text, format=form, dayfirst=dayfirst, errors="coerce", utc=True)
                )
        except ValueError as error:
            raise InputError(f"cannot read the times in {text.name!r}: {error}") from error

    if time_format or _mostly(text, r"\d{4}-\d\d-\d\d"):
        return read(time_format or "ISO8601")
    if not _mostly(text, r"\d\d?[-/]\d\d?[-/]"):
        return read(None, dayfirst=_mostly(text, r"\d\d?\.\d\d?\."))
    month_first, day_first = read(None), read(None, dayfirst=True)
    if month_first.count() == day_first.count() and (month_first - day_first).abs().max() > 0:
        raise InputError(
            f"in {text.name!r}, {text.dropna().iloc[0]!r} could start with the day or the month: "
            "say which, as in --time-format '%d/%m/%Y' (time_format=)"
        )
    return max(month_first, day_first, key=pd.Series.count)


def _past_midnight(clock: pd.Series, keys: list[np.ndarray]) -> pd.Series:
    steps = clock.groupby(keys, dropna=False).ffill().groupby(keys, dropna=False).diff()
    days = (steps < -DAY / 2).astype(int) - (steps > DAY / 2)
    steps += DAY * days
    in_order = (
        not ((steps > 0).any() and (steps < 0).any()) or (steps.abs() < DAY / 24).sum() == steps.count()
    )
    return clock + DAY * days.groupby(keys, dropna=False).cumsum() if in_order else clock


def _seconds(times: pd.Series) -> pd.Series:
    return (times - times.min()).dt.total_seconds().astype(float)


def _mostly(text: pd.Series, pattern: str) -> bool:
    matched = text.dropna().iloc[:1000].str.match(pattern)
    return bool(2 * matched.sum() > len(matched))
