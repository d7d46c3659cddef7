"""Factors whose errors go together, through a hidden cause or through a link that acts within one step."""

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from grader.discovery.mdl.pool import weight_cost
from grader.discovery.series.design import Design
from grader.discovery.series.findings import Findings, listed
from grader.discovery.series.linear import SLIGHT, Column
from grader.discovery.series.screens import SURE

SHARES = np.array([0.0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5])  # of the pairs, that may share their noise
SHARE_PRIOR = np.array([0.94, *[0.01] * 6])
LINK_PRIOR = 0.75  # that shared noise is due to a link, and not to a hidden cause
MANY = 8  # factors that follow one component of the errors, for it to count as a common cause
LEAK = 0.2  # what is left of a common cause can feign this share of the evidence for a true edge
OWN_LAGS = 3


def check_shared_noise(findings: Findings, design: Design, columns: list[Column]) -> None:
    """Mark the edges between factors that share their noise, and add the links that act within a step.

    Args:
        findings: What has been found so far, which this adds to.
        design: The lagged features.
        columns: The columns whose residuals are noise.
    """
    columns = [column for column in columns if column.effect < findings.states]
    if len({column.effect for column in columns}) < 2:
        return
    errors = np.array([column.residual / column.residual.std() for column in columns])
    sizes, components = np.linalg.eigh(errors @ errors.T / errors.shape[1])
    common = (sizes[-1] * components[:, -1] ** 2 > 0.4) & [_is_nearly_linear(column) for column in columns]
    if len({column.effect for column, member in zip(columns, common, strict=True) if member}) >= MANY:
        _allow_for_common_cause(findings, design, [columns[index] for index in np.flatnonzero(common)])
        columns, errors = [columns[index] for index in np.flatnonzero(~common)], errors[~common]
    pairs = []
    for first, second, chance in _correlated(design, columns, errors):
        one, other = columns[first], columns[second]
        names = findings.effects[one.effect], findings.effects[other.effect]
        link = (
            chance * _chance_of_link(design, one, other)
            if _is_nearly_linear(one) and _is_nearly_linear(other)
            else 0.0
        )
        for edge in (one.effect, other.effect), (other.effect, one.effect):
            findings.doubt(edge[:1], edge[1], f"{names[0]} and {names[1]} share their noise")
            if link > 0.5 and findings.candidates[edge] and edge[0] not in findings.parents(edge[1]):
                findings.evidence[edge], findings.lags[edge] = (
                    logit(min(link, 0.99)) + findings.edge_cost,
                    (0,),
                )
        pairs.append(f"{names[0]} with {names[1]}")
    if pairs:
        findings.warnings.append(
            f"Some factors share their noise ({listed(pairs)}), through a hidden cause or a link that acts "
            "within one step, so the edges between them cannot be told: log the cause, or log more often."
        )


def _is_nearly_linear(column: Column) -> bool:
    return bool(np.mean(column.residual**2) > 0.8 * column.fit.error)


def _correlated(design: Design, columns: list[Column], errors: np.ndarray) -> list[tuple[int, int, float]]:
    """The pairs of columns whose errors are correlated even given the others', each with its probability."""
    effects, rows = np.array([column.effect for column in columns]), len(design.rows)
    first, second = np.nonzero(effects[:, None] < effects)
    if not len(first):
        return []
    correlation = errors @ errors.T / rows
    strength = np.abs(correlation)
    if 4 * len(errors) < rows:
        precision = np.linalg.inv(correlation + 1e-6 * np.eye(len(errors)))
        strength = np.minimum(strength, np.abs(precision) / np.sqrt(np.outer(*[precision.diagonal()] * 2)))
    strengths = np.clip([strength, np.abs(correlation)] - _through_sensors(design, columns), 0, 1 - 1e-9)
    strengths = strengths[:, first, second]  # given the others, and in all
    memory = np.einsum("ij,ij->i", errors[:, 1:], errors[:, :-1]) / rows
    both = np.clip(memory[first] * memory[second], 0, 0.99)
    uneven = (errors**2 @ errors.T**2 / rows / (1 + 2 * correlation**2))[first, second].clip(1)
    nats, total = (
        -rows / 2 * np.log1p(-(strengths**2)) * (1 - both) / (1 + both) / uneven - np.log(rows / 8) / 2
    )
    # How common such pairs are is learned from all of them, so that a clean log raises no alarm.
    odds = logit(SHARES)[:, None]
    support = np.logaddexp(0, odds + total).sum(1) + len(nats) * np.log1p(-SHARES)
    chance = softmax(np.log(SHARE_PRIOR) + support) @ expit(odds + nats)
    parents = np.array([column.model.parents(column.fit) for column in columns])
    least = np.where(parents @ parents.T, SLIGHT, SLIGHT / 2)[first, second]
    return [(first[i], second[i], chance[i]) for i in np.flatnonzero((chance > 0.5) & (strengths[0] > least))]


def _through_sensors(design: Design, columns: list[Column]) -> np.ndarray:
    """The most correlation that each pair of errors can owe to the noisy sensor of a common parent."""
    noise, weights = np.zeros(design.size), np.zeros((len(columns), design.size))
    for own, column in zip(weights, columns, strict=True):
        for term, share in column.model.noise_shares(column.fit).items():
            unseen = share * (1 - share) if share < 0.5 else 0.25  # what the noise term does not reveal
            noise[term] = max(noise[term], unseen * design.noise_size[term] ** 2)
        plain = design.plain[column.fit.terms]
        own[np.array(column.fit.terms, dtype=int)[plain]] = (
            np.abs(column.fit.weights[plain]) / column.residual.std()
        )
    return weights * noise @ weights.T


def _chance_of_link(design: Design, one: Column, other: Column) -> float:
    """Compare a link within the step, either way, with a hidden cause that is white or that persists.

    A link passes on all of its cause's value, and not only the part that is new. A cause that persists makes
    each factor's past predict the other.
    """
    rows, pair = len(design.rows), (one, other)
    past = [
        np.flatnonzero(design.plain & (design.owner == c.effect) & (design.lag <= OWN_LAGS)).tolist()
        for c in pair
    ]
    found = [[t for t in c.fit.terms if design.plain[t]] for c in pair]
    terms = sorted({*past[0], *past[1], *found[0], *found[1]})
    cross = np.array([column.model.cross[terms] for column in pair])
    targets = np.array([column.model.target for column in pair])
    covariance = np.block(
        [[targets @ targets.T / rows, cross], [cross.T, design.covariance[np.ix_(terms, terms)]]]
    )

    def length(*given: set[int], link: int | None = None) -> float:
        """Of both columns, each given its terms.

        Their errors are correlated unless one is a cause of the other.
        """
        weights = np.eye(2, len(covariance))
        for index, own in enumerate(given):
            at = [2 + terms.index(term) for term in own] + [1 - index] * (link == index)
            weights[index, at] = -np.linalg.lstsq(covariance[np.ix_(at, at)], covariance[at, index])[0]
        errors = weights @ covariance @ weights.T
        volume = errors[0, 0] * errors[1, 1] - (link is None) * errors[0, 1] ** 2
        return rows / 2 * np.log(max(volume, 1e-300)) + sum(map(len, given)) * weight_cost(rows)

    apart = [{*past[i], *(t for t in found[i] if design.owner[t] != pair[1 - i].effect)} for i in (0, 1)]
    recent = [{term for term in own if design.lag[term] == 1} for own in past]
    links = [length(*apart, link=0), length(*apart, link=1)]
    # A cause that persists all but fixes the two further weights, so they cost little.
    persistent = length(apart[0] | recent[1], apart[1] | recent[0]) - 2 * (weight_cost(rows) - 1)
    hidden = [length(apart[0] | set(found[0]), apart[1] | set(found[1])), persistent]
    return float(expit(logsumexp(np.negative(links)) - logsumexp(np.negative(hidden)) + logit(LINK_PRIOR)))


def _allow_for_common_cause(findings: Findings, design: Design, columns: list[Column]) -> None:
    """Test the edges among factors with one hidden cause again, on what each does not share with the rest."""
    steps, effects = design.timeline.steps, sorted({column.effect for column in columns})
    own = np.flatnonzero(np.isin(steps.factors.effects.owner, effects))
    owner, mean = steps.factors.effects.owner[own], steps.targets[:, own].mean(0, dtype=np.float64)
    unmix = np.linalg.pinv(np.cov(steps.targets[:, own].T), hermitian=True)
    before, after = ((values[:, own] - mean) @ unmix for values in (steps.inputs, steps.targets))
    note, rows = "a hidden cause drives many factors", design.rows
    for effect in effects:
        terms = [t for c in columns if c.effect == effect for t in c.fit.terms if design.owner[t] in effects]
        pairs = sorted({(i, design.lag[t]) for t in terms for i in np.flatnonzero(owner == design.owner[t])})
        if not pairs:
            continue
        causes = np.column_stack([before[rows - lag + 1, index] for index, lag in pairs])
        inverse = np.linalg.pinv(causes.T @ causes, hermitian=True)
        target = after[np.ix_(rows, owner == effect)]
        weights = inverse @ causes.T @ target
        each = (
            weights**2 / (2 * inverse.diagonal()[:, None] * (target - causes @ weights).var(0) + 1e-300)
        ).max(1)
        nats = np.zeros(len(findings.causes))
        np.maximum.at(nats, owner[[index for index, _ in pairs]], each)
        parents = np.intersect1d(findings.parents(effect, others=True), effects).astype(int)
        nats = nats[parents] - weight_cost(len(rows)) - SURE
        findings.evidence[parents, effect] = np.minimum(findings.evidence[parents, effect], nats.clip(0))
        findings.doubt(parents[nats < max(LEAK * nats.max(initial=0), 2 * SURE)], effect, note)
    findings.warnings.append(
        f"The errors in {listed([findings.effects[effect] for effect in effects])} move together, so a "
        "hidden cause drives them all, and only the strongest edges among them can be told from it: log that "
        "cause."
    )
