"""The graph of CID and CDL: conditional mutual information, from one model that learns with inputs hidden."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from grader.agent import Agent
from grader.core.factors import Factor, Factors
from grader.core.graph import Graph
from grader.core.seeds import derive
from grader.exploration.row_losses import Rows
from grader.models.predictor import MaskedPredictor
from grader.models.world import WorldModel

MOST_TEST_ROWS = 1024


class InformationModel:
    """A second world model, trained with causes masked at random, that estimates each edge's information.

    It predicts values, not changes, so that a factor's own past can be masked like any other cause.

    Args:
        agent: The agent whose factors and settings it takes.
        actions_only: Whether only action factors are masked, as in CID. Otherwise all are, as in CDL.
    """

    def __init__(self, agent: Agent, actions_only: bool) -> None:
        self.agent, factors, settings = agent, agent.task.factors, agent.config.model
        causes, effects = (
            tuple(
                Factor(f"{role} {i}", tuple(own.tolist()), tuple(side.levels[own].tolist()))
                for i, own in enumerate(side.columns)
            )
            for role, side in (("cause", factors.causes), ("effect", factors.effects))
        )
        generator = Generator().manual_seed(derive(agent.config.seed, "masked weights"))
        self.model = WorldModel(
            Factors((), causes, effects),
            settings.model_copy(update={"mechanism": "mlp", "options": {}, "ensemble": 1}),
            generator,
        ).to(agent.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), betas=(0.9, 0.99), fused=True)
        self.first_hidden = len(factors.state) * actions_only

    def learn(self, rows: Rows, rates: list[float], generator: Generator) -> None:
        """Take a gradient step on a batch of `rows` at each of the learning `rates`.

        In half of each batch's rows, one cause is masked. `generator` draws the rows and the causes.
        """
        inputs, targets = rows
        self.model.set_graph(self._candidates())
        self.model.calibrate(inputs.T, targets.T)
        predictor, size = self._predictor(), (self.agent.config.model.batch,)
        causes = torch.arange(len(self.model.mask), device=inputs.device)[:, None]
        predict, seen = predictor.bind(), predictor.observed(targets)
        for rate in rates:
            batch, hidden = (
                torch.randint(low, high, size, generator=generator, device=inputs.device)
                for low, high in (
                    (0, inputs.shape[1]),
                    (self.first_hidden, 2 * len(causes) - self.first_hidden),
                )
            )
            prediction = predict(inputs[:, batch], shown=causes != hidden)
            self.optimizer.param_groups[0]["lr"] = rate
            terms = prediction.objective([part.take(batch) for part in seen], self.model.loss)
            (-terms.sum(1).mean()).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    @torch.no_grad()
    def graph(self, held_out: Rows, threshold: float) -> Graph:
        """The graph of the edges whose conditional mutual information is above `threshold` nats.

        It is estimated on the `held_out` steps. A cause that is never masked keeps all its edges.
        """
        inputs, targets = (part[:, -MOST_TEST_ROWS:] for part in held_out)
        predictor, factors = self._predictor(), self.agent.task.factors
        causes = torch.arange(len(self.model.mask), device=inputs.device)[:, None]
        owners = predictor.columns.new_tensor(factors.effects.owner)[predictor.columns]
        predict, seen = predictor.bind(), predictor.observed(targets)

        def entropy(hidden: int) -> Tensor:
            prediction = predict(inputs, shown=causes != hidden)
            terms = []
            if prediction.numbers:  # a Gaussian's entropy, up to a constant
                terms.append(0.5 * (prediction.numbers.errors(seen[0])[0].square().mean(1) + 1e-12).log())
            if prediction.categories:
                terms.append(-prediction.categories.log_likelihood(seen[-1])[0].mean(1))
            return torch.zeros_like(self.model.mask[0]).index_add(0, owners, torch.cat(terms).float())

        information, whole = np.full(self.model.mask.shape, np.inf), entropy(-1)
        for cause in range(self.first_hidden, len(causes)):
            information[cause] = (entropy(cause) - whole).cpu().numpy()
        found = Graph.certain(factors, information > threshold)
        return replace(found, info={"method": "conditional mutual information", "rows": inputs.shape[1]})

    @torch.no_grad()
    def advantage(self, rows: Rows) -> Tensor:
        """CDL's reward for each of `rows`, from -1 to 1: how much likelier it is without the graph."""
        dense, causal = (
            predictor.bind()(rows[0]).log_likelihood(predictor.observed(rows[1])).mean((0, 1))
            for predictor in (MaskedPredictor(self.model, self.agent.effects), self.agent.predictor())
        )
        return (dense - causal).tanh()

    def state_dict(self) -> dict[str, Any]:
        """The weights and the optimiser's state, for a checkpoint."""
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the `state` that `state_dict` gave."""
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _candidates(self) -> np.ndarray:
        factors, graph = self.agent.task.factors, self.agent.graph
        return np.outer(
            np.isin(factors.causes.names, graph.causes), np.ones(len(factors.effects.names), bool)
        )

    def _predictor(self) -> MaskedPredictor:
        return MaskedPredictor(self.model, self.agent.graph.effects_among(self.agent.task.factors))
