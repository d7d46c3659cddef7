"""Coordinate ascent on the bound. Discovery and gradient steps propose, and the bound decides.

A network that has always read a parent seems to need it, and one that has never read a cause gains nothing
from it. So q cannot move by itself. Instead a challenger learns under the proposed graph, q is fitted to it,
and the pair replaces the agent's own wherever that does not lower the bound. A challenger that loses goes on
learning, and tries again in the next round.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.data.replay import Replay
from grader.discovery.discrete import determines, row_ids
from grader.models.mechanisms.base import StackedWeights
from grader.models.world import WorldModel
from grader.training.likelihood import MOST_UNDECIDED, Likelihood, divergence
from grader.training.posterior import SURE, Posterior, probability_of, with_columns

Networks = dict[str, Tensor]
REPEATED = 0.9  # with more distinct steps than this share, any parents seem to decide an effect
DOUBTFUL = "cannot tell", "discovery proposes it, but the model gains little from it"


class Ascent:
    """The challenger, and the agent's model that it must beat.

    Between rounds the `model` holds the winners. From `begin` to `decide` it holds the challenger.

    Args:
        model: The agent's world model.
        posterior: Has the prior, and knows which edges are free.
    """

    def __init__(self, model: WorldModel, posterior: Posterior) -> None:
        self.model, self.posterior, self.factors = model, posterior, model.factors
        self.challenger: Networks | None = None  # None while it is the agent's own
        self.incumbent: tuple[Networks, Graph] | None = None
        self.gains = np.full(model.mask.shape, np.nan)  # of each proposed edge that has been weighed, in nats

    def begin(self, graph: Graph | None) -> None:
        """Set aside the agent's networks and its `graph`, if it has learned any, and bring the challenger."""
        self.incumbent = None if graph is None else (self._networks(), graph)
        if self.challenger is not None:
            self.hold(self.challenger)

    def reopen(self, proposal: Graph, steps: Replay) -> None:
        """Weigh the edges of a new `proposal` anew, but for those that the `steps` prove.

        If categorical parents have always decided an effect, and would not have without one of them, that one
        is needed however rare the event. The networks may take many rounds to learn as much.
        """
        self.gains.fill(np.nan)
        causes, effects, mask = self.factors.causes, self.factors.effects, proposal.over(self.factors).mask

        def decides(parents: np.ndarray, outcomes: np.ndarray) -> bool:
            cells = row_ids(np.c_[np.zeros(len(steps)), steps.inputs[:, parents[causes.owner]]])
            return cells.max() < REPEATED * len(steps) and determines(cells, outcomes)

        for effect, parents in enumerate(mask.T[: len(self.factors.state)]):
            outcomes = steps.targets[:, effects.columns[effect]]
            exact = (
                causes.levels[parents[causes.owner]].all() and effects.levels[effects.columns[effect]].all()
            )
            if exact and not np.isnan(outcomes).any() and decides(parents, outcomes):
                for cause in np.flatnonzero(parents):
                    if not decides(parents & (np.arange(len(parents)) != cause), outcomes):
                        self.gains[cause, effect] = np.inf

    def decide(
        self, proposal: Graph, nodes: Factors, likelihood: Likelihood, tests: int
    ) -> tuple[Graph, Networks, float, float | None]:
        """Fit q to the challenger, and keep for each effect whichever pair has the higher bound.

        Args:
            proposal: The graph that the challenger has learned under. q is 0 outside it.
            nodes: The factors of that graph.
            likelihood: On the steps so far.
            tests: The most edges to weigh for each effect.

        Returns:
            q, the networks that go with it, their bound in nats, and its rise. The rise is None if there was
            nothing to beat.
        """
        whole, free = proposal.over(self.factors), self.posterior.free(nodes)
        free &= np.isin(np.arange(free.shape[1]), likelihood.effects)
        probability = self._weigh(whole, free, likelihood, tests)
        bound = self._bound(probability, free, likelihood)
        graph, challenger = self._described(whole, probability, free), self._networks()
        self.challenger = None
        if self.incumbent is None:
            return graph.over(nodes), challenger, float(bound.sum()), None

        (networks, old), self.incumbent = self.incumbent, None
        self.hold(networks)
        likelihood.forget()
        judged, old = np.isin(whole.effects, old.effects), old.over(self.factors)
        judged &= ~(np.isposinf(self.gains) & ~old.mask).any(0)  # the steps have refuted the old parents
        before = old.probability if old.info.get("decided_by") else old.mask.astype(float)
        rise = (bound - self._bound(before, free, likelihood)) * judged
        separable = isinstance(self.model.mechanisms, StackedWeights) and all(
            len(weight) == len(rise) for weight in challenger.values()
        )
        loses = (
            rise < 0 if separable else np.full(len(rise), rise.sum() < 0 and judged[likelihood.effects].all())
        )
        if not loses.any():
            return graph.over(nodes), challenger, float(bound.sum()), float(rise.sum())
        self.challenger = challenger
        if separable:
            wins = torch.tensor(~loses, device=self.model.mask.device)
            for name, weight in networks.items():
                weight[wins] = challenger[name][wins]
        graph = with_columns(graph, replace(old, probability=before), loses & free.any(0))
        return graph.over(nodes), networks, float(bound.sum() - rise[loses].sum()), float(rise[~loses].sum())

    def hold(self, networks: Networks) -> None:
        """Put these `networks` into the model."""
        self.model.load_state_dict(networks, strict=False)

    def state_dict(self) -> dict[str, Any]:
        """What a run needs to resume, as tensors."""
        return {"challenger": self.challenger, "gains": torch.tensor(self.gains)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take on `state`, a result of `state_dict`."""
        self.challenger, self.gains = state["challenger"], state["gains"].cpu().numpy().copy()

    def _networks(self) -> Networks:
        own = self.model.state_dict().items()
        return {name: value.clone() for name, value in own if name.startswith("mechanisms.")}

    def _bound(self, probability: np.ndarray, free: np.ndarray, likelihood: Likelihood) -> np.ndarray:
        return likelihood.expected(probability) - (divergence(probability, self.posterior.prior) * free).sum(
            0
        )

    def _weigh(self, proposal: Graph, free: np.ndarray, likelihood: Likelihood, tests: int) -> np.ndarray:
        """Mean-field steps: an edge's log-odds become the prior's, plus its expected gain in log-likelihood.

        One step sets an edge of every effect. Edges in doubt go first, and then those with the least evidence
        from discovery. One that is not reached stays as proposed until a later round.
        """
        cost, candidates = self.posterior.settings.edge_cost, proposal.mask & free
        waiting = candidates & ~(self.gains - cost >= SURE)
        urgency = np.where(np.isnan(self.gains), np.nan_to_num(proposal.evidence, nan=0).clip(0, 1e9), -1)

        def present() -> np.ndarray:
            odds = np.where(candidates, np.where(np.isnan(self.gains), np.inf, self.gains - cost), np.inf)
            surplus = abs(odds).argsort(0, kind="stable").argsort(0) >= MOST_UNDECIDED
            return np.where(surplus, odds > 0, probability_of(odds)) * proposal.mask

        for _ in range(min(tests, waiting.sum(0).max())):
            first = np.where(waiting, urgency, np.inf).argmin(0)
            edges, now = waiting & (np.arange(len(waiting))[:, None] == first), present()
            gain = likelihood.expected(np.where(edges, 1, now)) - likelihood.expected(np.where(edges, 0, now))
            self.gains, waiting = np.where(edges, gain, self.gains), waiting & ~edges
        return present()

    def _described(self, proposal: Graph, probability: np.ndarray, free: np.ndarray) -> Graph:
        """q as a graph. The edges into outcomes, which the bound has no term for, stay as proposed."""
        weighed = free & proposal.mask & np.isfinite(self.gains)
        doubts = np.argwhere(weighed & (probability > 0) & (probability < 0.95))
        marks = {(proposal.causes[cause], proposal.effects[effect]): DOUBTFUL for cause, effect in doubts}
        return replace(
            proposal,
            probability=np.where(free, probability, proposal.probability),
            evidence=np.where(weighed, self.gains, proposal.evidence),
            marks={**proposal.marks, **marks},
            info={**proposal.info, "decided_by": "bound"},
        )
