"""The loss of the world model's gradient steps: a stand-in for the bound's likelihood, on batches."""

import numpy as np
import torch
from torch import Generator, Tensor

from grader.agent import Agent
from grader.data.replay import Replay
from grader.models.outputs import Observed
from grader.models.predictor import MaskedPredictor
from grader.training.posterior import Posterior
from grader.training.probing import shown_shares

MOST_DECAY = 3.0
SAMPLE_SHARE = 0.8  # of the steps, in each member's bootstrap sample


class Bound:
    """One round's data on the device, and the loss on batches of it."""

    def __init__(
        self, agent: Agent, posterior: Posterior, replay: Replay, relaxed: bool = False, progress: float = 0.0
    ) -> None:
        """If `relaxed`, the edges learn by gradient, and the loss draws a graph for each row.

        Those graphs depend on the `progress` of the run.
        """
        self.agent, self.rows, self.settings = agent, len(replay), agent.config.model
        recipe = agent.config.recipe
        factors, graph, device = agent.task.factors, agent.model_graph, agent.device
        self.inputs, self.targets = agent.as_tensor(replay.inputs), agent.as_tensor(replay.targets)
        free = posterior.free(factors.select({*graph.causes, *graph.effects}))
        self.shown_share = None
        if relaxed or recipe.hides_inputs:
            share = shown_shares(agent, replay, free, progress) if relaxed else 1
            self.shown_share = agent.model.mask.new_tensor(np.where(free, share, posterior.required))
        # Edges into the reward and the ending can learn by gradient only through a likelihood of their own.
        effects = graph.effects_among(factors) if self.shown_share is not None else agent.effects
        self.under_graph = MaskedPredictor(agent.model, effects)
        self.under_posterior = MaskedPredictor(agent.model, effects, free | posterior.required)
        self.predict = self.under_graph.bind()
        self.seen = [part.checked() for part in self.under_graph.observed(self.targets.T)]
        self.priorities = agent.model.mask.new_tensor(priorities(agent, replay, effects))
        self.bootstrap = (
            _bootstrap(replay, agent.model.members, recipe.particles).to(device)
            if agent.model.members > 1
            else None
        )
        self.cumulative = self.priorities.double().cumsum(0)

    def loss(self, size: int, beta: float, generator: Generator) -> Tensor:
        """Minus the objective on `size` rows. Prioritised sampling; `beta` anneals the importance weights.

        The scheme is that of prioritised experience replay (Schaul et al., 2016), with fixed priorities.
        """
        draws = torch.rand(size, generator=generator, device=self.inputs.device, dtype=torch.float64)
        rows = torch.searchsorted(self.cumulative, draws.mul_(self.cumulative[-1]))
        predict = self.predict
        if self.shown_share is not None:
            predict = self.under_posterior.bind(self._graphs(size, generator))
        inputs, seen = self._batch(rows)
        terms = predict(inputs).objective(seen, self.agent.model.loss)
        weights = self.priorities.index_select(0, rows) ** -beta
        return -(
            terms.sum(1) * (weights if self.bootstrap is None else weights * self.bootstrap[:, rows])
        ).mean()

    @torch.no_grad()
    def decay_rates(self) -> Tensor:
        """Weight decay for each effect. Noise invites overfitting, and rows cure it; exact laws get none."""
        predictor, decay = self.under_graph, torch.zeros_like(self.agent.model.mask[0])
        if (numbers := self.predict(self.inputs[:: -(-self.rows // 512)].T).numbers) is None:
            return decay
        owners = predictor.columns.new_tensor(self.agent.task.factors.effects.owner)[
            predictor.columns[: predictor.split]
        ]
        noise = (2 * numbers.log_noise).exp().mean(0).median(1).values.float()
        noise = decay.scatter_reduce(0, owners, noise, "amin", include_self=False)
        return (self.settings.noise_decay * noise.clamp(max=1) / self.rows).clamp(max=MOST_DECAY)

    def _batch(self, rows: Tensor) -> tuple[Tensor, list[Observed]]:
        return self.inputs.index_select(0, rows).T, [part.take(rows) for part in self.seen]

    def _graphs(self, size: int, generator: Generator) -> Tensor:
        """A graph for each row, [causes, effects, size], so that the networks learn each with and without."""
        assert self.shown_share is not None
        shape, device = self.shown_share.shape, self.shown_share.device
        if not self.agent.config.recipe.hides_inputs:
            draws = torch.rand(*shape, size, generator=generator, device=device)
            return (draws < self.shown_share[..., None]).float()
        # CDL's three losses, on a third of the rows each: all causes, all but one, and the parents.
        hidden = torch.randint(shape[0], (shape[1], size), generator=generator, device=device)
        third, causes = torch.arange(size, device=device) % 3, torch.arange(shape[0], device=device)
        is_own_past = (hidden == torch.arange(shape[1], device=device)[:, None]) & (
            hidden < len(self.agent.task.factors.state)
        )
        masks = (self.shown_share > 0)[..., None] & (
            (causes[:, None, None] != hidden) | is_own_past | (third == 0)
        )
        return masks.float().where(third < 2, self.agent.model.mask[..., None])


def priorities(agent: Agent, steps: Replay, effects: list[int]) -> np.ndarray:
    """How much more often than evenly to draw each of `steps`: more, if a category rarely changes as it does.

    Only the categorical columns of these `effects` of the model of `agent` count.
    """
    side = agent.task.factors.effects
    columns = np.isin(side.owner, effects) & (side.levels > 0)
    events = (
        np.nan_to_num(steps.targets[:, columns] - np.pad(steps.states, [(0, 0), (0, 2)])[:, columns]) != 0
    )
    boost = (agent.config.model.rare_share * len(steps) / events.sum(0).clip(min=1)).clip(min=1)
    priority = (events * boost).max(1, initial=1)
    return priority / priority.mean()


def _bootstrap(replay: Replay, members: int, resampled: bool) -> Tensor:
    """[members, steps]: each step's weight in each member's sample. It is the same in every round.

    If `resampled`, that is how often it comes up in draws with replacement, which is a Poisson count.
    """
    rng, shape = np.random.default_rng(0), (members, 65_537)
    weights = rng.poisson(1, shape) if resampled else (rng.random(shape) < SAMPLE_SHARE) / SAMPLE_SHARE
    return torch.tensor(weights[:, (7919 * replay.episodes + replay.elapsed) % 65_537]).float()
