"""One round's gradient steps on the bound, each rank with its part of the batch."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Generator

from grader.agent import Agent
from grader.replay import Replay
from grader.seeds import derive
from grader.training.bound import Bound
from grader.training.lessons import from_hindsight
from grader.training.values import Backups

if TYPE_CHECKING:
    from grader.training.learner import Learner

DECAY_TURN = 8  # updates between steps of weight decay
EDGE_TURN, EDGE_RATE = 4, 0.2  # with the gradient posterior, every fourth update moves the edges
SETTLED = 7 / 8  # of the run; after it, the networks learn under the very graph that they will predict with
POOR_FIT = 0.5  # a share of variance


def descend(learner: "Learner", turn: int, backups: Backups | None) -> dict[str, float]:
    """Returns the bound's terms afterwards."""
    agent, schedule, settings, device = learner.agent, learner.schedule, learner.config.model, learner.device
    replay = learner.training_rows(turn)
    relaxed = learner.posterior.logits is not None and turn < SETTLED * schedule.rounds
    bound = Bound(agent, learner.posterior, replay, _prepare(agent, replay, learner.imagined, turn), relaxed)
    if (relaxed or not learner.rewarded) and turn <= (1 - SETTLED) * schedule.rounds:
        agent.model.keep_changes_for_slow_columns()
    generator, updates = learner.generator("update", turn), schedule.updates_in(turn)
    size, progress = max(1, learner.ranks.count(settings.batch)), (turn + 1) / schedule.rounds
    some_idle = (
        (agent.policy and not bound.lessons) or (agent.critic and not backups) or not agent.graph.edges
    )
    some_idle = some_idle or (learner.posterior.logits is not None and not relaxed)
    cumulative = bound.emphasis.double().cumsum(0)
    optimizer: Any = learner.optimizers()
    *networks, edges = optimizer.param_groups
    for update in range(updates):
        pace = schedule.pace(turn, update / updates)
        rate, edges_turn = settings.learning_rate * pace, relaxed and update % EDGE_TURN == EDGE_TURN - 1
        edges["lr"] = EDGE_RATE * pace * edges_turn
        for group in networks:
            group["lr"] = 0.0 if edges_turn else rate
        draws = torch.rand(size, generator=generator, device=device, dtype=torch.float64)
        rows = torch.searchsorted(cumulative, draws * cumulative[-1])
        with learner.trainer.precision_plugin.forward_context():
            loss = bound.loss(rows, progress, generator) + (backups.loss(size) if backups else 0)
        if learner.ranks.size > 1 and some_idle:
            loss = loss + 0 * sum(p.sum() for p in learner.parameters())  # DDP waits for every gradient
        learner.manual_backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        if update % DECAY_TURN == 0 and not agent.task.categorical:
            if update % (4 * DECAY_TURN) == 0:
                decay = bound.decay_rates()
            agent.model.mechanisms.shrink((-DECAY_TURN * rate * decay).exp())
        torch.clear_autocast_cache()
    if turn == schedule.rounds // 2:  # by now, a poor fit means that parents kept apart act together
        agent.model.join(bound.unexplained() > POOR_FIT)
    return bound.terms(Generator(device).manual_seed(derive(agent.config.seed, "bound", turn)))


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
