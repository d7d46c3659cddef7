"""Opening a run from before checkpoint format 4, whose policy, value and reward networks no longer exist."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.control.knowledge import ROWS_AT_ONCE, Knowledge
from grader.control.model_errors import weigh_errors
from grader.core.ranks import Ranks
from grader.core.rounds import Round, Schedule
from grader.core.threads import torch_threads
from grader.improvement.actor_critic import ActorCritic
from grader.improvement.contexts import with_rests
from grader.improvement.outcome_loss import OutcomeLoss

OUTCOME_UPDATES, POLICY_UPDATES, ROUNDS = 1500, 4000, 10
GONE = ("policy.", "critic.", "reliability.", "model.lasting", "model.joined", "model.apart")


def migrate(known: Knowledge, snapshot: Mapping[str, Any]) -> None:
    """Give an agent the stored graph and world model, and fit its other networks anew from the stored steps.

    Args:
        known: An untrained agent with the run's replay, and its reward function if it has one.
        snapshot: The run's checkpoint, which is left as it is.
    """
    plain = snapshot["agent"]
    kept = {name: weight for name, weight in plain["weights"].items() if not name.startswith(GONE)}
    if "model.mechanisms.homes" in kept:
        _zero_masked_weights(kept, known.task.factors.causes.owner[known.model.features.source.cpu().numpy()])
    known.model.sharing.zero_()  # each factor keeps the network that it was stored with
    known.restore({**plain, "weights": known.state_dict() | kept})
    if not (known.fitted and len(known.replay.online())):
        return
    if known.goal is not None:
        known.goal = known.goal.upgraded(known.replay.online(), known.goal_test)
    known.set_graph(known.completed(known.model_graph))
    known.model.contexts = with_rests(known, known.replay, anew=True)
    outcomes, learns_policy = OutcomeLoss.of(known), known.policy is not None and known.has_objective
    if outcomes or learns_policy:
        warnings.warn(
            f"this run has format {snapshot['format']}, so its policy, value and reward networks are "
            "fitted anew from its stored steps. Its graph, its world model and its files stay as they are",
            stacklevel=2,
        )
    with torch_threads(known.config.threads), torch.inference_mode(False), torch.enable_grad():
        if outcomes:
            optimizer = torch.optim.AdamW(known.outcomes.parameters())
            generator = torch.Generator().manual_seed(0)
            for update in range(OUTCOME_UPDATES):
                optimizer.param_groups[0]["lr"] = 5e-3 * (1 - update / OUTCOME_UPDATES)
                outcomes(256, generator).backward()
                optimizer.step()
                optimizer.zero_grad()
        if learns_policy:
            rows, learner = len(known.replay), ActorCritic(known)
            plans = snapshot["imagined"].numpy() if known.goal and not known.reward else np.zeros((0, 0))
            schedule = Schedule(0, ROUNDS, 0, 0, 0, 0, min(POLICY_UPDATES, 3 * rows) + rows // 4)
            steps = known.replay.online().take(slice(-ROWS_AT_ONCE, None))
            forecast = known.forecast(steps.inputs)[:, : known.task.factors.state_width]
            for index in range(ROUNDS):
                learner.improve(Round(index, schedule, known.config.seed, Ranks(), known.device), plans)
                weigh_errors(known, steps, forecast)
    known.refresh()


def _zero_masked_weights(weights: dict[str, Tensor], owner: np.ndarray) -> None:
    """Three stored masks switched some of a perceptron's `weights` off. Zeros give the same predictions."""
    homes, groups, switches = (
        weights.pop(f"model.mechanisms.{name}") for name in ("homes", "groups", "switches")
    )
    homes, groups = homes[:, None, :, None], groups[:, None, None, owner]
    switches = switches[:, None, :, None]
    kept = {
        "first": (groups < 0) | (groups == homes),
        "second": homes == homes.mT,
        "last": (switches == -1) | (switches == homes.where(homes < 0, homes % 2).mT),
        "linear": (switches == -1) | (groups < 0) | (switches == groups % 2),
    }
    for name, mask in kept.items():
        weight = weights[f"model.mechanisms.{name}"]
        weights[f"model.mechanisms.{name}"] = weight * mask[: len(weight)]  # a shared layer has one copy


def is_outdated(snapshot: Mapping[str, Any]) -> bool:
    """Whether the networks in `snapshot` need `migrate`."""
    return snapshot["format"] < 4
