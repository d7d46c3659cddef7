"""Applying a loss under Lightning: precision, accumulation, clipping, and averaging over ranks.

Exchanging a small model's gradients takes longer than computing them. So each rank takes steps of its own,
on its part of the batch, and the ranks average their weights every few steps (local SGD; Stich, 2019).
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from torch import Generator, Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from grader.core.errors import InputError
from grader.core.fusion import Captured
from grader.core.ranks import Ranks


@dataclass(unsafe_hash=True)
class Stepping(Callback):
    """The Trainer's gradient clipping and accumulation, which Lightning refuses under manual optimisation."""

    clip: float = 0.0
    by_value: bool = False
    batches: int = 1

    @staticmethod
    def of(trainer: Any) -> "Stepping":
        return next((each for each in trainer.callbacks if isinstance(each, Stepping)), Stepping())

    @staticmethod
    def take_from(trainer: Any) -> None:
        """Move these settings from the Trainer into one of its callbacks."""
        clip, batches = trainer.gradient_clip_val or 0.0, trainer.accumulate_grad_batches
        if not clip >= 0:
            raise InputError(f"trainer.gradient_clip_val must be at least 0, got {clip!r}")
        if not isinstance(batches, int) or batches < 1:
            raise InputError(f"trainer.accumulate_grad_batches must be a count from 1 on, got {batches!r}")
        if clip or batches > 1:
            trainer.callbacks.append(Stepping(clip, trainer.gradient_clip_algorithm == "value", batches))
            trainer.gradient_clip_val, trainer.accumulate_grad_batches = None, 1


class GradientSteps:
    """One round's use of the optimizer of a LightningModule, `module`, on one of the `ranks`."""

    def __init__(self, module: LightningModule, ranks: Ranks) -> None:
        self.module, self.ranks, self.taken = module, ranks, 0
        wrapped: Any = module.optimizers()
        self.wrapped, self.optimizer = wrapped, wrapped.optimizer
        self.precision = module.trainer.precision_plugin
        self.weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        self.options, self.scaler = Stepping.of(module.trainer), getattr(self.precision, "scaler", None)

    def descend(
        self, loss: Callable[[], Tensor], generator: Generator, captures: bool
    ) -> Callable[[float], None]:
        """Prepare to take steps down a loss.

        Args:
            loss: Draws a batch, and scores it.
            generator: Its source of randomness.
            captures: Whether the steps may be replayed as a CUDA graph.

        Returns:
            A function that takes one step, at the learning rate that it is given.
        """
        plain = captures and self.module.trainer.precision == "32-true"
        quick = Captured(partial(self._step, loss, False), generator, plain, self.optimizer)
        # A replay would keep a plain number as it was.
        held = torch.zeros((), device=generator.device) if quick.enabled else None

        def step(rate: float) -> None:
            for group in self.optimizer.param_groups:
                group["lr"] = rate if held is None else held.fill_(rate)
            # Lightning's hooks cost a seventh of a small update. They run once a round, or always for fp16.
            if self.scaler is not None or not self.taken:
                self._step(loss, True)
            else:
                quick()
            self.taken += 1

        return step

    def average_weights(self) -> None:
        """Give every rank the mean of their weights."""
        self.ranks.average(self.weights)

    def average_everything(self) -> None:
        """The same for the optimizer's moments and the layers' running statistics too, as a round ends."""
        moments = [
            value for weight in self.weights for value in self.optimizer.state.get(weight, {}).values()
        ]
        statistics = [buffer for name, buffer in self.module.named_buffers() if ".running_" in name]
        self.ranks.average([*self.weights, *(moment for moment in moments if moment.dim()), *statistics])

    def _step(self, loss: Callable[[], Tensor], through_lightning: bool) -> None:
        options = self.options
        for _ in range(options.batches):
            with self.precision.forward_context():
                value = loss()
            self._backward(value / options.batches if options.batches > 1 else value, through_lightning)
        if options.clip:
            if self.scaler is not None:
                self.scaler.unscale_(self.optimizer)
            (clip_grad_value_ if options.by_value else clip_grad_norm_)(self.weights, options.clip)
        (self.wrapped if through_lightning else self.optimizer).step()
        self.optimizer.zero_grad()
        torch.clear_autocast_cache()

    def _backward(self, loss: Tensor, through_lightning: bool) -> None:
        if through_lightning:
            with getattr(self.module.trainer.strategy, "block_backward_sync", nullcontext)():
                self.module.manual_backward(loss)
        else:
            loss.backward()
