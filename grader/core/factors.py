"""Named variables: which columns of a state or an action belong together, and what kind they are."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from grader.core.codec import Codec, builtin
from grader.core.errors import InputError

Groups = Mapping[str, int | Sequence[int]]


@dataclass(frozen=True)
class Factor:
    """One node of the graph."""

    name: str
    columns: tuple[int, ...]  # positions in the flat state, action or outcome row
    levels: tuple[int, ...]  # for each column, its number of categories; 0 if it is continuous

    @property
    def type(self) -> str:
        return "categorical" if all(self.levels) else "mixed" if any(self.levels) else "continuous"


@dataclass(frozen=True)
class Side:
    """The causes or the effects, laid out in one row."""

    names: tuple[str, ...]
    columns: tuple[np.ndarray, ...]  # for each factor, its positions in the row
    levels: np.ndarray  # for each column
    owner: np.ndarray  # for each column, the index of its factor

    @classmethod
    def join(cls, *parts: Sequence[Factor]) -> Self:
        factors = [factor for part in parts for factor in part]
        columns: list[np.ndarray] = []
        for part in parts:
            start = sum(map(len, columns))
            columns += [start + np.array(factor.columns) for factor in part]
        levels, owner = np.zeros((2, sum(map(len, columns))), dtype=np.int64)
        for index, (factor, positions) in enumerate(zip(factors, columns, strict=True)):
            levels[positions], owner[positions] = factor.levels, index
        return cls(tuple(factor.name for factor in factors), tuple(columns), levels, owner)


@dataclass(frozen=True)
class Factors:
    """All nodes. Causes are the state then the action; effects are the next state then the outcomes.

    An outcome, such as the reward, is predicted but causes nothing.
    """

    state: tuple[Factor, ...]
    action: tuple[Factor, ...]
    outcome: tuple[Factor, ...] = ()

    def __post_init__(self) -> None:
        counts = Counter(factor.name for factor in (*self.state, *self.action, *self.outcome))
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"two factors are named {repeated[0]!r}; declare distinct names")

    @classmethod
    def from_codecs(
        cls, states: Codec, actions: Codec, state: Groups | None = None, action: Groups | None = None
    ) -> Self:
        """`state` and `action` map names to flat columns; columns that they leave out keep their defaults."""
        return cls(_group(states, "s", state or {}), _group(actions, "a", action or {}))

    @classmethod
    def from_spaces(
        cls,
        state_space: spaces.Space,
        action_space: spaces.Space,
        state: Groups | None = None,
        action: Groups | None = None,
    ) -> Self:
        """As `from_codecs`. For a goal task, `state_space` is the space under the key "observation"."""
        codecs = Codec.from_space(state_space, "observation"), Codec.from_space(action_space, "action")
        return cls.from_codecs(*codecs, state, action)

    @cached_property
    def causes(self) -> Side:
        return Side.join(self.state, self.action)

    @cached_property
    def effects(self) -> Side:
        return Side.join(self.state, self.outcome)

    @cached_property
    def state_width(self) -> int:
        return sum(len(factor.columns) for factor in self.state)

    def select(self, names: Collection[str]) -> Self:
        """Only the named factors, with their columns closed up."""

        def close_up(part: tuple[Factor, ...]) -> tuple[Factor, ...]:
            kept = [factor for factor in part if factor.name in names]
            place = {column: i for i, column in enumerate(sorted(c for f in kept for c in f.columns))}
            return tuple(replace(factor, columns=tuple(place[c] for c in factor.columns)) for factor in kept)

        return type(self)(close_up(self.state), close_up(self.action), close_up(self.outcome))

    def describe(self) -> str:
        """A line for each factor: its role, name, type and columns."""
        roles = {"state": self.state, "action": self.action, "outcome": self.outcome}
        pad = max(len(factor.name) for part in roles.values() for factor in part)
        return "\n".join(
            f"  {role:8}{factor.name:{pad}}  {factor.type:12} columns {', '.join(map(str, factor.columns))}"
            + (f" ({' x '.join(map(str, factor.levels))} values)" if all(factor.levels) else "")
            for role, part in roles.items()
            for factor in part
        )

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        return cls(**{role: tuple(Factor(**factor) for factor in part) for role, part in plain.items()})


def squared(gaps: np.ndarray, levels: np.ndarray | Sequence[int]) -> np.ndarray:
    """The square of each gap in [..., columns]. A wrong category counts as 1, however it is numbered."""
    return np.where(levels, gaps != 0, gaps**2)


def _group(codec: Codec, prefix: str, declared: Groups) -> tuple[Factor, ...]:
    groups = {builtin(name): np.atleast_1d(columns).tolist() for name, columns in declared.items()}
    taken: dict[int, str] = {}
    for name, columns in groups.items():
        if not columns:
            raise InputError(f"factor {name!r} has no columns")
        for column in columns:
            if column not in range(codec.width):
                raise InputError(f"factor {name!r} has column {column}, but {codec.name} has {codec.width}")
            if column in taken:
                raise InputError(f"column {column} of {codec.name} is in {taken[column]!r} and {name!r}")
            taken[column] = name
    rest = [(name, [c for c in columns if c not in taken]) for name, columns in codec.groups(prefix).items()]
    return tuple(
        Factor(name, tuple(columns), tuple(codec.levels[columns].tolist()))
        for name, columns in [*groups.items(), *rest]
        if columns
    )
