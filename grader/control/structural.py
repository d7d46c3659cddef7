"""The world model as a structural causal model: each next value follows from its parents and a noise.

A continuous column is its mean plus its spread times a noise. A categorical one is the argmax of its
log-chances plus Gumbel noise, as in Oberst and Sontag (2019). With the noise fixed, so is the whole future.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from grader.control.knowledge import ROWS_AT_ONCE, Knowledge
from grader.core.errors import InputError
from grader.models.angles import on_circle

LEAST_CHANCE = 1e-12
WILDEST = 10.0  # the part of a residual beyond this many spreads is a jump, which no spread accounts for


class Distribution(NamedTuple):
    """Of the next state in some rows."""

    mean: np.ndarray  # [rows, continuous columns]
    spread: np.ndarray  # 0 where a column rests, or has never changed
    log_chances: np.ndarray  # [rows, categorical columns, values]


class Noise(NamedTuple):
    """Of one step in some rows. Zero gives the likeliest next state."""

    numbers: np.ndarray | float = 0.0  # [rows, continuous columns], in spreads
    gumbels: np.ndarray | float = 0.0  # [rows, categorical columns, values]
    jumps: np.ndarray | float = 0.0  # added to the continuous columns, in their own units


class StructuralModel:
    """The mechanisms of `known`, fixed for the present weights.

    Attributes:
        numbers: The continuous state columns that it predicts.
        categories: The categorical ones.
        values: The most values that one of those has.
    """

    @torch.no_grad()
    def __init__(self, known: Knowledge) -> None:
        if not known.fitted:
            raise InputError("this agent has learned no model, so it cannot say what would happen")
        predictor, codec = known.predictor(), known.observed_task.states
        self.known, self.predict = known, predictor.bind()
        self.numbers, self.categories = np.split(predictor.columns.cpu().numpy(), [predictor.split])
        self.values = int(known.task.factors.effects.levels[self.categories].max(initial=1))
        self.start, self.period = known.model.circles[:, self.numbers, 0].cpu().numpy()
        rest = 0, known.task.factors.state_width - codec.width
        self.low, self.high = (
            np.pad(bound, rest, constant_values=beyond)[self.numbers]
            for bound, beyond in ((codec.low, -np.inf), (codec.high, np.inf))
        )
        counts = [np.dtype(leaf.dtype).kind in "iu" for _, leaf in codec.leaves for _ in leaf.labels]
        self.whole = np.pad(counts, (0, known.task.factors.state_width - len(counts)))[self.numbers]

    @classmethod
    def of(cls, known: Knowledge) -> "StructuralModel":
        """The one for `known`, which is made once."""
        return known.cached("structural model", lambda: cls(known))

    @torch.no_grad()
    def distribution(self, inputs: np.ndarray) -> Distribution:
        """From `inputs`, [rows, cause columns]."""
        parts = []
        for rows in torch.tensor(inputs, device=self.known.device).split(ROWS_AT_ONCE):
            prediction = self.predict(rows.T)
            mean = spread = rows[:, :0]
            chances = rows.new_zeros(len(rows), 0, 1)
            if numbers := prediction.numbers:
                mean = numbers.likeliest().T
                spread = (numbers.units.scale * numbers.log_noise.mean(0).exp()).T
                spread = spread if numbers.rests is None else spread.masked_fill(numbers.rests.T, 0)
            if categories := prediction.categories:
                chances = categories.chances().permute(2, 0, 1)
            parts.append((mean, spread, chances.log()))
        return Distribution._make(torch.cat(part).double().cpu().numpy() for part in zip(*parts, strict=True))

    def step(self, states: np.ndarray, actions: np.ndarray, noise: Noise) -> np.ndarray:
        """The next state for [rows, columns] of `states` and `actions`, under this `noise`."""
        mean, spread, log_chances = self.distribution(np.hstack([states, actions]))
        after = states.copy()
        after[:, self.categories] = (np.maximum(log_chances, self._floor) + noise.gumbels).argmax(2)
        after = self.settle(after, mean + spread * noise.numbers + noise.jumps)
        return self.known.task.following(states, actions, after)

    def run(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        noise: Callable[[int], Noise],
        held: Mapping[int, float],
    ) -> np.ndarray:
        """Take some actions.

        Args:
            states: The starts, [rows, state columns].
            actions: [rows, steps, action columns].
            noise: Gives the noise of each step.
            held: State columns that keep these values, whatever their mechanisms say.

        Returns:
            The start and the state after each action, [rows, steps + 1, state columns].
        """
        path = [self.hold(states.copy(), held)]
        for step in range(actions.shape[1]):
            after = self.hold(self.step(path[-1], actions[:, step], noise(step)), held)
            path.append(self.known.task.following(path[-1], actions[:, step], after))
        return np.stack(path, 1)

    def residuals(self, inputs: np.ndarray, next_states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The noise of the continuous columns in real steps, from their `inputs` and `next_states`.

        Returns:
            `Noise.numbers`, which is NaN where there was no spread to show it, and `Noise.jumps`.
        """
        mean, spread, _ = self.distribution(inputs)
        gaps = on_circle(next_states[:, self.numbers] - mean, self.period)
        usual = gaps.clip(-WILDEST * spread, WILDEST * spread)
        return usual / np.where(spread > 0, spread, np.nan), gaps - usual

    def gumbels_given(self, inputs: np.ndarray, after: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Turn standard Gumbel `draws` into those of the one real step from `inputs` to the state `after`.

        The winner's score is a Gumbel, and the others are Gumbels cut off there (Maddison et al., 2014).
        """
        log_chances = np.maximum(self.distribution(inputs[None]).log_chances, np.log(LEAST_CHANCE))
        won = np.arange(self.values) == after[self.categories, None]
        top = (draws * won).sum(2, keepdims=True)
        return np.where(won, top, -np.logaddexp(-top, -log_chances - draws) - 1e-6) - log_chances

    def settle(self, states: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Put `numbers` into the continuous columns of `states`, as values that their spaces can hold."""
        turns = np.floor((numbers - self.start) / np.where(self.period > 0, self.period, np.inf))
        numbers = (numbers - self.period * turns).clip(self.low, self.high)
        states[..., self.numbers] = np.where(self.whole, numbers.round(), numbers)
        return self.hold(states, {})

    def hold(self, states: np.ndarray, held: Mapping[int, float]) -> np.ndarray:
        """Set the columns `held` of `states` in place, and keep any achieved goal in step with the rest."""
        states[..., list(held)] = list(held.values())
        if (goal := self.known.goal) is not None:
            states[..., self.known.task.states.width :] = states @ np.transpose(goal.weights) + goal.bias
        return states

    @property
    def _floor(self) -> np.ndarray:
        """What really happened is possible, even if the model gives it no chance."""
        levels = self.known.task.factors.effects.levels[self.categories, None]
        return np.where(np.arange(self.values) < levels, np.log(LEAST_CHANCE), -np.inf)
