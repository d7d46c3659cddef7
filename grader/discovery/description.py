"""How one column of an effect is described: by which labels and regressions, and what it owes to its past."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from grader.discovery.effect import Effect
from grader.discovery.labels import Labels
from grader.discovery.regression import Regression
from grader.discovery.rules import find_rules, which_rule
from grader.discovery.views import Views

FEWEST_ROWS = 10
Part = Labels | Regression


@dataclass
class Description:
    """The parts of one effect, and the parents that they have asked for so far."""

    views: Views
    effect: Effect
    price: float  # of a new parent
    parents: np.ndarray
    parts: list[Part] = field(default_factory=list)
    inherited: float = 0.0  # nats saved by describing values relative to their past

    @classmethod
    def of(cls, views: Views, effect: Effect, price: float) -> Self:
        description = cls(views, effect, max(price, 0.5), effect.start)
        for after, before, categorical in effect.columns:
            (description.add_categorical if categorical else description.add_continuous)(after, before)
        return description

    def add(self, part: Part) -> None:
        self.parts.append(part)
        self.parents = part.propose(self.parents, self.effect.candidates, self.price)

    def add_labels(self, labels: np.ndarray, rows: np.ndarray) -> None:
        if len(rows) and np.ptp(labels[rows].astype(float)) > 0:
            self.add(self.views.labels(rows, labels[rows]))

    def add_categorical(self, after: np.ndarray, before: np.ndarray | None) -> None:
        """Either as its value, or as "stays or changes" and then what it becomes, whichever is shorter."""
        rows, candidates, itself = np.arange(len(after)), self.effect.candidates, self.effect.itself
        direct = self.views.labels(rows, after)
        if before is not None:
            relative = Description(self.views, self.effect, self.price, self.parents | itself)
            relative.add_labels(after != before, rows)
            relative.add_labels(after, rows[after != before])
            length = sum(part.length(relative.parents) for part in relative.parts if isinstance(part, Labels))
            rival = min(
                direct.tree.lengths((candidates & ~itself)[None])[0, 0],
                direct.length(relative.parents & ~itself),
            )
            if rival - length > self.price:
                self.parts, self.parents = self.parts + relative.parts, relative.parents
                self.inherited += rival - length
                return
        self.add(direct)

    def add_continuous(self, after: np.ndarray, before: np.ndarray | None) -> None:
        """A regression, but for rows that hit a recurring value or step; labels say which rule holds."""
        atoms = self.views.atoms
        whole = Regression(atoms, after, np.ones(len(after), dtype=bool))
        obeyed, ruled, inherited = find_rules(after, before)
        if not ruled.any() or whole.is_linear(self.effect.candidates):
            return self.add(whole)
        if inherited:
            self.parents, self.inherited = self.parents | self.effect.itself, self.inherited + inherited
        if (~ruled)[atoms.sample].sum() >= FEWEST_ROWS and np.ptp(after[~ruled]) > 0:
            self.add(regression := Regression(atoms, after, ~ruled))
            if not (atoms.sceptical or regression.determined):  # amid noise, rules cost much and tell little
                return self.add(whole)
            # It also accounts for the ruled rows where it predicts the value, or one beyond the bound.
            pool, rows = regression.pool, np.flatnonzero(ruled)
            slack = 5 * pool.reach * (regression.fit.error / pool.rows) ** 0.5
            miss = np.abs(pool.predict(regression.fit, rows).clip(after.min(), after.max()) - after[rows])
            obeyed.append(~ruled)
            obeyed[-1][rows] = (miss <= slack) & (
                regression.exact | np.isin(after[rows], [after.min(), after.max()])
            )
        self.add_labels(*which_rule(obeyed))
