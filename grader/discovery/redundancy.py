"""Causes that the data cannot tell apart: copies of each other, and actions that follow from the state."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from grader.core.transitions import Transitions
from grader.discovery.data import Effect, EffectColumn, Variables
from grader.discovery.discrete import determines, row_ids
from grader.discovery.mdl.causes import Causes
from grader.discovery.mdl.description import Description
from grader.discovery.mdl.encodings import Encodings
from grader.discovery.mdl.labels import LabelModel
from grader.discovery.randomness import random_rows

POLICY_ROWS = 1024
FEW_CHANGES = 20  # an action that changes less often is taken for a schedule
CHUNK = 2**14


class Redundancy(NamedTuple):
    """The causes that can stand in for each other.

    Attributes:
        names: The names of the causes.
        copies: What `find_copies` returns.
        policies: What `find_policies` returns.
    """

    names: Sequence[str]
    copies: np.ndarray
    policies: dict[int, np.ndarray]

    def preferred(self, rank: np.ndarray) -> np.ndarray:
        """Choose one from each set of copies, for each effect.

        Args:
            rank: How much each cause is preferred, [causes, effects].

        Returns:
            A mask of the same shape. Among a factor's copies, it marks the first of the highest rank.
        """
        preferred = np.ones(rank.shape, dtype=bool)
        for cause in np.flatnonzero(self.copies.sum(1) > 1):
            preferred[cause] = (self.copies[cause, :, None] * rank).argmax(0) == cause
        return preferred

    def pairs(self) -> list[list[str]]:
        """List the redundant causes, for `graph.info`.

        Returns:
            The names in each pair of copies, and in each pair of a state and an action that follows from it.
        """
        related = np.triu(self.copies, 1)
        for action, states in self.policies.items():
            related[states, action] = True
        return [[self.names[first], self.names[second]] for first, second in np.argwhere(related).tolist()]

    def doubts(self, parents: np.ndarray, allowed: np.ndarray) -> dict[int, str]:
        """Find the causes of one effect that others could stand in for.

        Args:
            parents: The effect's parents, as a mask over the causes.
            allowed: The causes that were tested.

        Returns:
            The reason for doubt, by the index of the cause.
        """
        reasons: dict[int, str] = {}
        for action, states in self.policies.items():
            if allowed[action] and allowed[states].all() and (parents[action] or parents[states].all()):
                reason = f"{self.names[action]} is a function of {self._listed(states)} in this data"
                group = [action, *np.flatnonzero(states).tolist()]
                reasons |= dict.fromkeys(group, f"{reason}; log some random actions")
        for twins in self.copies[parents] & allowed:
            if twins.sum() > 1:
                reason = f"{self._listed(twins)} are copies in this data"
                reasons |= dict.fromkeys(np.flatnonzero(twins).tolist(), reason)
        return reasons

    def _listed(self, factors: np.ndarray) -> str:
        return ", ".join(self.names[factor] for factor in np.flatnonzero(factors).tolist())


def find_copies(causes: Variables) -> np.ndarray:
    """Find the factors that differ only in their units, or in how their categories are numbered.

    Args:
        causes: The causes.

    Returns:
        Booleans of shape [causes, causes]. Each factor is a copy of itself.
    """
    side, inputs, columns = causes.side, causes.values, causes.varying_columns
    ranks = {}  # of each column's categories, by first appearance
    for column in columns[causes.categorical[columns]].tolist():
        first_row = np.full(side.levels[column], len(inputs))
        np.minimum.at(first_row, inputs[:, column].astype(np.int64), np.arange(len(inputs)))
        ranks[column] = first_row.argsort().argsort()
    gram, total = np.zeros((inputs.shape[1],) * 2), np.zeros(inputs.shape[1])
    for start in range(0, len(inputs), CHUNK):
        rows = inputs[start : start + CHUNK]
        chunk = rows.astype(np.float64) - inputs[0]
        for column, rank in ranks.items():
            chunk[:, column] = rank[rows[:, column].astype(np.int64)]
        gram, total = gram + chunk.T @ chunk, total + chunk.sum(0)
    gram -= np.outer(total, total) / len(inputs)
    alike = gram**2 > (1 - 1e-10) * np.outer(gram.diagonal(), gram.diagonal())
    twins = np.unique(side.owner[alike.sum(0) > 1]).tolist()
    varying = [np.intersect1d(side.columns[factor], columns) for factor in twins]
    copies = np.eye(len(side.names), dtype=bool)
    for (first, ours), (second, theirs) in combinations(zip(twins, varying, strict=True), 2):
        matches = alike[np.ix_(ours, theirs)]
        copies[first, second] = copies[second, first] = matches.any(0).all() and matches.any(1).all()
    return copies


@torch.inference_mode()
def find_policies(
    data: Transitions, edge_cost: float, seed: int, device: str | torch.device
) -> dict[int, np.ndarray]:
    """Find the actions that are a function of the state, as under a deterministic policy.

    Args:
        data: The steps.
        edge_cost: The nats that a new parent costs.
        seed: The seed of the subsample.
        device: Where torch does its work.

    Returns:
        For the index of each such action, a mask of the state factors that it follows from.
    """
    width = data.factors.state_width
    actions, data = data.inputs[:, width:], data.take(random_rows(len(data), POLICY_ROWS, seed))
    causes = Causes(Variables(data.factors.causes, data.inputs), data.targets[:, :width], device)
    encodings, states = Encodings(causes, seed), row_ids(data.inputs[:, :width])
    is_state = np.arange(len(causes.varies)) < len(data.factors.state)
    nothing, policies = np.zeros_like(is_state), {}
    for action in np.flatnonzero(causes.varies & ~is_state).tolist() if causes.varies[is_state].any() else ():
        columns = np.intersect1d(causes.side.columns[action], causes.columns)
        if not determines(states, data.inputs[:, columns]):
            continue  # one state was met with two actions
        if _changes(actions[:, columns - width]) < min(FEW_CHANGES, len(actions) / 10):
            continue
        values = [
            EffectColumn(data.inputs[:, c].astype(np.float64), None, causes.categorical[c]) for c in columns
        ]
        effect = Effect(
            causes.side.names[action], values, causes.varies & is_state, nothing, nothing, nothing
        )
        description = Description.of(encodings, effect, edge_cost)
        if all(part.determined for part in description.parts) and not _is_schedule(
            actions[:, columns - width], description
        ):
            policies[action] = description.parents
    return policies


def _changes(actions: np.ndarray) -> int:
    return int((actions[1:] != actions[:-1]).any(1).sum())


def _is_schedule(actions: np.ndarray, description: Description) -> bool:
    """Whether time describes an action better than the state does, as along one trajectory it may do too."""
    changes, steps = _changes(actions), actions[:POLICY_ROWS].astype(np.float64)
    for part in description.parts:
        if isinstance(part, LabelModel):
            if part.length(description.parents) > changes * np.log(np.e * len(actions) / changes):
                return True
        elif not part.exact and len(steps) > 20:
            past = np.column_stack([np.ones(len(steps) - 4), *(steps[k : k - 4] for k in range(4))])
            left = (steps[4:] - past @ np.linalg.lstsq(past, steps[4:])[0]).var(0) / (steps.var(0) + 1e-300)
            if left.max() < part.fit.error / part.flat.error:
                return True
    return False
