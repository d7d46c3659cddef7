"""The bound itself, J = E_q [sum of log p(s' | s, a, G)] - KL(q || p), on given steps and for each effect.

Both terms are sums over the effects, so one effect's parents and network can be judged apart from the rest.
"""

from itertools import product
from math import log, pi

import numpy as np
import torch
from scipy.special import logit, rel_entr
from torch import Generator, Tensor

from grader.agent import Agent
from grader.core.ranks import Ranks
from grader.data.replay import Replay
from grader.models.outputs import LEAST_LOG_NOISE, Prediction
from grader.models.predictor import MaskedPredictor
from grader.training.bound import priorities
from grader.training.posterior import probability_of

MOST_ROWS = 4096
MOST_UNDECIDED = 3  # among an effect's parents, for the sum over graphs to be exact
ENTRIES_AT_ONCE = 2**18  # of the features, for all networks


def divergence(probability: np.ndarray, prior: float) -> np.ndarray:
    """The KL divergence of each edge's `probability` from the `prior`, in nats."""
    return rel_entr(probability, prior) + rel_entr(1 - probability, 1 - prior)


class Likelihood:
    """The log-likelihood of some steps under any graph, for the present weights. Members are averaged.

    Args:
        agent: Holds the world model.
        steps: The data, with circles unwrapped.
        effects: The effects to predict. The others have a log-likelihood of 0.
        most: Past this many steps, it takes a weighted sample that keeps the rare events. The same steps
            always give the same sample.
        ranks: The processes, which share out the steps. All must then make the same calls.
        blur: The deviation of noise to add to that of each continuous column, in the model's units.
    """

    def __init__(
        self,
        agent: Agent,
        steps: Replay,
        effects: list[int],
        ranks: Ranks,
        most: int = MOST_ROWS,
        blur: float = 0,
    ) -> None:
        self.model, self.effects, self.ranks, self.blur = agent.model, effects, ranks, blur
        chance = np.minimum(priorities(agent, steps, effects) * most / len(steps), 1)
        chance = chance if len(steps) > most else np.ones(len(steps))
        kept = np.flatnonzero(np.random.default_rng(0).random(len(steps)) < chance)
        self.rows, kept = len(kept), kept[ranks.rank :: ranks.size]
        self.inputs, self.targets = (agent.as_tensor(rows[kept].T) for rows in (steps.inputs, steps.targets))
        self.weights = torch.tensor(1 / chance[kept], device=agent.device)
        self.forget()

    def forget(self) -> None:
        """Call this when the weights have changed."""
        self._known: dict[tuple[int, bytes], float] = {}

    def under(self, mask: np.ndarray) -> np.ndarray:
        """For each effect, in nats, with the parents that `mask`, [causes, effects], gives it."""
        keys = {effect: (effect, mask[:, effect].tobytes()) for effect in self.effects}
        if new := [effect for effect, key in keys.items() if key not in self._known]:
            totals = self._sum(self._terms(new, mask, self.model.mask.new_tensor(mask)[..., None]))
            self._known |= {keys[effect]: totals[effect] for effect in new}
        return np.array([self._known[keys[e]] if e in keys else 0.0 for e in range(mask.shape[1])])

    def expected(self, probability: np.ndarray) -> np.ndarray:
        """The mean of `under` over graphs with these edge `probability`, exact if few edges are undecided."""
        probability = probability_of(logit(probability))
        undecided = (probability > 0) & (probability < 1)
        if (most := undecided.sum(0).max()) > MOST_UNDECIDED:
            return self._sum(self._terms(self.effects, probability > 0, self._draw(probability)))
        place, total = undecided.cumsum(0) * undecided, np.zeros(probability.shape[1])
        for choice in product((False, True), repeat=most):
            mask = np.where(undecided, np.array([False, *choice])[place], probability == 1)
            chance = np.where(mask, probability, 1 - probability).prod(0)
            total += chance * 2.0 ** (undecided.sum(0) - most) * self.under(mask)  # with fewer, graphs repeat
        return total

    def gains(self, probability: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """How much each of the `edges` adds to `expected`, which is its derivative in their `probability`.

        Each step has a graph of its own, so this is an unbiased estimate, and costs a pass for each cause.
        """
        masks, gains = self._draw(probability), np.zeros(probability.shape)
        allowed = (probability > 0) | edges
        drawn = self._terms(self.effects, allowed, masks)
        for cause in np.flatnonzero(edges[:, self.effects].any(1)):
            masks[cause].logical_not_()
            flipped = self._terms(self.effects, allowed, masks)
            masks[cause].logical_not_()
            gains[cause] = self._sum((drawn - flipped) * (2 * masks[cause] - 1))
        return gains * edges

    def _sum(self, terms: Tensor) -> np.ndarray:
        totals = np.sum(self.ranks.gather((terms.double() @ self.weights).cpu().numpy()), 0)
        return np.nan_to_num(totals, nan=-1e30, neginf=-1e30)

    def _draw(self, probability: np.ndarray) -> Tensor:
        """A graph for each step, [causes, effects, steps], from the same random numbers every time."""
        chance = self.model.mask.new_tensor(probability)
        generator = Generator(chance.device).manual_seed(0)
        masks = torch.empty(*chance.shape, len(self.weights), dtype=torch.bool, device=chance.device)
        for own, row in zip(masks, chance, strict=True):
            own.copy_(torch.rand(own.shape, generator=generator, device=own.device) < row[:, None])
        return masks

    @torch.no_grad()
    def _terms(self, effects: list[int], allowed: np.ndarray, masks: Tensor) -> Tensor:
        """[all effects, steps], under `masks`, [causes, effects, 1 or steps], of the `allowed` edges."""
        model, predictor = self.model, MaskedPredictor(self.model, effects, allowed)
        size = max(64, ENTRIES_AT_ONCE // (len(effects) * model.members * max(len(predictor.used), 64)))
        shared = predictor.bind(masks.float()) if masks.shape[2] == 1 else None
        owners = predictor.columns.new_tensor(model.factors.effects.owner)[predictor.columns]
        # A column that changes by a constant has no noise to fit. It counts as predicted at the least noise.
        spread = model.scale[0, predictor.columns[: predictor.split]]
        certain = (-LEAST_LOG_NOISE - spread.log() - 0.5 * log(2 * pi)).where(spread > 0, 0)
        terms = model.mask.new_zeros(model.mask.shape[1], len(self.weights))
        for first in range(0, len(self.weights), size):
            rows = slice(first, first + size)
            prediction = (shared or predictor.bind(masks[..., rows].float()))(self.inputs[:, rows])
            if self.blur and (numbers := prediction.numbers):
                noise = 0.5 * ((2 * numbers.log_noise).exp() + self.blur**2).log()
                prediction = Prediction(numbers._replace(raw_noise=noise), prediction.categories)
            columns = prediction.log_likelihood(seen := predictor.observed(self.targets[:, rows])).mean(0)
            if prediction.numbers:
                exact = prediction.numbers.units.scale == 0
                columns[: predictor.split] += seen[0].where_known(certain * exact)
            terms[:, rows].index_add_(0, owners, columns.float())
        return terms
