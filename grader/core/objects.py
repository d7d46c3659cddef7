"""Classes of objects: factors that share a space and a stem, such as `ball_0` and `ball_1`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from grader.core.factors import Factor, Factors
from grader.core.graph import Graph

NUMBERED, NAMED = re.compile(r"(.+?_)(\d+)(\..+|)"), re.compile(r"([^.]+_)([^_.]+)(\..+|)")
MAJORITY = 0.6  # an edge that more than this share of a class has is taken to belong to all of it
Role = tuple[str, str, bool]


def kind_and_tag(name: str) -> tuple[str, str]:
    """From a `name` such as `ball_0.speed` to `ball_*.speed` and `0`. A plain name has no tag."""
    parts = NUMBERED.fullmatch(name) or NAMED.fullmatch(name)
    return (f"{parts[1]}*{parts[3]}", parts[2]) if parts else (name, "")


def find_classes(factors: Factors) -> tuple[str, ...]:
    """The kinds of which `factors` declares a class, or has several members with one space and one role."""
    forms = defaultdict(list)
    for role, part in enumerate((factors.state, factors.action)):
        for factor in part:
            forms[kind_and_tag(factor.name)[0]].append((role, factor.levels))
    inferred = {kind for kind, own in forms.items() if len(own) > 1 and len(set(own)) == 1}
    return tuple(sorted(inferred | ({*factors.classes, *factors.inferred} & forms.keys())))


def comparable(first: Sequence[int], second: Sequence[int]) -> int:
    """How many leading columns compare, such as x and y, in factors of the levels `first` and `second`."""
    alike = [
        not max(pair) or (min(pair) > 2 and max(pair) - min(pair) <= (place == 0))  # one more may mean "none"
        for place, pair in enumerate(zip(first, second, strict=False))
    ]
    return [*alike, False].index(False)


def position_columns(levels: Sequence[int], factors: Sequence[Factor]) -> list[int]:
    """The comparable columns of the one among `factors` that is most like an object with these `levels`."""
    alike = (list(factor.columns[: comparable(levels, factor.levels)]) for factor in factors)
    return max(alike, key=len, default=[])


class Objects:
    """Sorts named factors into the given `classes`. Any other factor is a kind of its own, with no tag."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes

    def kind(self, name: str) -> str:
        """The class of the factor `name`, or else that name."""
        return kind if (kind := kind_and_tag(name)[0]) in self.classes else name

    def tag(self, name: str) -> str:
        """Which member of its class the factor `name` is; empty if it has no class."""
        return kind_and_tag(name)[1] if self.kind(name) != name else ""

    def members(self, kind: str, names: Iterable[str]) -> list[int]:
        """The indices of those `names` that are of this `kind`."""
        return [index for index, name in enumerate(names) if self.kind(name) == kind]

    def role(self, cause: str, effect: str) -> Role:
        """What the edges that one law would share have in common: both kinds, and whether the tags match."""
        return self.kind(cause), self.kind(effect), self.tag(cause) == self.tag(effect) != ""

    def roles(self, graph: Graph) -> dict[Role, tuple[np.ndarray, ...]]:
        """For each role, the places of its edges in the matrices of `graph`."""
        places = defaultdict(list)
        for at in np.ndindex(graph.probability.shape):
            places[self.role(graph.causes[at[0]], graph.effects[at[1]])].append(at)
        return {role: tuple(np.transpose(own)) for role, own in places.items()}

    def pooled(self, graph: Graph, declared: Collection[str], prior: float) -> Graph:
        """Decide the edges of each role together.

        Args:
            graph: A graph with the evidence for each edge by itself.
            declared: The classes that are certain. Their evidence is summed.
            prior: The probability of an edge before any data.

        Returns:
            The graph in which a role of inferred classes is present throughout if most of its edges are, or
            if none is but their summed evidence is enough. Where its members disagree, they keep their own.
        """
        from scipy.special import expit, logit  # slow to import, and acting does not need it

        probability = graph.probability.copy()
        for (*kinds, _), at in self.roles(graph).items():
            rules = [
                graph.marks.get((graph.causes[c], graph.effects[e]), ("",))[0]
                for c, e in zip(*at, strict=True)
            ]
            free = np.isfinite(graph.evidence[at]) & ~np.isin(rules, ["required", "forbidden"])
            if len(free) < 2 or not free.any():
                continue
            share, joint = graph.mask[at][free].mean(), expit(graph.evidence[at][free].sum() + logit(prior))
            certain = all(kind in declared for kind in kinds if kind in self.classes)
            if certain or share > MAJORITY or (not share and joint > graph.threshold):
                joint = max(joint, probability[at][free].max() * (share > MAJORITY))
                # An absent role gains nothing: where q is 0, the bound need not run the model with that edge.
                own = joint if joint > graph.threshold else np.minimum(joint, probability[at])
                probability[at] = np.where(np.isin(rules, ["required", "forbidden"]), probability[at], own)
        return replace(graph, probability=probability, info={**graph.info, "classes": list(self.classes)})

    def spread_over(self, graph: Graph, factors: Factors) -> Graph:
        """`graph` among `factors`, which may have other members.

        A new edge is as likely as its role's median.
        """
        wider, old = graph.over(factors), self.roles(graph)
        new = ~np.outer(np.isin(wider.causes, graph.causes), np.isin(wider.effects, graph.effects))
        for role, at in self.roles(wider).items():
            usual = np.quantile(graph.probability[old[role]], 0.5, method="higher") if role in old else 0
            wider.probability[at] = np.where(new[at], usual, wider.probability[at])
        return wider


def by_class(graph: Graph) -> Graph:
    """`graph` with one node for each class.

    Where an object acts on others of its class, that is `other ...`.
    """
    objects, edges = Objects(graph.info.get("classes", ())), dict[tuple[str, str], float]()
    for (cause, effect, same), at in objects.roles(graph).items():
        if (chance := graph.probability[at].max()) > graph.threshold:
            edge = (
                f"other {cause}" if cause == effect and cause in objects.classes and not same else cause,
                effect,
            )
            edges[edge] = max(chance, edges.get(edge, 0))
    effects = tuple(dict.fromkeys(map(objects.kind, graph.effects)))
    causes = tuple(dict.fromkeys([*map(objects.kind, graph.causes), *(cause for cause, _ in edges)]))
    probability = np.array([[edges.get((cause, effect), 0.0) for effect in effects] for cause in causes])
    return Graph(causes, effects, probability, np.full_like(probability, np.nan), graph.threshold)
