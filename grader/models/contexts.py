"""Local graphs, as the contexts in which a column rests or a parent is idle. The world model obeys them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from grader.core.factors import Factors
from grader.models.rules import Rule, RuleSets, columns_in

# A column, or None for 0, and rules that never overlap. Each says what to add to that column's value.
Law = tuple[int | None, list[tuple[Rule, int]]]
DECIDES = 0.2  # a state factor acts on a resting one if this share of its other values would end the rest


@dataclass(frozen=True)
class Contexts:
    """Rules, of which any one is enough. They read only the parents of the factor that they concern.

    Attributes:
        rests: For a state column, where it keeps its value.
        moves: For a categorical one, where it surely does not.
        idle: For a cause and an effect, by their indices, where that edge does not act.
        laws: For a categorical column in a world with no noise, what it becomes if it does not rest.
    """

    rests: Mapping[int, list[Rule]] = field(default_factory=dict)
    moves: Mapping[int, list[Rule]] = field(default_factory=dict)
    idle: Mapping[tuple[int, int], list[Rule]] = field(default_factory=dict)
    laws: Mapping[int, Law] = field(default_factory=dict)

    def within(self, mask: np.ndarray, factors: Factors) -> Self:
        """Without the rules that need an edge which the graph's `mask`, over `factors`, does not have."""

        def fits(rule: Rule, effect: int, *also: int | None) -> bool:
            columns = [*(column for question, *_ in rule for column in columns_in(question)), *also]
            return all(mask[factors.causes.owner[column], effect] for column in columns if column is not None)

        def allowed(rules: list[Rule], cause: int, effect: int) -> list[Rule]:
            return [rule for rule in rules if mask[cause, effect] and fits(rule, effect)]

        owner = factors.effects.owner
        rests, moves = (
            {c: kept for c, rules in own.items() if (kept := allowed(rules, owner[c], owner[c]))}
            for own in (self.rests, self.moves)
        )
        idle = {edge: kept for edge, rules in self.idle.items() if (kept := allowed(rules, *edge))}
        laws = {
            c: law for c, law in self.laws.items() if all(fits(rule, owner[c], law[0]) for rule, _ in law[1])
        }
        return type(self)(rests, moves, idle, laws)

    def acting(self, mask: np.ndarray, factors: Factors, inputs: Tensor, others: Tensor) -> np.ndarray:
        """Find the local graph of each step.

        An edge into a resting factor acts only if it is what keeps that factor at rest: another action, or
        most other values of a switch, would move it. One gripper of many that do not touch does not count.

        Args:
            mask: The global graph, [causes, effects].
            factors: Its nodes.
            inputs: The steps, [rows, cause columns].
            others: Stored steps in the same form, which show what other values a cause takes.

        Returns:
            Booleans, [rows, causes, effects].
        """
        acts, states = np.tile(mask, (len(inputs), 1, 1)), len(factors.state)
        if self.idle:
            causes, effects = np.transpose(list(self.idle))
            acts[:, causes, effects] &= (
                ~RuleSets([*self.idle.values()], inputs.device)(inputs.T).T.cpu().numpy()
            )
        if not self.rests:
            return acts
        test = RuleSets([self.rests.get(column, []) for column in range(factors.state_width)], inputs.device)
        belongs = inputs.new_tensor(factors.effects.owner[: factors.state_width] == np.c_[:states]).float()
        rests = test(inputs.T)
        resting = (belongs @ (~rests).float() == 0).T.cpu().numpy()
        for cause, columns in enumerate(factors.causes.columns):
            swapped = inputs[:, None].repeat(1, len(others), 1)
            swapped[..., columns] = others[:, columns]
            differs = (swapped != inputs[:, None]).any(2)
            woken = ~test(swapped.flatten(0, 1).T).unflatten(1, differs.shape) & rests[..., None]
            share = (belongs @ woken.flatten(1).float() > 0).unflatten(1, differs.shape).sum(2) / differs.sum(
                1
            ).clamp(min=1)
            decides = (share > (DECIDES if cause < states else 0)).T.cpu().numpy()
            acts[:, cause, :states] = mask[cause, :states] & (acts[:, cause, :states] & ~resting | decides)
        acts[:, range(states), range(states)] |= resting
        return acts


class Laws:
    """Applies the `laws` of some columns to batches of steps on a `device`."""

    def __init__(self, laws: Sequence[Law], device: torch.device) -> None:
        self.test = RuleSets([[rule] for _, rules in laws for rule, _ in rules], device)
        owner, offsets = np.array(
            [(at, offset) for at, (_, rules) in enumerate(laws) for _, offset in rules]
        ).T
        belongs = owner == np.c_[: len(laws)]
        self.sums = torch.tensor(np.vstack([belongs, belongs * offsets]), device=device).float()
        self.bases = torch.tensor([base or 0 for base, _ in laws], device=device)
        self.has_base = torch.tensor([[base is not None] for base, _ in laws], device=device)

    def __call__(self, inputs: Tensor) -> Tensor:
        """From [cause columns, rows] to each column's new value, or -1 where no rule says."""
        covered, offsets = (self.sums @ self.test(inputs).float()).chunk(2)
        return (
            (offsets + inputs.index_select(0, self.bases) * self.has_base)
            .long()
            .masked_fill(covered == 0, -1)
        )


class Holding(NamedTuple):
    """The contexts that hold in some steps, as Booleans with a column for each step."""

    rests: Tensor  # for each state column
    moves: Tensor
    idle: Tensor  # for each set of idle rules


class Gates:
    """The `contexts` of some `effects` and their state `columns`, ready for batches of steps on a `device`.

    Args:
        contexts: The rules.
        effects: The effects' indices.
        columns: Their columns.
        owner: The cause of each feature that their networks read.
        device: Where the steps will be.
    """

    def __init__(
        self,
        contexts: Contexts,
        effects: Sequence[int],
        columns: Sequence[int],
        owner: np.ndarray,
        device: torch.device,
    ) -> None:
        edges = [(cause, effect) for cause, effect in contexts.idle if effect in effects and cause in owner]
        self.any_idle = bool(edges)
        self.any_rest = any(
            column in {*contexts.rests, *contexts.moves, *contexts.laws} for column in columns
        )
        sets = [own.get(column, []) for own in (contexts.rests, contexts.moves) for column in columns]
        self.test = RuleSets([*sets, [], *(contexts.idle[edge] for edge in edges)], device)
        self.sizes = [len(columns), len(columns), 1 + len(edges)]
        laws = [contexts.laws.get(column, (None, [])) for column in columns]
        self.laws = Laws(laws, device) if any(rules for _, rules in laws) else None
        size = max(*effects, owner.max(initial=0)) + 1
        places = np.zeros((size, size), int)  # 0 is the set that never holds
        for place, edge in enumerate(edges, 1):
            places[edge] = place
        self.of_feature = torch.tensor(places[np.ix_(owner, np.array(effects))].T, device=device)
        self.of_self_edge = torch.tensor(places.diagonal().copy(), device=device)

    def __call__(self, inputs: Tensor) -> Holding:
        """The contexts that hold in [cause columns, rows]."""
        return Holding._make(self.test(inputs).split_with_sizes(self.sizes))
