"""The linear account of a log: for each column of each effect, how much of the past it needs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import shortest_path

from grader.core.transitions import Transitions
from grader.discovery.data import Variables
from grader.discovery.mdl.regression import FEW_PARENTS, NEAR_EXACT
from grader.discovery.series.autoregression import MAX_TERMS, Autoregression, LinearFit
from grader.discovery.series.dependence import effective_rows
from grader.discovery.series.design import Design, Timeline
from grader.discovery.series.screens import SURE, find_bends, find_delays

ROWS_PER_TERM = 5  # independent rows that each term of a near-exact law must rest on
SLIGHT = 0.1  # a weaker correlation between two errors counts for nothing
SLIGHT_BEND = 0.05  # of the residuals' variance
RARE_EVENTS = 0.1  # a median squared residual below this share of the mean points to a bound or a collision
CLOSE_FIT = 0.1  # of the variance of a column's steps
CLEAR = 20.0  # once the past saves so many nats on some column, any saving on another is believed


@dataclass
class Column:
    """One column of an effect, or the indicator of one of its categories, with its linear fit.

    Attributes:
        effect: The index of its effect.
        continuous: Whether it is a number.
        model: Its autoregression.
        allowed: The terms that it may use.
        present: The best fit on the present step alone, and on `late`.
        fit: The best fit.
        step: The share of its variance that its own last value leaves.
        residual: The residuals of the model that decides its parents, in the units of `model.target`.
        noisy: Whether those residuals are large enough to check.
        misfit: The share of them that may be a poor fit, and not noise.
        evidence: The nats for each cause under `fit`, once it has been weighed.
        late: The terms at which the log's delayed actions first act.
        restored: The causes that predict it though nothing else relates them to it.
        doubts: Why the edges from some causes cannot be told.
    """

    effect: int
    continuous: bool
    model: Autoregression
    allowed: np.ndarray
    present: LinearFit
    fit: LinearFit
    step: float
    residual: np.ndarray
    noisy: bool = False
    misfit: float = 0.0
    evidence: np.ndarray | None = None
    late: list[int] = field(default_factory=list)
    restored: list[int] = field(default_factory=list)
    doubts: dict[int, str] = field(default_factory=dict)

    def adopt(self, fit: LinearFit) -> None:
        """Change the fit.

        Args:
            fit: The new one.
        """
        self.fit, self.residual, self.evidence = fit, self.model.residual(fit), None

    def weigh(self) -> np.ndarray:
        """Settle on the fit's parents, unless that has been done.

        Returns:
            The nats of evidence for each cause.
        """
        if self.evidence is None:
            fit, evidence = self.model.weigh(self.fit, self.allowed)
            self.adopt(fit)
            self.evidence = evidence
        return self.evidence

    def is_determined(self, residual: np.ndarray, terms: int) -> bool:
        """Test for a law that leaves next to nothing, and is no mere curve through one smooth trajectory.

        Args:
            residual: What the law leaves, in the units of `model.target`.
            terms: How many terms it has.

        Returns:
            Whether it is such a law.
        """
        error = np.mean(residual**2)
        is_close = error < NEAR_EXACT * self.step and effective_rows(residual) > ROWS_PER_TERM * terms
        return bool(is_close or error < 3 * self.model.floor)

    @property
    def may_be_law(self) -> bool:
        """Whether the present step beats its own past, and leaves so little that curves may do the rest."""
        if self.present.error > CLOSE_FIT * self.step or self.fit.error >= self.present.error:
            return False
        design = self.model.design
        alone = self.model.select([], self.allowed & design.plain & self.model.itself[design.owner])
        return self.present.error < alone.error

    @property
    def remembers(self) -> bool:
        """Whether the fit uses more than the present step."""
        design = self.model.design
        return any(term >= design.size or design.lag[term] > 1 for term in self.fit.terms)

    @cached_property
    def is_linear(self) -> bool:
        """Whether no curve or product would improve the fit."""
        model, fit = self.model, self.fit
        if not self.continuous or len(fit.terms) >= MAX_TERMS:
            return False
        if fit.error < 3 * model.floor:
            return True
        residual = model.residual(fit)
        if np.median(residual**2) < RARE_EVENTS * np.mean(residual**2):
            return False
        # The past can mend nearly all of a bend in a smooth system, and then what is left of it looks slight.
        slight = SLIGHT_BEND * (2 * fit.error > self.present.error and len(self.present.terms) <= FEW_PARENTS)
        if find_bends(model.design, residual, fit.terms, slight):
            return False
        rivalling = max(SLIGHT_BEND, (1 - fit.error / self.present.error) / 3)
        now = len(model.design.timeline.values)
        return not find_bends(model.design, model.residual(self.present), self.present.terms, rivalling, now)


def fit_columns(
    steps: Transitions, candidates: np.ndarray, lags: int | None, edge_cost: float
) -> tuple[Design, list[Column]]:
    """Fit every column of every effect.

    Args:
        steps: The log, with the rows of an episode together.
        candidates: The edges that may be present, [causes, effects].
        lags: The longest lag that an edge may have, or None for any.
        edge_cost: The nats that a new parent costs.

    Returns:
        The terms, and the columns.
    """
    timeline = Timeline(steps)
    design = Design(timeline, timeline.horizon(lags))
    columns = _fit(design, candidates, lags, edge_cost)
    open_ = [c.residual for c in columns if c.continuous and c.fit.error > 3 * c.model.floor]
    if open_ and (delays := find_delays(design, np.array(open_))):
        design = Design(timeline, design.horizon, delays)
        columns = _fit(design, candidates, lags, edge_cost)
    for column in columns:
        if column.remembers and column.is_linear:
            column.weigh()
    _restore_slow_causes(design, columns, len(steps.factors.state))
    return design, columns


def _fit(design: Design, candidates: np.ndarray, lags: int | None, edge_cost: float) -> list[Column]:
    factors, columns = design.timeline.steps.factors, []
    effects = Variables(factors.effects, design.timeline.steps.targets[design.rows])
    for index in effects.varying_columns[
        candidates[:, effects.owner[effects.varying_columns]].any(0)
    ].tolist():
        effect, values = int(effects.owner[index]), effects.values[:, index]
        continuous = not effects.categorical[index]
        itself = np.array(factors.causes.names) == effects.names[effect]
        allowed = candidates[design.owner, effect] & (design.lag <= (lags or np.inf))
        now = design.plain & (design.lag == 1)
        for target in [values] if continuous else _indicators(values):
            model = Autoregression(design, target.astype(np.float64), itself, edge_cost)
            fit = model.select([], allowed & now)
            step = 1 - np.max(model.cross[now & itself[design.owner]] ** 2, initial=0)
            column = Column(effect, continuous, model, allowed, fit, fit, step, model.residual(fit))
            if design.lag.max() > 1 and not column.is_determined(column.residual, len(fit.terms)):
                column.fit = model.propose(allowed)
            columns.append(column)
    if late := _late_actions(design, columns):
        for column in columns:
            column.late = [term for term in late if column.allowed[term]]
            usable = column.allowed & design.plain & (design.lag == 1)
            usable[column.late] = True
            column.present = column.model.select(column.present.terms, usable)
            if column.is_determined(column.model.residual(column.present), len(column.present.terms)):
                column.fit = column.present
    savings = [column.model.total(column.present) - column.model.total(column.fit) for column in columns]
    is_clear = any(
        saving > CLEAR and column.is_linear for column, saving in zip(columns, savings, strict=True)
    )
    least = 0 if is_clear else SURE
    for column, saving in zip(columns, savings, strict=True):
        column.adopt(column.fit if saving > least else column.present)
    return columns


def _late_actions(design: Design, columns: list[Column]) -> list[int]:
    """For each action that does nothing at once, its terms at the first lag at which it clearly acts.

    In a smooth system the past can stand in for a curve that a fit lacks, but never for a random action.
    """
    nats, late = np.zeros(len(design.lag)), []
    for column in columns:
        nats[column.fit.terms] = np.maximum(nats[column.fit.terms], column.fit.losses)
    for action in np.unique(design.owner[design.owner >= len(design.timeline.steps.factors.state)]):
        own = design.plain & (design.owner == action)
        clear = own & (nats > max(SURE, nats[own].max() / CLEAR))
        if nats[own].max() > CLEAR and (lag := design.lag[clear].min()) > 1:
            late += np.flatnonzero(own & (design.lag == lag)).tolist()
    return late


def _indicators(labels: np.ndarray) -> list[np.ndarray]:
    """Of the two commonest categories, or of one if there are no more."""
    values, counts = np.unique(labels, return_counts=True)
    return [
        labels == value for value in values[np.argsort(-counts, kind="stable")[: min(2, len(values) - 1)]]
    ]


def _restore_slow_causes(design: Design, columns: list[Column], states: int) -> None:
    """Give back the edges that a noise term has absorbed.

    A smooth cause of a lagging sensor looks much like a factor that merely helps to see through its noise.
    But two factors that have no common ancestor, and share no noise, are independent. So if one of them
    predicts the other, an edge is missing.
    """
    noisy = [
        c
        for c in columns
        if c.continuous and c.effect < states and max(c.fit.terms, default=0) >= design.size
    ]
    if not noisy:
        return
    causes = len(noisy[0].model.itself)
    edges, shared = np.eye(causes, dtype=bool), np.eye(causes, dtype=bool)
    inner = [column for column in columns if column.effect < states]
    for column in inner:
        edges[:, column.effect] |= column.model.parents(column.fit)
    errors = np.array([column.residual / (column.residual.std() + 1e-300) for column in inner])
    effects = np.array([column.effect for column in inner])
    least = max(SLIGHT**2, 2 * (np.log(len(inner)) + SURE) / errors.shape[1])
    first, second = np.nonzero((errors @ errors.T / errors.shape[1]) ** 2 > least)
    shared[effects[first], effects[second]] = True

    def related() -> np.ndarray:
        ancestors = np.isfinite(shortest_path(edges, unweighted=True))
        return ancestors.T @ shared @ ancestors

    def claim(column: Column, cause: int) -> tuple[float, LinearFit]:
        model = column.model
        kept = column.allowed & design.plain & model.parents(column.fit)[design.owner]
        rival = model.select([term for term in column.fit.terms if term < design.size], kept)
        fit = model.select(rival.terms, kept | (column.allowed & design.plain & (design.owner == cause)))
        found = model.parents(fit)[cause]
        return (model.evidence(fit, rival, cause) - model.edge_cost[cause] - SURE / 2 if found else 0.0), fit

    claims = [
        (claim(c, cause)[0], c, cause) for c in noisy for cause in _suspects(c, ~related()[:, c.effect])
    ]
    for _, column, cause in sorted((c for c in claims if c[0] > 0), key=lambda c: -c[0]):
        if not related()[cause, column.effect] and (again := claim(column, cause))[0] > 0:
            column.allowed = column.allowed & design.plain & column.model.parents(again[1])[design.owner]
            column.adopt(again[1])
            edges[cause, column.effect] = True
            column.restored.append(cause)
            back = max(
                (nats for nats, c, other in claims if (c.effect, other) == (cause, column.effect)), default=0
            )
            if cause < states and again[0] < SURE + 2 * back:  # nothing hidden drives an action
                column.doubts[cause] = "the two move together slowly, as they would under a hidden cause"


def _suspects(column: Column, unrelated: np.ndarray) -> list[int]:
    """Those of the unrelated causes that would improve the fit if it had no noise terms."""
    model, design = column.model, column.model.design
    merit = model.gains(model.solve([term for term in column.fit.terms if term < design.size])) - model.cost
    return np.unique(
        design.owner[(merit > 0) & column.allowed & design.plain & unrelated[design.owner]]
    ).tolist()
