"""The world model's part of a round: gradient steps."""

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
DRIFT = 0.2  # of a standard deviation


def update_model(
    agent: Agent, posterior: Posterior, steps: Replay, now: Round, gradient_steps: GradientSteps
) -> None:
    """Train the world model and the outcomes.

    Args:
        agent: Holds the networks.
        posterior: q(G).
        steps: The real steps to learn from.
        now: The round.
        gradient_steps: Applies each loss.
    """
    config, steps = agent.config, agent.unwrapped(steps)
    relaxed = posterior.logits is not None and now.index <= now.schedule.last_graph_round
    _calibrate(agent, steps)
    changes = config.model.changes or ("slow" if relaxed or config.mode == "explore" else "all")
    if changes == "slow" and 8 * now.index <= now.schedule.rounds:
        agent.model.keep_changes_for_slow_columns()
    bound, outcomes = Bound(agent, posterior, steps, relaxed, now.progress), OutcomeLoss.of(agent)
    generator, size = now.generator("update"), max(1, now.ranks.count(config.model.batch))
    # It anneals the importance weights of prioritised sampling. The edges' gradient needs an unbiased model.
    beta = 1 if relaxed else (now.index + 1) / now.schedule.rounds

    def loss() -> Tensor:
        own = bound.loss(size, beta, generator)
        return own + outcomes(2 * size, generator) if outcomes else own

    step = gradient_steps.descend(loss, generator, agent.captures)
    # A user's own layers draw from the global generator.
    with global_streams(now.seed("dropout")), without_denormals():
        for update in range(now.updates):
            rate = config.model.learning_rate * now.rate_scale(update)
            step(rate)
            if update % DECAY_EVERY == 0 and not agent.task.categorical:
                if update % (4 * DECAY_EVERY) == 0:
                    decay = bound.decay_rates()
                agent.model.mechanisms.shrink((-DECAY_EVERY * rate * decay).exp())
            if (update + 1) % config.loop.average_every == 0:
                gradient_steps.average_weights()
    gradient_steps.average_everything()


def _calibrate(agent: Agent, steps: Replay) -> None:
    """Set the model's units from `steps`. In training they stay unless they have drifted.

    New units change what the same weights predict, so the last round's model would be easy to beat.
    """
    model, features = agent.model, agent.model.features
    shift, scale, centre, gain = model.shift, model.scale, features.centre, features.gain
    model.calibrate(*(torch.tensor(rows, device=agent.device) for rows in (steps.inputs, steps.targets)))
    steady = (
        ((model.shift - shift).abs() <= DRIFT * scale).all()
        and ((model.scale - scale).abs() <= DRIFT * scale).all()
        and ((features.gain - gain).abs() <= DRIFT * gain).all()
    )
    if steady and agent.fitted and agent.config.mode == "train":
        model.shift, model.scale, features.centre, features.gain = shift, scale, centre, gain
