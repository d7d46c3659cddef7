"""One round's gradient steps on the bound.

Exchanging a small model's gradients takes longer than computing them. So each rank takes steps of its own,
on its part of the batch, and the ranks average their weights every few steps (local SGD).
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_lightning import Callback
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from grader.agent import Agent
from grader.errors import InputError
from grader.replay import Replay
from grader.seeds import derive
from grader.training.bound import Bound
from grader.training.lessons import from_hindsight
from grader.training.values import Backups

if TYPE_CHECKING:
    from grader.training.learner import Learner

DECAY_TURN = 8  # updates between steps of weight decay
EDGE_TURN, EDGE_RATE = 4, 0.2  # with the gradient posterior, every fourth update moves the edges
AVERAGING_TURN = 16
POOR_FIT = 0.5  # a share of variance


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


def descend(learner: "Learner", turn: int, backups: Backups | None) -> dict[str, float]:
    """Returns the bound's terms afterwards."""
    agent, schedule, settings = learner.agent, learner.schedule, learner.config.model
    replay = learner.training_rows(turn)
    relaxed = learner.posterior.logits is not None and turn <= schedule.last_graph_turn
    lessons = _prepare(agent, replay, learner.imagined, turn)
    if (relaxed or not learner.rewarded) and 8 * turn <= schedule.rounds:
        agent.model.keep_changes_for_slow_columns()
    bound = Bound(agent, learner.posterior, replay, lessons, relaxed)
    generator, updates, ranks = learner.generator("update", turn), schedule.updates_in(turn), learner.ranks
    size, progress = max(1, ranks.count(settings.batch)), (turn + 1) / schedule.rounds
    optimizer: Any = learner.optimizers()
    *networks, edges = optimizer.param_groups
    weights = list(learner.parameters())
    stepping, scaler = Stepping.of(learner.trainer), getattr(learner.trainer.precision_plugin, "scaler", None)
    for update in range(updates):
        pace = schedule.pace(turn, update / updates)
        rate, edges_turn = settings.learning_rate * pace, relaxed and update % EDGE_TURN == EDGE_TURN - 1
        edges["lr"] = EDGE_RATE * pace * edges_turn
        for group in networks:
            group["lr"] = 0.0 if edges_turn else rate
        # Lightning's hooks cost a seventh of a small update. They run once a round, or always to scale fp16.
        through_lightning = scaler is not None or not update
        for _ in range(stepping.batches):
            with learner.trainer.precision_plugin.forward_context():
                loss = bound.loss(size, progress, generator)
                loss = loss + backups.loss(size) if backups else loss
            _backward(learner, loss / stepping.batches if stepping.batches > 1 else loss, through_lightning)
        if stepping.clip:
            if scaler is not None:
                scaler.unscale_(optimizer.optimizer)
            (clip_grad_value_ if stepping.by_value else clip_grad_norm_)(weights, stepping.clip)
        (optimizer if through_lightning else optimizer.optimizer).step()
        optimizer.optimizer.zero_grad()
        if update % DECAY_TURN == 0 and not agent.task.categorical:
            if update % (4 * DECAY_TURN) == 0:
                decay = bound.decay_rates()
            agent.model.mechanisms.shrink((-DECAY_TURN * rate * decay).exp())
        if (update + 1) % AVERAGING_TURN == 0:
            ranks.average(weights)
        torch.clear_autocast_cache()
    moments = [value for weight in weights for value in optimizer.state.get(weight, {}).values()]
    ranks.average([*weights, *(moment for moment in moments if moment.dim())])
    if turn == schedule.rounds // 2:  # by now, a poor fit means that parents kept apart act together
        agent.model.join(bound.unexplained() > POOR_FIT)
    return bound.terms(learner.shared_generator("bound", turn))


def _backward(learner: "Learner", loss: Tensor, through_lightning: bool) -> None:
    if through_lightning:
        with getattr(learner.trainer.strategy, "block_backward_sync", nullcontext)():
            learner.manual_backward(loss)
    else:
        loss.backward()


def _prepare(agent: Agent, replay: Replay, imagined: np.ndarray, turn: int) -> list[np.ndarray]:
    """Set the networks' units from the replay, and gather the policy's lessons."""
    agent.model.calibrate(
        *(torch.tensor(rows, device=agent.device) for rows in (replay.inputs, replay.targets))
    )
    if agent.policy is None or not len(replay.online()):
        return []
    seen = np.hstack([replay.inputs[:, : agent.task.factors.state_width], replay.goals])
    agent.policy.features.calibrate(torch.tensor(seen, device=agent.device))
    rng = np.random.default_rng(derive(agent.config.seed, "hindsight", turn))
    return [from_hindsight(agent.task, replay, rng), imagined]
