"""Searching residuals for what a fit lacks: curves and products, recent lags, and long delays."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from grader.discovery.series.dependence import inflation
from grader.discovery.series.design import Design
from grader.discovery.settings import MAX_LAG

SURE = 6.0  # nats that a find must save, beyond those that name it among all that were tried
SHORTLIST = 4
MOST = 0.9  # a bend that explains this share of the residuals counts, however smooth they are
MAX_FACTORS = 48  # with more features than this, only a fit's own terms are multiplied with the others
MAX_DELAY_WORK = 2**25  # rows times causes times effects, past which fewer rows are screened for delays


def find_bends(
    design: Design, residual: np.ndarray, terms: list[int], slight: float = 0.0, size: int | None = None
) -> list[int]:
    """Look for curves and products that a fit lacks.

    Args:
        design: The lagged features.
        residual: The fit's residuals.
        terms: The fit's terms.
        slight: A bend in the fit's own parents is let pass if it explains less than this share of the
            residuals.
        size: Only so many of the design's first terms are tried. By default all are.

    Returns:
        The terms that are in the clearest curves and products. There are none if the law looks linear.
    """
    size = size or design.size
    line, error = design.single[:size], (residual / (residual.std() + 1e-300)).astype(np.float32)
    present = np.flatnonzero(design.lag[:size] == 1).tolist()
    stems = list(
        dict.fromkeys([term for term in terms if term < size] + present * (len(present) <= MAX_FACTORS))
    )
    scaled = line[stems] * error
    match = np.vstack([design.curves[:, :size] @ error, scaled @ line.T])
    variance = np.vstack([design.curve_squares[:, :size] @ error**2, scaled**2 @ design.squares[:size].T])
    merit = (match**2 / (2 * variance + 1e-6)).ravel()
    bar = np.log(merit.size) + SURE
    best = np.argsort(-merit)[:SHORTLIST]
    places = [divmod(index, size) for index in best[merit[best] > bar / 2].tolist()]
    if not places:
        return []
    bends = np.array([design.curves[i, j] if i < 2 else line[stems[i - 2]] * line[j] for i, j in places])
    bends = _beyond(design, bends, terms)
    shares = (bends @ residual) ** 2 / (np.einsum("ij,ij->i", bends, bends) * (residual @ residual) + 1e-300)
    found = []
    for (i, j), saved, share in zip(places, _savings(residual, bends), shares, strict=True):
        involved = [j] if i < 2 else [j, stems[i - 2]]
        is_known = np.isin(design.owner[involved], design.owner[terms]).all()
        found += involved * int(share > MOST or (saved > bar and share > is_known * slight))
    return list(dict.fromkeys(found))


def find_memory(design: Design, residual: np.ndarray, terms: list[int], least: float) -> list[int]:
    """Look for earlier values that predict a fit's residuals, given the present ones.

    Args:
        design: The lagged features.
        residual: The fit's residuals.
        terms: The fit's terms.
        least: The least share of the residuals' variance that a term must explain.

    Returns:
        A few terms, with the strongest first.
    """
    size, bar = design.size, np.log(design.size) + SURE
    found: list[int] = []
    known = [*terms, *np.flatnonzero(design.lag[:size] == 1).tolist()]
    explained = design.orthonormal(known)
    shared = design.covariances(residual / (residual.std() + 1e-300))
    shared = shared[:size] - np.linalg.lstsq(explained[:, known].T, shared[known])[0] @ explained[:, :size]
    explained = explained[:, :size]
    for _ in range(SHORTLIST):
        left = 1 - np.einsum("ij,ij->j", explained, explained)
        share = shared**2 / np.where(left > 1e-9, left, np.inf)
        if share[term := int(share.argmax())] < max(least, 2 * bar / len(residual)):
            break
        if not found and _savings(residual, _beyond(design, design.values[[term]], known), True)[0] < bar:
            break
        direction = (design.covariance[term, :size] - explained[:, term] @ explained) / left[term] ** 0.5
        explained = np.vstack([explained, direction])
        shared = shared - direction * shared[term] / left[term] ** 0.5
        found.append(term)
    return found


def find_delays(design: Design, residuals: np.ndarray) -> list[tuple[int, int]]:
    """Look for delays beyond a design's horizon, by correlating residuals with what is new in each cause.

    Args:
        design: The lagged features.
        residuals: The residuals of some fits, [fits, rows].

    Returns:
        Pairs of a feature and a lag: each delay that stands out, with its neighbours.
    """
    timeline, first = design.timeline, design.horizon + 1
    rows = min(len(timeline.ages), MAX_DELAY_WORK // (len(residuals) * len(timeline.values)))
    if (last := min(MAX_LAG, timeline.reach, rows // 8)) < first:
        return []
    values = timeline.values[:, :rows]
    memory = np.einsum("ij,ij->i", values[:, 1:], values[:, :-1]) / (
        np.einsum("ij,ij->i", values, values) + 1e-9
    )
    news = (values - memory[:, None] * np.roll(values, 1, 1)) * (timeline.ages[:rows] > 0)
    errors = np.zeros((len(residuals), len(timeline.ages)))
    errors[:, design.rows] = residuals
    errors, length = errors[:, :rows], next_fast_len(rows + last, real=True)
    news, errors = (x - x.mean(1, keepdims=True) for x in (news, errors))
    news, errors = ((x / (x.std(1, keepdims=True) + 1e-300)).astype(np.float32) for x in (news, errors))
    bar, spectra = np.log(len(news) * len(errors) * last) + SURE, rfft(news, length).conj()
    delays: set[tuple[int, int]] = set()
    for error in errors:
        nats = irfft(spectra * rfft(error, length), length)[:, first - 1 : last] ** 2 / (2 * rows)
        for feature in np.flatnonzero(nats.max(1) > bar).tolist():
            lag = first + int(nats[feature].argmax())
            if _savings(error, np.roll(news[feature], lag - 1)[None])[0] > bar:
                delays |= {(feature, near) for near in range(max(first, lag - 1), min(last, lag + 1) + 1)}
    return sorted(delays)


def _beyond(design: Design, series: np.ndarray, terms: list[int]) -> np.ndarray:
    """What some terms do not predict of each series."""
    series, known = series - series.mean(1, keepdims=True), design.columns(terms)
    gram = design.covariance[np.ix_(terms, terms)] * len(design.rows)
    return series - np.linalg.lstsq(gram, known @ series.T, rcond=1e-12)[0].T @ known if terms else series


def _savings(residual: np.ndarray, series: np.ndarray, whitens: bool = False) -> np.ndarray:
    """The nats that each series saves, given the autocorrelation of the residuals, or of what it leaves."""
    weights = series @ residual / (np.einsum("ij,ij->i", series, series) + 1e-30)
    share = np.minimum(weights * (series @ residual) / (residual @ residual + 1e-300), 1 - 1e-12)
    doubt = inflation(residual - whitens * weights[0] * series[0], series)
    return -len(residual) / 2 * np.log1p(-share) / doubt
