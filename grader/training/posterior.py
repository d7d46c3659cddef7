"""q(G): a Bernoulli for each edge under a sparse prior."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import nn

from grader.config import Config
from grader.core.errors import InputError
from grader.core.factors import Factors
from grader.core.graph import Edge, Graph, edge_mask
from grader.core.ranks import Ranks
from grader.data.replay import Replay
from grader.discovery.classes import find_graph_by_class
from grader.discovery.settings import DiscoverySettings

FEWEST_ROWS = 10
SURE = 6.0  # log-odds
LONGEST_STEP = 1.5  # of the log-odds, so that the networks have rounds in which to follow


class Posterior(nn.Module):
    """The posterior over graphs, with an independent probability for each edge.

    A given graph, such as the full one, is a posterior whose edges are all required or forbidden.

    Args:
        factors: All the nodes that the model has room for.
        config: The run's settings.
        fixed: A graph to keep, or None. The parents of effects that it lacks are still learned.
    """

    def __init__(self, factors: Factors, config: Config, fixed: Graph | None) -> None:
        super().__init__()
        self.factors, self.settings, self.seed = factors, config.discovery, config.seed
        self.dense_parents = config.graph.dense_parents
        self.prior, self.classes = self.settings.prior, factors.classes if config.model.share_objects else ()
        names = factors.causes.names, factors.effects.names
        self.required, self.forbidden = (
            edge_mask(*names, edges) for edges in (config.graph.require, config.graph.forbid)
        )
        for cause, effect in np.argwhere(self.required & self.forbidden):
            raise InputError(f"{names[0][cause]} -> {names[1][effect]} is both required and forbidden")
        self.ruled = {"required": set(config.graph.require), "forbidden": set(config.graph.forbid)}
        if fixed is not None:
            present = edge_mask(*names, fixed.edges)
            # What the given graph does not speak of, such as the reward, is still learned.
            covered = np.isin(names[1], [*fixed.effects, *names[0]]) & ~(self.required | self.forbidden)
            covered[:, [name == "achieved_goal" and name not in fixed.effects for name in names[1]]] = False
            self.required = self.required | covered & present
            self.forbidden = self.forbidden | covered & ~present
        self.logits = None
        if config.graph.update == "gradient":
            self.logits = nn.Parameter(torch.full(self.required.shape, SURE / 2), requires_grad=False)

    def begin_from(self, graph: Graph) -> None:
        """Start the logits from the probabilities of `graph`, if the posterior learns by gradient."""
        if self.logits is not None:
            self.logits.data.copy_(torch.tensor(graph.over(self.factors).probability).logit(0.02))

    def by_evidence(
        self,
        replay: Replay,
        previous: Graph,
        device: torch.device,
        ranks: Ranks,
        settings: DiscoverySettings | None = None,
        skipped: Collection[str] = (),
    ) -> Graph:
        """A proposal: run the discovery method on the stored steps.

        Args:
            replay: The steps.
            previous: The last graph, which gives the nodes and the start of the search.
            device: Where to compute.
            ranks: The processes, which share out the effects.
            settings: The method and its settings, in place of the run's.
            skipped: Effects that keep the parents which they had.

        Returns:
            The new graph, which is the same on every rank.
        """
        data = replay.transitions(self.factors).select({*previous.causes, *previous.effects})
        required, forbidden = (
            Graph.certain(self.factors, mask).over(data.factors) for mask in (self.required, self.forbidden)
        )
        undecided = ~(required.mask | forbidden.mask).all(0) & ~np.isin(required.effects, list(skipped))
        unknown = np.isnan(data.targets)
        partial = np.array([unknown[:, columns].any() for columns in data.factors.effects.columns])
        found = []
        # Logged steps say nothing of some effects, which then learn from the other steps alone.
        for group, rows in (
            (~partial, data),
            (partial, data.take(~unknown.any(1)) if partial.any() else data),
        ):
            mine = list(ranks.share(np.flatnonzero(group & undecided).tolist()))
            if mine and len(rows) >= FEWEST_ROWS:
                rows = replace(rows, targets=np.nan_to_num(rows.targets))
                rules = {"require": required.edges, "forbid": forbidden.edges}
                graph = find_graph_by_class(
                    rows,
                    self.classes,
                    settings or self.settings,
                    seed=self.seed,
                    start=previous,
                    effects=mine,
                    device=device,
                    **rules,
                )
                found.append((mine, graph))
        graph = self.obeying_rules(previous, data.factors)
        for effects, part in (piece for pieces in ranks.gather(found) for piece in pieces):
            own = np.isin(np.arange(len(graph.effects)), effects)
            graph = replace(with_columns(graph, part, own), info=part.info)
        return graph

    def density(self, graph: Graph) -> float:
        """The mean number of parents in `graph`, over that from which a system counts as densely coupled."""
        return graph.matrix.sum(0).mean() / max(self.dense_parents, len(graph.causes) / 2)

    def climb(self, gains: np.ndarray, edges: np.ndarray, rate: float) -> None:
        """One step of natural gradient ascent on the bound (Hoffman et al., 2013).

        Args:
            gains: The derivative of the expected log-likelihood in each edge's probability.
            edges: Marks the edges to move.
            rate: The share of the way to the log-odds at which the gradient would vanish.
        """
        assert self.logits is not None
        logits = self.logits.detach().cpu().numpy()
        step = (rate * (gains - self.settings.edge_cost - logits)).clip(-LONGEST_STEP, LONGEST_STEP)
        self.logits.data.copy_(torch.tensor((logits + step * edges).clip(-SURE, SURE)))

    def by_gradient(self, nodes: Factors, gains: np.ndarray) -> Graph:
        """The graph among `nodes` that the learned logits now stand for, with `gains` as its evidence."""
        assert self.logits is not None
        logits = self.logits.detach().cpu().double().numpy()
        sides = (self.factors.causes, self.factors.effects)
        graph = Graph(sides[0].names, sides[1].names, probability_of(logits), gains)
        return self.obeying_rules(graph, nodes)

    def free(self, nodes: Factors) -> np.ndarray:
        """Marks the edges among `nodes` that the data decides, as [causes, effects] of the whole model."""
        return Graph.certain(nodes, True).over(self.factors).mask & ~self.required & ~self.forbidden

    def obeying_rules(self, graph: Graph, nodes: Factors) -> Graph:
        """`graph` among `nodes`, with the required edges present and the forbidden ones absent."""
        graph = graph.over(self.factors)
        marks = {**graph.marks, **{edge: (rule, "") for rule, edges in self.ruled.items() for edge in edges}}
        probability = np.where(self.required | self.forbidden, self.required, graph.probability)
        return replace(graph, probability=probability, marks=marks, threshold=self.settings.threshold).over(
            nodes
        )


def probability_of(log_odds: np.ndarray) -> np.ndarray:
    """The probability of edges with these `log_odds`. From `SURE` on it is 0 or 1, which spares a sum."""
    return np.where(abs(log_odds) < SURE, expit(log_odds), log_odds > 0)


def with_columns(graph: Graph, other: Graph, effects: np.ndarray) -> Graph:
    """`graph`, but with the edges into the marked `effects` as the `other` graph has them."""
    names = set(np.array(graph.effects)[effects])

    def merged(ours: Mapping[Edge, Any], theirs: Mapping[Edge, Any]) -> dict[Edge, Any]:
        kept = {edge: note for edge, note in ours.items() if edge[1] not in names}
        return kept | {edge: note for edge, note in theirs.items() if edge[1] in names}

    return replace(
        graph,
        probability=np.where(effects, other.probability, graph.probability),
        evidence=np.where(effects, other.evidence, graph.evidence),
        marks=merged(graph.marks, other.marks),
        lags=merged(graph.lags, other.lags),
    )
