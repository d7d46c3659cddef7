"""What a discovery method is given: plain NumPy arrays with names.

A row is one step. Its causes are the state and the action, and its effects are the next state and outcomes
such as the reward. A factor is one node of the graph, and has one or more columns. The arrays are shared, and
so read-only.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from grader.core.errors import unknown
from grader.core.factors import Side
from grader.discovery.settings import DiscoverySettings


class Variables:
    """The causes or the effects, with their values. `variables[name]` is one factor's [rows, columns].

    Args:
        side: The factors and their columns.
        values: [rows, columns].

    Attributes:
        names: The factors' names. Masks and answers list the factors in this order.
        values: [rows, columns], all finite. A categorical column holds the index of its category.
        owner: For each column, the index of its factor.
        categorical: For each column, whether it is categorical.
        varying_columns: The indices of the columns that are not constant.
        varies: For each factor, whether any of its columns varies.
    """

    def __init__(self, side: Side, values: np.ndarray) -> None:
        self.side, self.names, self.values = side, side.names, read_only(values)
        self.owner, self.categorical = read_only(side.owner), side.levels > 0
        self.varying_columns = np.flatnonzero((values != values[0]).any(0))
        self.varies = np.bincount(self.owner[self.varying_columns], minlength=len(self.names)) > 0

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise unknown("factor", name, self.names)
        return self.values[:, self.side.columns[self.names.index(name)]]

    @property
    def features(self) -> np.ndarray:
        """The design matrix for a regression, [rows, features], with mean 0 and variance 1 in each feature.

        A continuous column gives one feature, and a constant one gives none. A categorical column gives an
        indicator for each category that occurs, except the first.
        """
        return self._encoded[0]

    @property
    def feature_owner(self) -> np.ndarray:
        """For each of `features`, the index of its factor."""
        return self._encoded[1]

    def per_factor(self, scores: np.ndarray, axis: int = 0) -> np.ndarray:
        """Turn scores of features into scores of factors.

        Args:
            scores: Numbers that are not negative, or booleans, with one entry for each of `features` along
                `axis`. The absolute weights of a regression are an example.
            axis: The axis that runs over the features.

        Returns:
            The highest score among each factor's features, with the factors along `axis`. A constant gets 0.
        """
        scores = np.moveaxis(scores, axis, 0)
        highest = np.zeros((len(self.names), *scores.shape[1:]), dtype=scores.dtype)
        np.maximum.at(highest, self.feature_owner, scores)
        return np.moveaxis(highest, 0, axis)

    @cached_property
    def _encoded(self) -> tuple[np.ndarray, np.ndarray]:
        columns = self.varying_columns
        features, widths = _standardised(self.values.T[columns], self.categorical[columns])
        return read_only(features), read_only(np.repeat(self.owner[columns], widths))


class EffectColumn(NamedTuple):
    """One column of an effect.

    Attributes:
        after: Its value at the next step, [rows], in double precision.
        before: Its value at this step, if the effect may be its own parent. Otherwise None.
        categorical: Whether the values are the indices of categories.
    """

    after: np.ndarray
    before: np.ndarray | None
    categorical: bool


@dataclass(frozen=True)
class Effect:
    """One factor whose parents are sought. Its masks are Boolean, with an entry for each cause.

    Attributes:
        name: The factor's name.
        columns: Those of its columns that vary.
        candidates: The causes that may be parents. Forbidden causes, constants and all but one of any exact
            copies are left out. A method should not explain the effect by those, and its answer for them is
            ignored.
        required: The candidates that the user has declared to be parents.
        start: The required candidates, and the parents in the last graph. A search may begin from these.
        itself: Marks the effect's own value at this step, if that is a candidate.
    """

    name: str
    columns: list[EffectColumn]
    candidates: np.ndarray
    required: np.ndarray
    start: np.ndarray
    itself: np.ndarray

    @property
    def values(self) -> np.ndarray:
        """The values at the next step, [rows, columns that vary]."""
        return np.column_stack([column.after for column in self.columns])

    @property
    def features(self) -> np.ndarray:
        """The same values as the targets of a regression, [rows, features]. See `Variables.features`."""
        return _standardised(self.values.T, [column.categorical for column in self.columns])[0]


@dataclass(frozen=True)
class DiscoveryData:
    """The steps that a graph is found from, and what is already known of its edges.

    Attributes:
        causes: The state factors and then the action factors, at each step.
        effects: The state factors at the next step, and then outcomes such as the reward.
        episodes: Each row's episode, [rows]. The rows of an episode lie together, in the order given.
        candidates: The edges to decide, as booleans of shape [causes, effects]. See `Effect.candidates`.
        required: The candidates that the user has declared to be present, in the same shape.
        start: The required candidates and those in the last graph, in the same shape.
        settings: The settings of discovery, such as `prior`.
        seed: The seed for any random draws.
        device: Where torch should do its work, such as "cpu" or "cuda:0".
    """

    causes: Variables
    effects: Variables
    episodes: np.ndarray
    candidates: np.ndarray
    required: np.ndarray
    start: np.ndarray
    settings: DiscoverySettings
    seed: int
    device: str

    def __len__(self) -> int:
        return len(self.episodes)

    def effect(self, index: int) -> Effect:
        """Gather what is known of one effect.

        Args:
            index: Its position in `effects.names`.

        Returns:
            Its values, and its columns of the three masks.
        """
        causes, effects, name = self.causes, self.effects, self.effects.names[index]
        candidates, required, start = (
            m[:, index].copy() for m in (self.candidates, self.required, self.start)
        )
        itself = candidates & [cause == name for cause in causes.names]
        columns = [
            EffectColumn(
                effects.values[:, column].astype(np.float64),
                causes.values[:, column].astype(np.float64) if itself.any() else None,
                bool(effects.categorical[column]),
            )
            for column in effects.side.columns[index]
            if column in effects.varying_columns
        ]
        return Effect(name, columns, candidates, required, start, itself)


def read_only(array: np.ndarray) -> np.ndarray:
    """Guard an array against a method that would change it in place.

    Args:
        array: Any array. It stays writable itself.

    Returns:
        A view of it that cannot be written to.
    """
    view = array.view()
    view.flags.writeable = False
    return view


def _standardised(columns: np.ndarray, categorical: Iterable[bool]) -> tuple[np.ndarray, list[int]]:
    """From [columns, rows]: numbers and indicators as [rows, features], and how many each column gave."""
    blocks = [
        values[:, None] == np.unique(values)[1:] if is_categorical else values[:, None]
        for values, is_categorical in zip(columns, categorical, strict=True)
    ]
    features = np.hstack(blocks or [columns.T], dtype=np.float64)
    return (features - features.mean(0)) / features.std(0), [block.shape[1] for block in blocks]
