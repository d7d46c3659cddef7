"""The world model's terms of the bound, E_q [log p(s' | s, a, G)] - KL(q || p), for each row."""

import numpy as np
import torch
from torch import Generator, Tensor

from grader.agent import Agent
from grader.data.replay import Replay
from grader.models.outputs import Observed, Prediction
from grader.models.predictor import MaskedPredictor
from grader.training.posterior import Posterior, divergence, sample_masks

MOST_DECAY = 3.0
SAMPLE_SHARE = 0.8  # of the steps, in each member's bootstrap sample
MASK_ENTRIES = 2**22


class Bound:
    """One round's data on the device, and the bound's terms on batches of it."""

    def __init__(
        self,
        agent: Agent,
        posterior: Posterior,
        replay: Replay,
        relaxed: bool = False,
    ) -> None:
        """If `relaxed`, the loss draws a graph for each row, and so has a gradient for the edges."""
        self.agent, self.posterior, self.rows, self.relaxed = agent, posterior, len(replay), relaxed
        self.settings = agent.config.model
        factors, graph, device = agent.task.factors, agent.graph, agent.device
        self.inputs, self.targets = agent.as_tensor(replay.inputs), agent.as_tensor(replay.targets)
        free = posterior.free(factors.select({*graph.causes, *graph.effects}))
        self.free = torch.tensor(free, device=device)
        self.believed = torch.tensor(graph.over(factors).probability, device=device).float()
        # Edges into the reward and the ending can learn by gradient only through a likelihood of their own.
        effects = graph.effects_among(factors) if relaxed else agent.effects
        self.under_graph = MaskedPredictor(agent.model, effects)
        self.under_posterior = MaskedPredictor(agent.model, effects, free | posterior.required)
        self.predict = self.under_graph.bind()
        self.seen = [part.checked() for part in self.under_graph.observed(self.targets.T)]
        self.priorities = self._priorities()
        self.bootstrap = (
            _bootstrap(replay, agent.model.members).to(device) if agent.model.members > 1 else None
        )
        self.cumulative = self.priorities.double().cumsum(0)
        # Once the model stops erring on fresh steps, hiding would only cost it rows.
        erring = (agent.reliability.trust()[: agent.task.states.width] < 1).any() or not agent.fitted
        several = len(agent.task.declared.state) > 1 and erring
        hidable = [factor.type == "categorical" for factor in factors.state] + [False] * len(factors.action)
        self.hidable = (
            torch.tensor(hidable, device=device)[:, None] if several and agent.task.categorical else None
        )

    @property
    def probability(self) -> Tensor:
        logits = self.posterior.logits
        return self.believed if logits is None else logits.sigmoid().where(self.free, self.believed)

    def loss(self, size: int, beta: float, generator: Generator) -> Tensor:
        """Minus the bound on `size` rows. Prioritised sampling; `beta` anneals the importance weights.

        The scheme is that of prioritised experience replay (Schaul et al., 2016), with fixed priorities.
        """
        draws = torch.rand(size, generator=generator, device=self.inputs.device, dtype=torch.float64)
        rows = torch.searchsorted(self.cumulative, draws.mul_(self.cumulative[-1]))
        predict = self.predict
        if self.relaxed:
            predict = self.under_posterior.bind(sample_masks(self.probability, size, generator))
        inputs, seen = self._batch(rows)
        terms = predict(inputs, self._shown(size, generator)).objective(seen, self.agent.model.loss)
        weights = self.priorities.index_select(0, rows) ** -beta
        gain = (
            terms.sum(1) * (weights if self.bootstrap is None else weights * self.bootstrap[:, rows])
        ).mean()
        return self._kl() - gain if self.relaxed else -gain

    @torch.no_grad()
    def terms(self, generator: Generator, samples: int = 512) -> dict[str, float]:
        """A Monte Carlo estimate, with a graph drawn from q for each row."""
        size = max(1, min(samples, MASK_ENTRIES // self.agent.model.mask.numel()))
        rows = torch.randint(self.rows, (size,), generator=generator, device=self.inputs.device)
        predict = self.under_posterior.bind(sample_masks(self.probability, size, generator))
        inputs, seen = self._batch(rows)
        likelihood = predict(inputs).log_likelihood(seen).sum(1).mean()
        return {"log_likelihood": float(likelihood), "kl": float(self._kl())}

    @torch.no_grad()
    def decay_rates(self) -> Tensor:
        """Weight decay for each effect. Noise invites overfitting, and rows cure it; exact laws get none."""
        if (numbers := self._sample()[0].numbers) is None:
            return torch.zeros_like(self.believed[0])
        noise = self._by_effect((2 * numbers.log_noise).exp().mean(0).median(1).values, "amin")
        return (self.settings.noise_decay * noise.clamp(max=1) / self.rows).clamp(max=MOST_DECAY)

    @torch.no_grad()
    def unexplained(self) -> Tensor:
        """For each effect, the share of variance that the model misses in its worst continuous column."""
        prediction, targets = self._sample()
        if (numbers := prediction.numbers) is None:
            return torch.zeros_like(self.believed[0])
        gaps = (numbers.likeliest() - targets).nan_to_num() / numbers.units.scale.clamp(min=1e-30)
        return self._by_effect(gaps.square().mean(1), "amax")

    def _sample(self) -> tuple[Prediction, Tensor]:
        """The prediction for some rows, and their continuous targets."""
        rows, predictor = slice(None, None, -(-self.rows // 512)), self.under_graph
        return self.predict(self.inputs[rows].T), self.targets[rows].T[predictor.columns[: predictor.split]]

    def _by_effect(self, values: Tensor, reduce: str) -> Tensor:
        predictor = self.under_graph
        owners = predictor.columns.new_tensor(self.agent.task.factors.effects.owner)[
            predictor.columns[: predictor.split]
        ]
        return torch.zeros_like(self.believed[0]).scatter_reduce(
            0, owners, values.float(), reduce, include_self=False
        )

    def _batch(self, rows: Tensor) -> tuple[Tensor, list[Observed]]:
        return self.inputs.index_select(0, rows).T, [part.take(rows) for part in self.seen]

    def _shown(self, size: int, generator: Generator) -> Tensor | None:
        """Input dropout: hide some state factors in some rows, so that no rule leans on them needlessly."""
        if self.hidable is None or not (share := self.settings.input_dropout):
            return None
        draws = torch.rand(len(self.hidable) + 1, size, generator=generator, device=self.hidable.device)
        return ~(self.hidable & (draws[1:] < (draws[0] - 1 + share) / share))

    def _kl(self) -> Tensor:
        return divergence(self.probability[self.free], self.posterior.settings.prior) / self.rows

    def _priorities(self) -> Tensor:
        """How much more often than evenly to draw each row: more, if a category rarely changes as it does."""
        predictor, width = self.under_graph, self.agent.task.factors.state_width
        columns = predictor.columns[predictor.split :]
        before = torch.nn.functional.pad(self.inputs[:, :width], (0, 2))[:, columns]
        events = (self.targets[:, columns] - before).nan_to_num() != 0
        boost = (self.settings.rare_share * self.rows / events.sum(0).clamp(min=1)).clamp(min=1)
        priorities = torch.nn.functional.pad(events * boost, (0, 1), value=1).amax(1)
        return priorities / priorities.mean()


def _bootstrap(replay: Replay, members: int) -> Tensor:
    """[members, steps]: each step's weight in each member's sample. It is the same in every round."""
    draws = np.random.default_rng(0).random((members, 65_537)) < SAMPLE_SHARE
    return torch.tensor(draws[:, (7919 * replay.episodes + replay.elapsed) % 65_537] / SAMPLE_SHARE).float()
