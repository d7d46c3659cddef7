"""How one column of an effect is described: by which labels and regressions, and what it owes to its past."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from grader.discovery.effect import Effect
from grader.discovery.labels import Labels
from grader.discovery.regression import Regression
from grader.discovery.views import Views

FEW_VALUES = 8
MAX_RULES = 12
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
        rows = np.arange(len(after))
        direct = self.views.labels(rows, after)
        if before is not None and (
            (after == before).sum() > _far_above((after == _unrelated(before)).sum())
            or direct.tree.propose(self.parents, self.effect.candidates, self.price)[0][
                self.effect.itself
            ].any()
        ):
            relative = Description(self.views, self.effect, self.price, self.parents | self.effect.itself)
            relative.add_labels(after != before, rows)
            relative.add_labels(after, rows[after != before])
            length = sum(part.length(relative.parents) for part in relative.parts if isinstance(part, Labels))
            others = ~self.effect.itself
            rival = direct.tree.lengths((self.effect.candidates & others)[None])[0, 0]
            saved = min(rival, direct.length(relative.parents & others)) - length
            if saved > self.price:
                self.parts, self.parents = self.parts + relative.parts, relative.parents
                self.inherited += saved
                return
        self.add(direct)

    def add_continuous(self, after: np.ndarray, before: np.ndarray | None) -> None:
        """A regression, but for rows that hit a recurring value or step. Labels say which rule a row obeys."""
        rows, tolerance = np.arange(len(after)), 2.5e-7 * np.abs(after)
        whole = Regression(self.views.atoms, after, np.ones(len(after), dtype=bool))
        values, ruled = _recurring(after, np.zeros(len(after)))
        steps = []
        if before is not None:
            tolerance += 2.5e-7 * np.abs(before)
            rest = rows[~ruled] if not ruled.all() else rows
            for step in _recurring((after - before)[rest], tolerance[rest])[0]:
                hits, chance = (
                    np.abs(after - past - step) <= 2 * tolerance for past in (before, _unrelated(before))
                )
                if (count := hits[rest].sum()) > _far_above(2 * chance[rest].sum()):
                    steps.append((step, count * np.log(count / (chance[rest].sum() + 1))))
                    ruled = ruled | hits
        if not ruled.any() or whole.is_linear(self.effect.candidates):
            return self.add(whole)

        if steps:
            self.parents = self.parents | self.effect.itself
            self.inherited += sum(saved for _, saved in steps)
        # Every rule is clipped to the column's range, so that a bound needs no label of its own.
        low, high = after.min(), after.max()
        rules = [np.abs((before + step).clip(low, high) - after) <= 2 * tolerance for step, _ in steps]
        rules += [after == value for value in values]
        if (~ruled)[self.views.atoms.sample].sum() >= 10 and np.ptp(after[~ruled]) > 0:
            self.add(regression := Regression(self.views.atoms, after, ~ruled))
            predicted, slack = regression.predict()
            clipped = (after == low) & (predicted <= low + slack) | (after == high) & (
                predicted >= high - slack
            )
            rules.append(~ruled | clipped | regression.exact & (np.abs(predicted - after) <= slack))
        needed, open_ = [], np.ones(len(after), dtype=bool)
        while (open_ & (rule := max(rules, key=lambda rule: np.count_nonzero(rule & open_)))).any():
            needed.append(rule)
            open_ &= ~rule
        # A row that obeys two rules cannot say which one was in force.
        self.add_labels(np.argmax([*needed, open_], 0), rows[np.sum(needed, 0) < 2])


def _unrelated(values: np.ndarray) -> np.ndarray:
    """The same values, each moved to a row that it has nothing to do with."""
    return values[np.argsort(np.arange(len(values)) * 0.6180339887498949 % 1)]


def _far_above(chance: float) -> float:
    return chance + chance**0.5 + 2


def _recurring(values: np.ndarray, tolerance: np.ndarray) -> tuple[list[float], np.ndarray]:
    """The values met far more often than their neighbours, or all if they are few; and the rows that have one."""
    order = np.argsort(values)
    ordered, slack = values[order], tolerance[order]
    starts = np.flatnonzero(np.r_[True, np.diff(ordered) > slack[1:] + slack[:-1]])
    counts = np.diff(np.r_[starts, len(values)])
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0]).clip(
        max=np.sort(counts)[9 * len(counts) // 10]
    )
    stands_out = counts > (0 if len(counts) <= min(FEW_VALUES, len(values) // 4) else 3 * beside + 2)
    chosen = np.argsort(-counts * stands_out, kind="stable")[: min(MAX_RULES, stands_out.sum())]
    hit = np.empty(len(values), dtype=bool)
    hit[order] = np.repeat(np.isin(np.arange(len(counts)), chosen), counts)
    return ordered[starts[chosen] + counts[chosen] // 2].tolist(), hit
