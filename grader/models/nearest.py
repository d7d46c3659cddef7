"""How a policy and a value read any number of objects: the nearest ones fill a fixed number of slots."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from grader.core.factors import Factors
from grader.core.objects import Objects, position_columns


class Nearest(nn.Module):
    """Turns states of the factors `given` into states of the factors `wanted`, which differ only in numbers.

    The items of a Sequence, and the members of a class whose number differs, are sorted by their distance
    from the factor with no class that is most like them, such as the agent's position. Where there are too
    few, the slots that are left stay empty or, outside a Sequence, repeat the furthest.

    Args:
        given: The factors of the states that it takes.
        wanted: Those of the states that it gives.
        objects: Their classes.

    Attributes:
        positions: For each column of an item's position: that column, the agent's own, and the item's last.
    """

    sources: Tensor

    def __init__(self, given: Factors, wanted: Factors, objects: Objects) -> None:
        super().__init__()
        by_name = {factor.name: factor for factor in given.state}
        sources = np.zeros(wanted.state_width, np.int64)
        self.groups = nn.ModuleList()
        self.positions: list[tuple[int, int, int]] = []
        for factor in wanted.state:
            sources[list(factor.columns)] = by_name.get(factor.name, factor).columns
        self.register_buffer(
            "sources", torch.tensor(sources.clip(max=given.state_width - 1)), persistent=False
        )
        singles = [factor for factor in given.state if not objects.tag(factor.name)]
        for stem in sorted({kind.partition("*")[0] for kind in objects.classes}):
            have, want = (_columns_by_tag(factors, objects, stem) for factors in (given, wanted))
            optional = f"{stem}*" in given.sequences
            if have and (optional or len(have) != len(want)):
                anchor = position_columns(given.causes.levels[have[0]].tolist(), singles)
                self.groups.append(_Group(have, want, anchor, optional))
                self.positions += [
                    (*pair, own[-1]) for own in want if optional for pair in zip(own, anchor, strict=False)
                ]

    def forward(self, states: Tensor) -> Tensor:
        """From [rows, given columns] to [rows, wanted columns]."""
        result = states.index_select(1, self.sources)
        for group in self.groups:
            group(states, result)
        return result


class _Group(nn.Module):
    """The members of one class: the columns that they `have` and `want`, and the agent's own `anchor`."""

    have: Tensor
    want: Tensor
    anchor: Tensor

    def __init__(
        self, have: list[list[int]], want: list[list[int]], anchor: list[int], optional: bool
    ) -> None:
        super().__init__()
        self.optional = optional
        for name, columns in {"have": have, "want": want, "anchor": anchor}.items():
            self.register_buffer(name, torch.tensor(columns, dtype=torch.long), persistent=False)

    def forward(self, states: Tensor, result: Tensor) -> None:
        members, count = states[:, self.have], len(self.have)
        distances = (members[..., : len(self.anchor)] - states[:, None, self.anchor]).square().sum(2)
        distances = distances.masked_fill(members[..., -1] == 0, torch.inf) if self.optional else distances
        slots = torch.arange(len(self.want), device=states.device)
        order = distances.argsort(dim=1, stable=True)[:, slots.clamp(max=count - 1)]
        chosen = members.take_along_dim(order[..., None], 1)
        result[:, self.want] = chosen * (slots < count)[:, None] if self.optional else chosen


def _columns_by_tag(factors: Factors, objects: Objects, stem: str) -> list[list[int]]:
    columns = defaultdict[str, list[int]](list)
    for factor in factors.state:
        if objects.tag(factor.name) and objects.kind(factor.name).startswith(f"{stem}*"):
            columns[objects.tag(factor.name)] += factor.columns
    return list(columns.values())
