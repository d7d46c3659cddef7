"""The policy's and the value's part of a round: soft actor-critic (Haarnoja et al., 2018).

As in TD-MPC2 (Hansen et al., 2024), the entropy enters the policy's objective but not the backups, so a value
is a plain expected return, which a plan can end on.
"""

from collections.abc import Callable
from math import log
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from grader.control.imagination import Imagination, Trajectories
from grader.control.knowledge import ROWS_AT_ONCE, Knowledge
from grader.core.fusion import Captured, FusedLoss
from grader.core.rounds import Round
from grader.core.threads import without_denormals
from grader.improvement.backups import Backups, Source, draw_backups, highest_value, real_trajectories
from grader.models.networks import hidden_layers_in
from grader.models.policy import Policy
from grader.models.value import Value

REDRAW_EVERY, USES_OF_A_ROW = 250, 2.5  # updates between new backups, and how often each is then drawn
RESCALE_EVERY = 50
TRUSTED = 0.9  # with less trust, the model's noise may be of its own making
REPAYS_FUSING = 30_000  # updates: compiling takes some twenty seconds, and saves a millisecond in each
TEMPERATURE_RATE = 3e-3
FIRST_ENTROPY, LAST_ENTROPY = -0.25, -1.0  # the target for each continuous column over the run, in nats
CHOICE_ENTROPY = 0.4  # the target for categorical columns, as a share of the most


class ActorCritic:
    """Trains the policy and the value of `known`, which must have both, by so many `updates` in all."""

    def __init__(self, known: Knowledge, updates: int = 0) -> None:
        assert known.policy is not None and known.value is not None
        self.known, self.settings = known, known.config.policy
        self.policy, self.value = known.policy, known.value
        fuses = known.device.type == "cpu" and (
            updates >= REPAYS_FUSING if known.config.fuse is None else known.config.fuse
        )
        self.loss = FusedLoss(actor_critic_loss, fuses)
        if fuses and known.task.categorical:
            self.policy.keep_shape()
        networks = [*self.policy.parameters(), *self.value.critics.parameters()]
        groups: list[dict[str, Any]] = [
            {"params": networks},
            {"params": [self.value.log_temperatures], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, TEMPERATURE_RATE, (0.9, 0.99), weight_decay=0.01, fused=True
        )

    def improve(self, now: Round, plans: np.ndarray) -> dict[str, float]:
        """Take the gradient steps of a round.

        Args:
            now: The round.
            plans: Rows of state, goal and action from plans that reached their goals, to imitate as well.

        Returns:
            The policy's mean log-likelihood of the latest real actions, and the mean value of their states.
        """
        known, settings, generator = self.known, self.settings, now.generator("policy")
        with torch.no_grad():
            imagination = Imagination(known, known.in_bfloat16)
            real = real_trajectories(known.replay.online(), imagination.objective)
            source = Source.of(real, self._imaginable(real, imagination, now), imagination.objective)
            self.policy.encoder.calibrate(real.next_states, real.goals)
            self.value.bounds = self.value.bounds.new_tensor(
                (0, 1) if imagination.objective.goal else (-np.inf, highest_value(real, known.discount))
            )
            imitation = self._imitation(plans, generator)
        size, updates, left = max(1, now.ranks.count(settings.batch)), now.policy_updates, 1 - now.progress
        self.optimizer.param_groups[0]["lr"] = settings.learning_rate * min(1, 0.1 + left / 0.3)
        continuous = self.policy.continuous * (left * FIRST_ENTROPY + (1 - left) * LAST_ENTROPY)
        entropy = self.value.shift.new_tensor(
            [continuous, CHOICE_ENTROPY * sum(map(log, self.policy.levels))]
        )
        stretch = -(-updates // max(1, round(updates / REDRAW_EVERY)))

        def step(batch: Backups) -> None:
            noise = torch.randn(
                size + size // 8, self.policy.continuous, generator=generator, device=known.device
            )
            self.loss.backward(self.policy, self.value, batch, noise, entropy)
            if imitation is not None:
                imitation(size).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.value.follow(settings.target_rate)

        learn = Captured(step, generator, known.captures, self.optimizer)
        networks = self.policy.network, self.value.critics, self.value.targets
        with (
            without_denormals(),
            hidden_layers_in(torch.bfloat16 if known.in_bfloat16 else torch.float32, *networks),
        ):
            for update in range(updates):
                if update % stretch == 0:
                    count = int(stretch * size / USES_OF_A_ROW)
                    backups = draw_backups(source, imagination, count, generator)
                if update % RESCALE_EVERY == 0:
                    self._rescale(backups.sample(512, generator), now)
                    has_paid = bool(self.value.scale)
                if has_paid:
                    learn(backups.sample(size, generator))
                if (update + 1) % known.config.loop.average_every == 0:
                    now.ranks.average([*self.policy.parameters(), *self.value.parameters()])
        moments = [
            moment for state in self.optimizer.state.values() for moment in state.values() if moment.dim()
        ]
        now.ranks.average([*self.policy.parameters(), *self.value.parameters(), *moments])
        with torch.no_grad():
            latest = known.replay.online().take(slice(-512, None))
            features, choice = imagination.choice(
                known.as_tensor(latest.states), known.as_tensor(latest.goals)
            )
            likelihood = self.policy.log_likelihood(choice, known.as_tensor(latest.actions))
            return {
                "log_policy": float(likelihood.mean()),
                "value": float(self.value(features, choice).mean()),
            }

    def _imaginable(self, real: Trajectories, imagination: Imagination, now: Round) -> Tensor:
        """Which `real` steps imagined trajectories may start from. The ranks share out the work."""
        known, generator = self.known, now.generator("steady")
        own = [
            part.tensor_split(now.ranks.size)[now.ranks.rank]
            for part in (real.states, real.actions, real.goals)
        ]
        sure = imagination.is_sure(torch.cat(own[:2], 1))
        if known.trust < TRUSTED and self.value.scale and not known.task.categorical:
            batches = zip(*(part.split(ROWS_AT_ONCE) for part in own), strict=True)
            sure &= torch.cat(
                [
                    imagination.is_steady(states, actions, goals, generator)
                    for states, actions, goals in batches
                ]
            )
        return torch.cat(now.ranks.gather(sure.cpu())).to(known.device)

    @torch.no_grad()
    def _rescale(self, batch: Backups, now: Round) -> None:
        choice = self.policy.choice(batch.next_features, batch.allowed[:, 1] if self.known.masks else None)
        wanted = batch.reward + batch.discount * self.value(batch.next_features, choice)
        # All ranks must keep the same units, for their weights to be averaged.
        self.value.rescale(torch.cat(now.ranks.gather(wanted.cpu())).to(wanted.device))

    def _imitation(self, plans: np.ndarray, generator: Generator) -> Callable[[int], Tensor] | None:
        """Minus the policy's log-likelihood of a batch of the plans' actions, as a function of its size."""
        if not len(plans) or not self.settings.imitation:
            return None
        width, goal_width = self.known.task.factors.state_width, len(self.known.task.goal_levels)
        states, goals, actions = self.known.as_tensor(plans).tensor_split([width, width + goal_width], 1)
        features = self.policy.encoder(states, goals)

        def loss(size: int) -> Tensor:
            rows = torch.randint(len(actions), (size,), generator=generator, device=actions.device)
            likelihood = self.policy.log_likelihood(self.policy.choice(features[rows]), actions[rows])
            return -self.settings.imitation * likelihood.mean()

        return loss


def actor_critic_loss(policy: Policy, value: Value, batch: Backups, noise: Tensor, entropy: Tensor) -> Tensor:
    """The critics', the policy's and the temperatures' losses, which share no gradient.

    One pass of the targets over the next states gives both the backups and the policy's objective. A few
    first states go with them, since an episode's start is never a next state.

    Args:
        policy: The actor.
        value: The critics.
        batch: The backups.
        noise: Standard normal, [the backups and those first states, continuous action columns].
        entropy: The targets for the continuous and the categorical columns.

    Returns:
        Their sum.
    """
    rows, firsts = len(batch.reward), len(noise) - len(batch.reward)
    features = torch.cat([batch.next_features, batch.features[:firsts]])
    allowed = torch.cat([batch.allowed[:, 1], batch.allowed[:firsts, 0]]) if batch.allowed.shape[2] else None
    choice = policy.choice(features, allowed)
    drawn = choice.mean + choice.log_std.exp() * noise
    values = value.cautious(features, drawn.tanh(), choice.log_chances.exp())
    entropies = choice.entropies(drawn)
    policy_loss = -values.mean() - (value.log_temperatures.detach().exp() * entropies).sum()
    temperature_loss = (value.log_temperatures * (entropies.detach() - entropy)).sum()

    wanted = batch.reward + batch.discount * value.in_rewards(values.detach()[:rows])
    taken = batch.indices[..., None] == torch.arange(choice.log_chances.shape[2], device=features.device)
    estimates = value.twins(batch.features, batch.numbers, taken.float(), value.critics)
    return (estimates - (wanted - value.shift) / value.scale).square().mean() + policy_loss + temperature_loss
