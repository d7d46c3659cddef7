"""Checks of what discovery assumes. Each marks the edges that it casts doubt on, and says what to do."""

import numpy as np

from grader.discovery.series.dependence import autocorrelation, inflation
from grader.discovery.series.design import Design
from grader.discovery.series.findings import Findings, listed
from grader.discovery.series.linear import CLEAR, Column
from grader.discovery.series.screens import SURE, find_memory
from grader.discovery.series.shared_noise import check_shared_noise
from grader.discovery.settings import DiscoverySettings

MEMORY_SHARE = 0.1  # of the residuals' variance; less is not worth a warning
POOR_FIT = 0.3  # residuals of which this share may be misfit say little about the noise
MEMORY_LAGS = 24
DRIFT_SHARE = 0.05
BLOCKS = 16  # the log is cut between so many stretches, in search of a change
FEW_CHANGES = 8
LARGE_EFFECT = 0.35  # of the effect's typical step, for a typical value of the cause


def check(
    design: Design,
    columns: list[Column],
    evidence: np.ndarray,
    candidates: np.ndarray,
    settings: DiscoverySettings,
) -> Findings:
    """Run every check.

    Args:
        design: The lagged features.
        columns: The columns of the effects, with their residuals.
        evidence: The nats for each edge, [causes, effects].
        candidates: The edges that were tested, in the same shape.
        settings: The settings of discovery.

    Returns:
        What was found.
    """
    findings = Findings(design.timeline.steps.factors, evidence.copy(), candidates, settings.edge_cost)
    noisy = [column for column in columns if column.noisy and column.residual.any()]
    well_fitted = [column for column in noisy if column.misfit < POOR_FIT]
    check_shared_noise(findings, design, well_fitted)
    for column in columns:
        for cause, note in column.doubts.items():
            findings.doubt([cause], column.effect, note)
    _check_drift(findings, design, well_fitted)
    _check_memory(findings, design, noisy, settings.lags)
    _check_rivals(findings, design, well_fitted)
    _check_power(findings, design, noisy)
    return findings


def _check_memory(findings: Findings, design: Design, columns: list[Column], lags: int | None) -> None:
    """If the residuals remember the past, a slow bystander can stand in for what is missing."""
    affected, needed, rows = [], 0, len(design.rows)
    for column in columns if design.lag.max() > 1 else ():
        terms = find_memory(
            design,
            column.residual,
            column.fit.terms * (column.evidence is not None),
            max(MEMORY_SHARE, column.misfit),
        )
        memory = autocorrelation(column.residual, count := min(MEMORY_LAGS, rows // 8)) ** 2
        lingers = memory.sum() > max(2 * MEMORY_SHARE, 2 * (count + 2 * SURE) / rows)
        if terms or (lingers and column.misfit < POOR_FIT):
            name, causes = findings.effects[column.effect], findings.parents(column.effect, others=True)
            findings.doubt(
                [*design.owner[terms], *causes], column.effect, f"the errors in {name} remember the past"
            )
            affected.append(name)
            needed = max([needed, *design.lag[terms].tolist()])
    if affected:
        advice = (
            f"allow more lags, with --lags {needed} (lags={needed})"
            if lags and needed > lags
            else "log what else drives it, or log less often"
        )
        findings.warnings.append(
            f"The errors in {listed(affected)} remember the past, so something slow is missing and a "
            f"bystander may stand in for it: {advice}."
        )


def _check_drift(findings: Findings, design: Design, columns: list[Column]) -> None:
    """Look for a point in the log at which a weight or the level changes, by Quandt's (1960) test."""
    rows = len(design.rows)
    if rows < 4 * BLOCKS:
        return
    cuts = np.linspace(0, rows, BLOCKS + 1).astype(int)
    changes: dict[str, tuple[float, float]] = {}  # for each effect, the nats of its largest change, and where
    for column in columns:
        terms = np.flatnonzero(design.plain & (design.lag == 1) & column.allowed)
        terms = np.union1d(terms, [term for term in column.fit.terms if design.plain[term]]).astype(int)
        values = np.vstack([design.values[terms], design.weights])
        error = column.residual / column.residual.std()
        match, size = (np.add.reduceat(x, cuts[:-1], 1).cumsum(1) for x in (values * error, values**2))
        early, share = match[:, 1:-2], size[:, 1:-2] / (size[:, -1:] + 1e-30)
        variance = size[:, -1:] * share * (1 - share)
        nats = (early - share * match[:, -1:]) ** 2 / (2 * variance + 1e-9 * rows)
        bar = np.log(nats.size * len(columns)) + SURE
        for index in np.flatnonzero(nats.max(1) > max(bar, DRIFT_SHARE * rows / 2)).tolist():
            place = int(nats[index].argmax())
            change = values[index] * ((np.arange(rows) < cuts[place + 2]) - share[index, place])
            rest = error - change * (change @ error) / (change @ change)
            if nats[index, place] / inflation(rest, change[None])[0] > bar:
                name = findings.effects[column.effect]
                findings.doubt(
                    design.owner[terms[index : index + 1]], column.effect, f"the law of {name} drifts"
                )
                changes[name] = max(changes.get(name, (0, 0)), (nats[index, place], (place + 2) / BLOCKS))
    if changes:
        findings.warnings.append(
            f"The law of {listed(list(changes))} drifts, most of all about {max(changes.values())[1]:.0%} of "
            "the way through the log: find a graph for each part, or log what changed."
        )


def _check_rivals(findings: Findings, design: Design, columns: list[Column]) -> None:
    """A weak edge may stand in for sensor noise or a slow disturbance that is too faint to earn its terms."""
    for column in (column for column in columns if column.evidence is None and design.horizon > 1):
        model, fit, effect = column.model, column.fit, column.effect
        for cause in findings.parents(effect, others=True):
            if (
                cause < findings.states
                and findings.evidence[cause, effect] < 2 * CLEAR
                and model.parents(fit)[cause]
            ):
                rival = model.rival(fit, cause, column.allowed)
                if not design.plain[rival.terms].all() and model.total(rival) < model.total(fit) + SURE:
                    findings.doubt(
                        [cause], effect, "sensor noise or a slow hidden cause would explain it as well"
                    )


def _check_power(findings: Findings, design: Design, columns: list[Column]) -> None:
    """An edge is absent only if the log could have shown it."""
    timeline, rows, seldom = design.timeline, len(design.rows), []
    inputs, side = timeline.steps.inputs, timeline.steps.factors.causes
    changed = inputs[1:] != inputs[:-1]
    for cause, own in enumerate(side.columns):
        if 0 < (count := int(changed[:, own].any(1).sum())) < min(FEW_CHANGES, len(inputs) / 10):
            note = f"{side.names[cause]} changes only {'once' if count == 1 else f'{count} times'}"
            absent = [c.effect for c in columns if cause not in findings.parents(c.effect)]
            seldom += [side.names[cause] for effect in absent if findings.doubt([cause], effect, note)]
    if seldom:
        findings.warnings.append(
            f"The log has fewer than {FEW_CHANGES} changes of {listed(seldom)}, which is too few to rule "
            "out an effect: log more changes."
        )
    now = np.flatnonzero(design.plain & (design.lag == 1) & design.usable)
    memory = autocorrelation(design.values[now], 1)[:, 0]
    for column in columns:
        model, error, parents = column.model, np.mean(column.residual**2), findings.parents(column.effect)
        given = [term for term in column.fit.terms if design.owner[term] in parents]
        left = np.minimum(model.left(model.solve(given))[now], 1e9)
        both = np.clip(memory * autocorrelation(column.residual, 1)[0], 0, 0.99)
        bound = np.abs(design.values[now] @ column.residual) / (rows * left)
        bound += 2 * np.sqrt(error * (1 + both) / (1 - both) / (rows * left))
        unsure = np.setdiff1d(design.owner[now][bound > LARGE_EFFECT * column.step**0.5], parents)
        findings.doubt(unsure, column.effect, "the log is too short or too uniform to rule this out")
