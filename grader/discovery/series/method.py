"""The default method on a log: an effect is described from the present step, or else with the past."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from grader.core.transitions import Transitions
from grader.discovery.data import DiscoveryData, Variables
from grader.discovery.mdl.description import Description
from grader.discovery.mdl.labels import LabelModel
from grader.discovery.mdl.method import MDL
from grader.discovery.series.checks import check
from grader.discovery.series.clocks import Clocks
from grader.discovery.series.design import MAX_TERMS, Design
from grader.discovery.series.findings import Findings
from grader.discovery.series.linear import Column, fit_columns
from grader.discovery.series.past import fold, with_causes, with_past
from grader.discovery.series.screens import SURE, find_bends, find_memory
from grader.discovery.settings import DiscoverySettings

FEWEST_ROWS = 20
MOST_ROWS = 0.9  # a regression on this share of the rows speaks for its column
LEAST_SHARE = 0.02  # of the residuals' variance, for a lag to be offered to the nonlinear models
# The past mends some misfit in any smooth system. So it must remove this share of what a law with so many
# curved terms leaves, and less in proportion for a simpler one.
MISFIT_SHARE, MANY_CURVES = 0.5, 10
NEARLY_ALL = 0.03  # a curved law that leaves less than this share of the steps' variance needs no past


class Account(NamedTuple):
    """One way to describe an effect.

    Attributes:
        evidence: The nats for each cause.
        lags: The lags of the causes that act, with the strongest first.
        residuals: For each of the effect's columns, what is left, or None if it has no regression on all
            rows.
        cost: The nats that it takes to state the regressions.
        settled: Whether it leaves next to nothing.
        misfit: The share of what it leaves that may be a poor fit, and not noise.
        mixed: Whether many of the effect's numbers lie on point masses.
    """

    evidence: np.ndarray
    lags: dict[int, tuple[int, ...]]
    residuals: Sequence[np.ndarray | None]
    cost: float
    settled: bool = False
    misfit: float = 0.0
    mixed: bool = False

    def left(self, columns: list[Column]) -> float:
        """Measure what the account leaves.

        Args:
            columns: The effect's columns.

        Returns:
            The share of the variance of its steps, in the worst column. A column with no regression counts as
            1.
        """
        pairs = zip(columns, self.residuals, strict=True)
        shares = [1.0 if own is None else np.mean(own**2) / (column.step + 1e-300) for column, own in pairs]
        return 0.0 if self.settled else float(max(shares, default=1))

    def beats(self, other: "Account") -> bool:
        """Compare this account, which uses the past, with another by the length of the numeric columns.

        Args:
            other: An account of the same effect.

        Returns:
            Whether this one is shorter by enough.
        """
        pairs = [
            (a, b)
            for a, b in zip(self.residuals, other.residuals, strict=True)
            if a is not None and b is not None
        ]
        saved = [len(a) / 2 * np.log((b @ b + 1e-30) / (a @ a + 1e-30)) for a, b in pairs]
        if not pairs or max(saved) < -len(pairs[0][0]) / 2 * np.log1p(-other.misfit):
            return False
        return sum(saved) > self.cost - other.cost + SURE / 2


class LaggedMDL(MDL):
    """`MDL` for rows in the order of time. It also finds the lags, and checks its assumptions.

    Attributes:
        findings: The lags, the doubts and the warnings, once `find_edges` has run.
    """

    findings: Findings | None = None

    def select_rows(self, steps: Transitions, settings: DiscoverySettings, seed: int) -> Transitions:
        """Choose the rows as `MDL` does, and keep them.

        Args:
            steps: All the steps.
            settings: The settings of discovery.
            seed: The seed for any random draws.

        Returns:
            The chosen steps.
        """
        self._steps = super().select_rows(steps, settings, seed)
        return self._steps

    @torch.inference_mode()
    def find_edges(self, data: DiscoveryData) -> np.ndarray:
        """Weigh every edge at every lag.

        Args:
            data: The steps.

        Returns:
            The evidence for each edge in nats, [causes, effects].
        """
        if not is_checkable(self._steps):
            return super().find_edges(data)
        settings, evidence = data.settings, np.zeros(data.candidates.shape)
        lags: dict[tuple[int, int], tuple[int, ...]] = {}
        design, columns = fit_columns(
            self._steps, data.candidates, settings.lags, max(settings.edge_cost, 0.5)
        )
        clocks = Clocks(design.timeline)
        for index in np.flatnonzero(data.candidates.any(0)).tolist():
            own = [column for column in columns if column.effect == index]
            account = self._account(data, index, design, own)
            account = _without_clocks(clocks, design, own, account, settings.edge_cost)
            for column, residual in zip(own, account.residuals, strict=True):
                column.noisy = residual is not None and not account.settled and column.continuous
                column.residual = column.residual if residual is None else residual
                column.misfit = account.misfit
            evidence[:, index] = account.evidence
            lags |= {(cause, index): found for cause, found in account.lags.items()}
        self.findings = check(design, columns, evidence, data.candidates, settings)
        self.findings.lags |= {edge: found for edge, found in lags.items() if edge not in self.findings.lags}
        return self.findings.evidence

    def _account(self, data: DiscoveryData, index: int, design: Design, columns: list[Column]) -> Account:
        if _is_linear(columns) and not all(column.may_be_law for column in columns):
            return _linear_account(design, columns)
        return self._with_memory(data, index, design, columns, self._direct(data, index, design, columns))

    def _direct(self, data: DiscoveryData, index: int, design: Design, columns: list[Column]) -> Account:
        """Describe an effect by the nonlinear models, from the present step and any delayed actions."""
        description, evidence = self.describe(data, data.effect(index))
        account = _nonlinear_account(description, evidence, columns, design.timeline.rows[design.rows])
        if columns and columns[0].late and not account.settled:
            return self._with_past(data, index, design, columns, columns[0].late, account) or account
        return account

    def _with_memory(
        self, data: DiscoveryData, index: int, design: Design, columns: list[Column], account: Account
    ) -> Account:
        """Improve on the direct `account` with more of the past, if that pays."""
        if (
            account.settled
            or design.lag.max() == 1
            or (account.misfit and account.left(columns) < NEARLY_ALL)
        ):
            return account
        if _is_linear(columns):
            return _linear_account(design, columns)
        if offers := _offers(design, columns, account):
            account = (
                self._with_past(data, index, design, columns, columns[0].late + offers, account) or account
            )
        if account.settled or not _remembers(columns):
            return account
        if (linear := _linear_account(design, columns)).beats(account):
            return linear
        # Curves through a smooth trajectory can absorb a slow cause, as noise terms can.
        for cause in (cause for column in columns for cause in column.restored):
            if cause in linear.lags and account.evidence[cause] < linear.evidence[cause]:
                account.evidence[cause], account.lags[cause] = linear.evidence[cause], linear.lags[cause]
        return account

    def _with_past(
        self,
        data: DiscoveryData,
        index: int,
        design: Design,
        columns: list[Column],
        offers: list[int],
        markov: Account,
    ) -> Account | None:
        """Describe an effect again with some terms of the design as further causes, if that pays."""
        past = list(
            dict.fromkeys((int(design.owner[t]), int(design.lag[t])) for t in offers if design.plain[t])
        )
        noise = design.columns([term for term in offers if not design.plain[term]]) / design.weights
        steps = with_past(design.timeline.steps, design.rows, past)
        steps = with_causes(steps, [(f"(noise {i})", values[:, None], [0]) for i, values in enumerate(noise)])
        causes = Variables(steps.factors.causes, steps.inputs)
        effects = Variables(steps.factors.effects, steps.targets)
        extra = [(0, len(past) + len(noise)), (0, 0)]
        candidates = np.pad(data.candidates, extra, constant_values=True) & causes.varies[:, None]
        required = np.pad(data.required, extra) & candidates
        wider = replace(
            data,
            causes=causes,
            effects=effects,
            episodes=steps.episodes,
            candidates=candidates,
            required=required,
            start=required,
        )
        method, edge_cost = MDL(self.sample_rows, self.max_terms), data.settings.edge_cost
        method.prepare(wider)
        description, evidence = method.describe(wider, wider.effect(index))
        account = _nonlinear_account(description, evidence, columns, np.arange(len(steps)))
        count = len(data.candidates)
        evidence[count:] -= np.log(design.size)  # they were chosen from so many
        is_mixed = any(residual is None for residual in markov.residuals)
        clear = evidence[count:].max() > SURE + LEAST_SHARE * len(steps)
        if not (clear if is_mixed else evidence[count:].max() > edge_cost and account.beats(markov)):
            return None
        best, lags = fold(evidence[: count + len(past)], past, edge_cost)
        return account._replace(evidence=evidence[best], lags=lags)


def is_checkable(steps: Transitions) -> bool:
    """Tell whether a log has enough rows, and few enough features, for a linear account.

    Args:
        steps: The log.

    Returns:
        Whether lags can be sought and assumptions checked.
    """
    features = np.minimum(np.maximum(steps.factors.causes.levels - 1, 1), len(steps)).sum()
    return len(steps) >= FEWEST_ROWS and features <= MAX_TERMS


def _remembers(columns: list[Column]) -> bool:
    return any(c.remembers or c.evidence is not None for c in columns) and all(c.continuous for c in columns)


def _is_linear(columns: list[Column]) -> bool:
    """Whether an effect needs the past, and no curves with it."""
    return _remembers(columns) and all(column.is_linear for column in columns)


def _without_clocks(
    clocks: Clocks, design: Design, columns: list[Column], account: Account, edge_cost: float
) -> Account:
    """Doubt the parents that may only tell the time, and describe the effect without them."""
    if not (columns and columns[0].model.itself.any() and all(column.continuous for column in columns)):
        return account
    timeline, effect = design.timeline, columns[0].effect
    parents, states = np.flatnonzero(account.evidence > edge_cost).tolist(), len(timeline.steps.factors.state)
    idle = [
        c for c in parents if c != effect and clocks.only_tells_time(c, effect, account.lags.get(c, (1,))[0])
    ]
    doubts = dict.fromkeys(idle, "a regular wave or a trend predicts any other one")
    is_law = account.settled and not account.lags
    if not any(cause < states for cause in idle):  # a model should still use a scheduled action
        columns[0].doubts |= {} if is_law else doubts
        return account
    waves = [cause for cause in range(states) if cause != effect and clocks.only_tells_time(cause, effect, 1)]
    barred = np.isin(design.owner, [*waves, *(cause for cause in idle if cause < states)])
    others = [replace(column, allowed=column.allowed & ~barred) for column in columns]
    for other in others:
        other.adopt(other.model.propose(other.allowed))
    alone = _linear_account(design, others)
    if is_law and (not alone.settled or account.cost - edge_cost * len(parents) < alone.cost + 1):
        return account  # an exact law that is as simple as the waves, such as an oscillator's
    for column, other in zip(columns, others, strict=True):
        column.allowed, column.doubts = other.allowed, doubts
        column.adopt(other.fit)
    return alone


def _linear_account(design: Design, columns: list[Column]) -> Account:
    evidence, residuals, cost = [], [], 0.0
    losses: dict[tuple[int, int], float] = {}
    for column in columns:
        evidence.append(column.weigh() - np.log(len(columns)))
        model, fit = column.model, column.fit
        residuals.append(column.residual)
        cost += fit.cost + model.edge_cost @ model.parents(fit)
        for term, loss in zip(fit.terms, fit.losses, strict=True):
            key = int(design.owner[term]), int(design.lag[term])
            losses[key] = losses.get(key, 0.0) + loss * design.plain[term]
    lags: dict[int, tuple[int, ...]] = {}
    for cause, lag in sorted(losses, key=lambda key: -losses[key]):
        lags[cause] = (*lags.get(cause, ()), lag)
    settled = all(column.fit.error < 3 * column.model.floor for column in columns)
    return Account(np.max(evidence, 0), lags, residuals, cost, settled)


def _nonlinear_account(
    description: Description, evidence: np.ndarray, columns: list[Column], rows: np.ndarray
) -> Account:
    """What the models of `MDL` leave on `rows` of their data, which are the rows of the design."""
    effect = description.effect
    settled = all(part.determined for part in description.parts if isinstance(part, LabelModel))
    means = [
        (own.after[rows], mean)
        for own, mean in zip(effect.columns, description.means, strict=True)
        if not own.categorical and np.ptp(own.after[rows]) > 0
    ]
    residuals: list[np.ndarray | None] = []
    cost, misfit = description.edge_cost * (evidence > description.edge_cost).sum(), 0.0
    labelled = not settled
    mixed = any(mean is None or mean.pool.keep[rows].mean() < MOST_ROWS for _, mean in means)
    for column in columns:
        after, mean = means.pop(0) if column.continuous else (None, None)
        if mean is None:
            residuals.append(None)
            continue
        model = column.model
        residual = (
            model.design.centred((after - mean.pool.predict(mean.proposed, rows)) * mean.pool.keep[rows])
            / model.spread
        )
        residuals.append(None if labelled and mean.pool.keep[rows].mean() < MOST_ROWS else residual)
        settled &= mean.exact or column.is_determined(residual, len(mean.proposed.terms))
        curves = len(mean.proposed.terms) - 1 - mean.proposed.used.sum()
        misfit = max(misfit, MISFIT_SHARE * min(1, curves / MANY_CURVES if mean.noisy else 1))
        cost += mean.proposed.cost
    return Account(evidence, {}, residuals, cost, bool(settled), misfit, mixed)


def _offers(design: Design, columns: list[Column], account: Account) -> list[int]:
    """The terms that might explain what the present step leaves."""
    offers = []
    for column, residual in zip(columns, account.residuals, strict=True):
        if residual is None:
            own = [*column.fit.terms, *find_bends(design, column.residual, column.fit.terms)]
            own = [term for term in own if design.plain[term]]
        else:
            own = find_memory(design, residual, [], LEAST_SHARE)
            noise = [term for term in column.fit.terms if not design.plain[term]] if own else []
            own += [*find_bends(design, residual, []), *noise, *(term - design.size for term in noise)]
        offers += [
            term
            for term in own
            if column.allowed[term] and not (design.plain[term] and design.lag[term] == 1)
        ]
    return list(dict.fromkeys(offers))
