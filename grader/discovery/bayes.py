"""The default search: for one effect, the parents under which its values have the shortest description."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from grader.discovery.atoms import Atoms
from grader.discovery.causes import Causes, row_ids
from grader.discovery.labels import Encodings, Labels
from grader.discovery.regression import Regression
from grader.transitions import Transitions

SAMPLE_ROWS = 2**15
Part = Labels | Regression


class Posterior:
    """`price` is the prior log-odds against an edge."""

    def __init__(
        self, data: Transitions, varying: np.ndarray, price: float, seed: int, device: torch.device
    ) -> None:
        self.data, self.price, self.seed = data, price, seed
        self.causes = Causes(data, varying, device)
        self.encodings = Encodings(self.causes)

    @cached_property
    def atoms(self) -> Atoms:
        rows = np.random.default_rng(self.seed).permutation(len(self.data))[:SAMPLE_ROWS]
        return Atoms(self.causes, np.sort(rows))

    def evidence(
        self, effect: int, candidates: np.ndarray, required: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        side, data = self.data.factors.effects, self.data
        rows, price = np.arange(len(data)), max(self.price, 0.5)
        parents = required | start
        has_self = effect < len(data.factors.state) and candidates[effect]
        parts: list[Part] = []
        own = 0.0
        for column in side.columns[effect]:
            after = data.targets[:, column].astype(np.float64)
            if np.ptp(after) == 0:
                continue
            if not side.levels[column]:
                parts.append(Regression(self.atoms, after, np.ones(len(data), dtype=bool)))
                continue
            direct = Labels(self.encodings, rows, after)
            if has_self:
                before = data.inputs[:, column]
                changed = after != before
                if (~changed).mean() > (after == np.roll(before, len(data) // 2)).mean() + 2 / len(
                    data
                ) ** 0.5 * changed.std():
                    split = [(rows, changed), (rows[changed], after[changed])]
                    relative = [
                        Labels(self.encodings, *pair) for pair in split if len(np.unique(pair[1])) > 1
                    ]
                    with_self = parents.copy()
                    with_self[effect] = True
                    for part in relative:
                        with_self = part.propose(with_self, candidates, price)
                    others = candidates.copy()
                    others[effect] = False
                    without = direct.tree.propose(parents & others, others, price)
                    saved = direct.length(without) - sum(part.length(with_self) for part in relative)
                    if saved > price:
                        own, parents = own + saved, with_self
                        parts += relative
                        continue
            parts.append(direct)
        for part in parts:
            parents = part.propose(parents, candidates, price)
        fixed = required.copy()
        if own:
            fixed[effect] = True
        parents, evidence = self._settle(parts, parents, candidates, fixed)
        spreads = [p.spread() for p in parts if isinstance(p, Regression) and not p.exact and not p.saturated]
        wanted = parents
        for part in spreads:
            wanted = part.propose(wanted, candidates, price)
        if (wanted != parents).any():
            parents, evidence = self._settle([*parts, *spreads], wanted, candidates, fixed)
        if own:
            evidence[effect] = own + max(evidence[effect], 0)
        return evidence

    def _settle(
        self, parts: Sequence[Part], parents: np.ndarray, candidates: np.ndarray, fixed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Drop the weakest parent, or else add the strongest outsider, until the evidence agrees with the set."""
        parents, rejected = parents.copy(), np.full(len(parents), np.inf)
        while parts:
            each = np.array([part.evidence(parents, candidates) for part in parts]) - np.log(len(parts))
            total = np.logaddexp(0, each.clip(-50)).sum(0)
            evidence = np.minimum(total + np.log(-np.expm1(-total)), rejected)
            weak = np.where(parents & ~fixed, evidence, np.inf)
            strong = np.where(candidates & ~parents, evidence, -np.inf)
            if weak.min() <= self.price:
                parents[weak.argmin()], rejected[weak.argmin()] = False, weak.min()
            elif strong.max() > self.price:
                parents[strong.argmax()] = True
            else:
                return parents, evidence
        return parents, np.full(len(parents), -np.log(len(self.data)))
