"""The model's loss on each row, as a function of its weights, and the intrinsic reward made from it."""

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, jvp

from grader.agent import Agent
from grader.data.replay import Replay
from grader.models.predictor import MaskedPredictor

Weights = dict[str, Tensor]
Rows = tuple[Tensor, Tensor]  # inputs and targets, each [columns, rows]


def columns_of(agent: Agent, steps: Replay) -> Rows:
    """The inputs and the targets of `steps`, as tensors for the model of `agent`."""
    steps = agent.unwrapped(steps)
    return agent.as_tensor(steps.inputs.T), agent.as_tensor(steps.targets.T)


class RowLosses(nn.Module):
    """The loss of each row, summed over its columns.

    Args:
        predictor: The model under its graph.
        kind: "nll" for the negative log-likelihood, or "mse" for half the squared error in units of each
            column's spread. A categorical column's error is the probability given to the other values.
    """

    def __init__(self, predictor: MaskedPredictor, kind: str = "mse") -> None:
        super().__init__()
        self.model, self.predictor, self.kind = predictor.model, predictor, kind

    @property
    def weights(self) -> Weights:
        """The model's parameters by name, detached."""
        return {name: weight.detach() for name, weight in self.named_parameters()}

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The losses, [rows], from `inputs` and `targets` of shape [columns, rows]."""
        prediction, seen = self.predictor.bind()(inputs), self.predictor.observed(targets)
        if self.kind == "nll":
            return -prediction.log_likelihood(seen).sum(1).mean(0)
        return 0.5 * prediction.errors(seen).square().sum(1).mean(0)

    def at(self, weights: Weights, inputs: Tensor, targets: Tensor) -> Tensor:
        """`forward` on `inputs` and `targets`, with `weights` in place of the model's own."""
        return functional_call(self, weights, (inputs, targets))


def surprise_and_gain(losses: RowLosses, fresh: Rows, held_out: Rows, rate: float) -> tuple[Tensor, Tensor]:
    """The two terms of the intrinsic reward: how surprising each row is, and how much it teaches.

    To first order, a gradient step on a row lowers the held-out loss by the rate times the dot product of the
    two gradients. That is also the slope of the row's loss along the held-out gradient, which one
    forward-mode pass gives for all rows.

    Args:
        losses: The model's loss.
        fresh: The rows to score.
        held_out: The rows on which the gain is measured.
        rate: The learning rate of the imagined gradient step.

    Returns:
        Each fresh row's loss, and the fall in mean held-out loss from one step on it. Both are [rows].
    """
    weights = losses.weights
    if not held_out[0].shape[1]:
        surprise = losses.at(weights, *fresh)
        return surprise, torch.zeros_like(surprise)
    direction = grad(lambda w: losses.at(w, *held_out).mean())(weights)
    surprise, slope, *_ = jvp(lambda w: losses.at(w, *fresh), (weights,), (direction,))
    return surprise, rate * slope
