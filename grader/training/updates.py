"""The world model's part of a round: gradient steps on the bound."""

import torch
from torch import Tensor

from grader.agent import Agent
from grader.core.rounds import Round
from grader.core.streams import global_streams
from grader.core.threads import without_denormals
from grader.data.replay import Replay
from grader.improvement.outcome_loss import OutcomeLoss
from grader.training.bound import Bound
from grader.training.posterior import Posterior
from grader.training.stepping import GradientSteps

DECAY_EVERY = 8  # updates between steps of weight decay
EDGES_EVERY = 4  # with the gradient posterior, every fourth update moves the edges
POOR_FIT = 0.5  # a share of variance


def update_model(
    agent: Agent, posterior: Posterior, steps: Replay, now: Round, gradient_steps: GradientSteps
) -> dict[str, float]:
    """Train the world model, the outcomes and, under `graph.update gradient`, the edges.

    Args:
        agent: Holds the networks.
        posterior: q(G).
        steps: The real steps to learn from.
        now: The round.
        gradient_steps: Applies each loss.

    Returns:
        The log-likelihood and the KL divergence afterwards, for each step.
    """
    config, steps = agent.config, agent.unwrapped(steps)
    relaxed = posterior.logits is not None and now.index <= now.schedule.last_graph_round
    agent.model.calibrate(
        *(torch.tensor(rows, device=agent.device) for rows in (steps.inputs, steps.targets))
    )
    changes = config.model.changes or ("slow" if relaxed or config.mode == "explore" else "all")
    if changes == "slow" and 8 * now.index <= now.schedule.rounds:
        agent.model.keep_changes_for_slow_columns()
    bound, outcomes = Bound(agent, posterior, steps, relaxed), OutcomeLoss.of(agent)
    generator, size = now.generator("update"), max(1, now.ranks.count(config.model.batch))
    beta = (now.index + 1) / now.schedule.rounds  # anneals the importance weights of prioritised sampling

    def loss() -> Tensor:
        own = bound.loss(size, beta, generator)
        return own + outcomes(2 * size, generator) if outcomes else own

    with (
        global_streams(now.seed("dropout")),
        without_denormals(),
    ):  # a user's own layers draw from the global generator
        for update in range(now.updates):
            scale, moves_edges = now.rate_scale(update), relaxed and update % EDGES_EVERY == EDGES_EVERY - 1
            rate = config.model.learning_rate * scale
            gradient_steps.step(
                loss, 0.0 if moves_edges else rate, config.graph.learning_rate * scale * moves_edges
            )
            if update % DECAY_EVERY == 0 and not agent.task.categorical:
                if update % (4 * DECAY_EVERY) == 0:
                    decay = bound.decay_rates()
                agent.model.mechanisms.shrink((-DECAY_EVERY * rate * decay).exp())
            if (update + 1) % config.loop.average_every == 0:
                gradient_steps.average_weights()
    gradient_steps.average_everything()
    if now.index == now.schedule.rounds // 2:  # by now, a poor fit means that parents kept apart act together
        agent.model.join(bound.unexplained() > POOR_FIT)
    return bound.terms(now.generator("bound", shared=True))
