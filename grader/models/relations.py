"""What an object network reads: columns, and gaps between like columns, named so that no count appears."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from grader.core.factors import Factors
from grader.core.objects import Objects, comparable
from grader.core.task import ACHIEVED
from grader.models.features import SPREAD

MOST_PLACES = 3  # leading columns that are compared
ABSOLUTE = 0.2  # the weight of a column whose gap to another object is at hand, so that is tried first
REACH = 12.0  # gaps are clipped here, so that what is far is simply far


class Place(NamedTuple):
    """A column of some kind of factor: of the effect's own context, or of another object."""

    other: bool
    kind: str
    column: int


class Feature(NamedTuple):
    """A column, less a second if there is one. With a `category` it is 1 or 0: whether that is the result."""

    first: Place
    second: Place | None
    category: int | None


View = Mapping[tuple[bool, str], int]  # the cause that stands for each kind, as context or as another object


class Relations:
    """All the features that an object network over `factors` and their `objects` may have weights for."""

    def __init__(self, factors: Factors, objects: Objects) -> None:
        self.side = factors.causes
        levels = {
            objects.kind(f.name): f.levels for f in (*factors.state, *factors.action) if f.name != ACHIEVED
        }
        self.kinds, self.places = sorted(levels), max(map(len, levels.values()))
        slots = [(False, kind) for kind in self.kinds] + [(True, kind) for kind in sorted(objects.classes)]
        self.features: dict[tuple[tuple[bool, str], ...], list[tuple[int, Feature]]] = {}
        self.count, self._tables = 0, dict[tuple, np.ndarray]()
        for slot in slots:
            for column, count in enumerate(levels[slot[1]]):
                self._add((slot,), Place(*slot, column), None, range(count) if count else [None])
        self.states = {objects.kind(factor.name) for factor in factors.state}
        for first, second in combinations([slot for slot in slots if slot[1] in self.states], 2):
            if first[1] in objects.classes or second[1] in objects.classes:
                for column in range(min(MOST_PLACES, comparable(levels[first[1]], levels[second[1]]))):
                    kinds = [None, -1, 0, 1] if levels[first[1]][column] else [None]
                    self._add((first, second), Place(*first, column), Place(*second, column), kinds)
        self.categorical = {kind: [count > 0 for count in own] for kind, own in levels.items()}

    def _add(
        self, slots: tuple, first: Place, second: Place | None, categories: Sequence[int | None]
    ) -> None:
        for category in categories:
            self.features.setdefault(slots, []).append((self.count, Feature(first, second, category)))
            self.count += 1

    def table(self, view: View, frames: int) -> np.ndarray:
        """A row for each feature whose kinds are all in `view`, in each of the `frames`, for `Reader`."""
        if (key := (*view.items(), frames)) not in self._tables:
            slots = [*((slot,) for slot in view), *product(view, view)]
            features = [entry for own in slots for entry in self.features.get(own, ())]
            if any(other for other, _ in view):
                # With the receiver's own state in view, silence could mean one thing here and another there.
                features = [
                    (n, f)
                    for n, f in features
                    if (f.second and f.second.other) or f.first.other or f.first.kind not in self.states
                ]
            compared = {place for _, (*pair, _) in features if pair[1] and pair[1].other for place in pair}
            rows = [
                [
                    frame * self.count + number,
                    *self._describe(feature, view, frame),
                    feature.second is None and feature.first in compared,
                    1,
                ]
                for frame, (number, feature) in product(range(frames), features)
            ]
            self._tables[key] = np.array(rows, np.int64).reshape(-1, 13)
        return self._tables[key]

    def _describe(self, feature: Feature, view: View, frame: int) -> list[int]:
        """The cause, the column and the units of both ends, then the category, and the feature's kind."""
        (first, second, category), ends = feature, []
        for place in (first, second or first):
            cause = view[place.other, place.kind]
            column = frame * len(self.side.levels) + self.side.columns[cause][place.column]
            ends += [cause, column, self.kinds.index(place.kind) * self.places + place.column]
        whole = self.categorical[first.kind][first.column]
        return [*ends, category or 0, second is not None, category is not None, whole]


class Reader:
    """Computes the features of several views at once.

    Args:
        relations: The features that there are.
        views: Each with the index of the effect that it serves.
        frames: How many rows of causes lie end to end in a step, such as one before and one after it.
        device: Where the steps will be.

    Attributes:
        numbers: Which weight each feature takes, [views, features]. Short views are padded.
    """

    def __init__(
        self, relations: Relations, views: Sequence[tuple[int, View]], frames: int, device: torch.device
    ) -> None:
        rows = [relations.table(view, frames) for _, view in views]
        table = np.zeros((len(rows), max([1, *map(len, rows)]), 14), np.int64)
        for padded, own, (effect, _) in zip(table, rows, views, strict=True):
            padded[: len(own), 1:], padded[:, 0] = own, effect
        (
            self.effect,
            self.numbers,
            *self.ends,
            self.category,
            self.gap,
            self.equals,
            self.whole,
            self.absolute,
            self.real,
        ) = torch.tensor(table, device=device).permute(2, 0, 1).contiguous()

    def bind(self, centres: Tensor, spreads: Tensor, masks: Tensor) -> Callable[[Tensor], Tensor]:
        """From [columns, rows] to [views, features, rows].

        The `centres` and `spreads` are those of each kind's columns, and `masks` is [causes, effects, 1 or
        rows].
        """
        (cause, column, unit), (other_cause, other_column, other_unit) = self.ends[:3], self.ends[3:]
        gap, equals = self.gap > 0, self.equals > 0
        centre = self.category.where(equals | gap, centres.flatten()[unit])[..., None]
        spread = spreads.flatten()[unit].maximum(spreads.flatten()[other_unit])
        gain = (SPREAD / spread).where(spread > 0, 0).where(self.whole == 0, 0.5)[..., None].float()
        gate = masks[cause, self.effect] * masks[other_cause, self.effect] * self.real[..., None]
        gate = gate * ABSOLUTE ** self.absolute[..., None]
        first, second, relative = column.flatten(), other_column.flatten(), gap.flatten()[:, None]
        equals = equals[..., None]

        def read(inputs: Tensor) -> Tensor:
            values = inputs.index_select(0, first) - inputs.index_select(0, second) * relative
            values = (values.unflatten(0, column.shape) - centre.to(inputs.dtype)).float()
            return (values == 0).where(equals, (values * gain).clamp(-REACH, REACH)) * gate

        return read
