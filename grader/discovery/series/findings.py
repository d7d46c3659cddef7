"""What the checks of a log have found."""

from collections.abc import Iterable, Sequence

import numpy as np

from grader.core.factors import Factors

MOST_NAMES = 6


class Findings:
    """The doubts and the warnings so far. An edge is a pair of indices, of its cause and its effect.

    Args:
        factors: The nodes.
        evidence: The nats for each edge, [causes, effects]. A check may change them.
        candidates: The edges that were tested, in the same shape.
        edge_cost: The evidence above which an edge is likelier than not.

    Attributes:
        lags: The lags of some edges.
        doubts: Why an edge cannot be told. The first reason stays.
        warnings: A sentence for each broken assumption.
    """

    def __init__(
        self, factors: Factors, evidence: np.ndarray, candidates: np.ndarray, edge_cost: float
    ) -> None:
        self.causes, self.effects = factors.causes.names, factors.effects.names
        self.states = len(factors.state)
        self.evidence, self.candidates, self.edge_cost = evidence, candidates, edge_cost
        self.lags: dict[tuple[int, int], tuple[int, ...]] = {}
        self.doubts: dict[tuple[int, int], str] = {}
        self.warnings: list[str] = []

    def parents(self, effect: int, others: bool = False) -> list[int]:
        """List the causes that are likelier than not to act on an effect.

        Args:
            effect: Its index.
            others: Whether to leave out the effect itself.

        Returns:
            Their indices.
        """
        found = np.flatnonzero(
            self.candidates[:, effect] & (self.evidence[:, effect] > self.edge_cost)
        ).tolist()
        return [cause for cause in found if not others or self.causes[cause] != self.effects[effect]]

    def doubt(self, causes: Iterable[int], effect: int, note: str) -> bool:
        """Mark edges as "cannot tell", if they were tested.

        Args:
            causes: The indices of their causes.
            effect: The index of their effect.
            note: The reason.

        Returns:
            Whether any of them was tested.
        """
        edges = [(int(cause), effect) for cause in causes if self.candidates[cause, effect]]
        for edge in edges:
            self.doubts.setdefault(edge, note)
        return bool(edges)


def listed(names: Sequence[str]) -> str:
    """Join names for a sentence.

    Args:
        names: At least one name. Repeats are dropped.

    Returns:
        Such as "x, y and z", or "a, b, c, d, e, f and 3 more".
    """
    names = list(dict.fromkeys(names))
    if len(names) > MOST_NAMES + 1:
        names = [*names[:MOST_NAMES], f"{len(names) - MOST_NAMES} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
