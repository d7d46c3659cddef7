"""How one column of an effect is described: by which labels and regressions, and what it owes to its past."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from grader.discovery.data import Effect
from grader.discovery.mdl.encodings import Encodings
from grader.discovery.mdl.labels import LabelModel
from grader.discovery.mdl.point_masses import component_labels, find_point_masses
from grader.discovery.mdl.regression import Regression

FEWEST_ROWS = 10
Part = LabelModel | Regression


@dataclass
class Description:
    """The parts of one effect, and the parents that they have asked for so far."""

    encodings: Encodings
    effect: Effect
    edge_cost: float  # of a new parent
    parents: np.ndarray
    parts: list[Part] = field(default_factory=list)
    self_evidence: float = 0.0  # nats saved by describing values relative to their past

    @classmethod
    def of(cls, encodings: Encodings, effect: Effect, edge_cost: float) -> Self:
        description = cls(encodings, effect, max(edge_cost, 0.5), effect.start)
        for after, before, categorical in effect.columns:
            (description.add_categorical if categorical else description.add_continuous)(after, before)
        return description

    def add(self, part: Part) -> None:
        self.parts.append(part)
        self.parents = part.propose(self.parents, self.effect.candidates, self.edge_cost)

    def add_labels(self, labels: np.ndarray, rows: np.ndarray) -> None:
        if len(rows) and np.ptp(labels[rows].astype(float)) > 0:
            self.add(self.encodings.labels(rows, labels[rows]))

    def add_categorical(self, after: np.ndarray, before: np.ndarray | None) -> None:
        """Either as its value, or as "stays or changes" and then what it becomes, whichever is shorter."""
        rows, candidates, itself = np.arange(len(after)), self.effect.candidates, self.effect.itself
        direct = self.encodings.labels(rows, after)
        if before is not None:
            relative = Description(self.encodings, self.effect, self.edge_cost, self.parents | itself)
            relative.add_labels(after != before, rows)
            relative.add_labels(after, rows[after != before])
            length = sum(
                part.length(relative.parents) for part in relative.parts if isinstance(part, LabelModel)
            )
            rival = min(
                direct.tree.lengths((candidates & ~itself)[None])[0, 0],
                direct.length(relative.parents & ~itself),
            )
            if rival - length > self.edge_cost:
                self.parts, self.parents = self.parts + relative.parts, relative.parents
                self.self_evidence += rival - length
                return
        self.add(direct)

    def add_continuous(self, after: np.ndarray, before: np.ndarray | None) -> None:
        """A regression, but for rows that hit a recurring value or step; labels say which rule holds."""
        basis = self.encodings.basis
        whole = Regression(basis, after, np.ones(len(after), dtype=bool))
        components, on_mass, self_evidence = find_point_masses(after, before)
        if not on_mass.any() or whole.is_linear(self.effect.candidates):
            return self.add(whole)
        if self_evidence:
            self.parents, self.self_evidence = (
                self.parents | self.effect.itself,
                self.self_evidence + self_evidence,
            )
        if (~on_mass)[basis.sample].sum() >= FEWEST_ROWS and np.ptp(after[~on_mass]) > 0:
            self.add(regression := Regression(basis, after, ~on_mass))
            if not (basis.sceptical or regression.determined):  # amid noise, rules cost much and tell little
                return self.add(whole)
            # It also accounts for the ruled rows where it predicts the value, or one beyond the bound.
            pool, rows = regression.pool, np.flatnonzero(on_mass)
            slack = 5 * pool.scale * (regression.fit.error / pool.rows) ** 0.5
            miss = np.abs(pool.predict(regression.fit, rows).clip(after.min(), after.max()) - after[rows])
            components.append(~on_mass)
            components[-1][rows] = (miss <= slack) & (
                regression.exact | np.isin(after[rows], [after.min(), after.max()])
            )
        self.add_labels(*component_labels(components))
