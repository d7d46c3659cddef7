"""A run as a LightningModule: its rounds, its optimizer, its metrics and its checkpoint."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

import pytorch_lightning as lightning
import torch
from torch import Generator
from torch.utils.data import DataLoader

from grader.core.errors import InputError
from grader.core.ranks import Ranks
from grader.core.rounds import Round
from grader.core.task import Task
from grader.data.replay import Replay
from grader.evaluation.monitor import Monitor
from grader.improvement.migration import is_outdated, migrate
from grader.runs.checkpoint import FORMAT, KEY, check_format
from grader.training.learner import Learner
from grader.training.relay import starts_children
from grader.training.resumption import refuse_changed_environment
from grader.training.schedule import plan_schedule
from grader.training.stepping import GradientSteps
from grader.training.trainer import adapt


class TrainingModule(lightning.LightningModule):
    """One training step is one whole round of the `learner`, which the `monitor` then scores.

    Attributes:
        agent: The agent that is learning.
        schedule: The run's budget.
        history: A row of metrics for each finished round, as in `metrics.csv`.
        sources: Fingerprints of the runs that this one builds on, by the setting that names each.
    """

    saved = ("history",)

    def __init__(self, learner: Learner, monitor: Monitor, sources: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.agent, self.posterior, self.learner = learner.agent, learner.posterior, learner
        self.monitor = monitor
        self.config, self.sources, self.ranks = self.agent.config, dict(sources or {}), Ranks()
        self.schedule = plan_schedule(self.config, self.agent.task, learner.experience.logged_rows)
        self.history: list[dict[str, float]] = []
        self._optimizer: torch.optim.Optimizer | None = None
        self._optimizer_state: dict[str, Any] | None = None
        self._policy_optimizer_state: dict[str, Any] | None = None

    @property
    def finished(self) -> bool:
        """Whether all rounds are done."""
        return len(self.history) >= self.schedule.rounds

    def train_dataloader(self) -> DataLoader:
        """A tick for each round. There are enough however a Trainer shares them among ranks."""
        ticks: Any = range(self.schedule.rounds * self.trainer.world_size)
        return DataLoader(ticks, batch_size=None, generator=Generator())

    def configure_callbacks(self) -> list[lightning.Callback]:
        """The only hook that comes before Lightning checks a user's own Trainer."""
        adapt(self.trainer)
        return []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parts = self.agent.model, self.agent.outcomes, self.posterior
        groups = [{"params": list(part.parameters())} for part in parts]
        decay = self.config.model.weight_decay
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=decay, fused=True)
        if self._optimizer_state is not None:
            self._optimizer.load_state_dict(self._optimizer_state)
        return self._optimizer

    def on_train_start(self) -> None:
        self.ranks = Ranks(self.global_rank, self.trainer.world_size)
        self.learner.open(self.schedule, self.ranks)
        if self.learner.actor_critic and self._policy_optimizer_state:
            self.learner.actor_critic.optimizer.load_state_dict(self._policy_optimizer_state)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        self.trainer.should_stop |= self.finished
        return -1 if self.trainer.should_stop else None

    def training_step(self, batch: Any, batch_idx: int) -> None:
        now = Round(len(self.history), self.schedule, self.config.seed, self.ranks, self.device)
        start = perf_counter()
        with torch.autocast(self.device.type, enabled=False):  # mixed precision is for the gradient steps
            metrics = self.learner.round(now, GradientSteps(self, self.ranks))
            seconds = perf_counter() - start + (self.history[-1]["train_seconds"] if self.history else 0)
            row = {
                "round": now.index + 1,
                "env_steps": self.learner.experience.env_steps,
                "train_seconds": seconds,
            }
            self.history.append(
                row | metrics | self.monitor.measure(now, self.learner.experience, self.learner.slots)
            )
        logged = {key: float(value) for key, value in self.history[-1].items()}
        self.log_dict({"step": logged["env_steps"]} | logged, batch_size=1)  # "step" is the loggers' x axis
        self.trainer.should_stop |= self.finished

    def teardown(self, stage: str = "fit") -> None:
        self.learner.close()

    def snapshot(self) -> dict[str, Any]:
        """All that is needed to go on exactly, as tensors and built-in types."""
        learner = self.learner
        return {
            "format": FORMAT,
            "agent": self.agent.to_plain(),
            "posterior": self.posterior.state_dict(),
            "optimizer": self._optimizer.state_dict() if self._optimizer else self._optimizer_state,
            "policy_optimizer": learner.actor_critic.optimizer.state_dict()
            if learner.actor_critic
            else self._policy_optimizer_state,
            "replay": learner.experience.stored.to_plain(),
            "imagined": torch.tensor(learner.plans.rows),
            "aides": learner.behaviour.state_dict(),
            "sources": self.sources,
            "progress": {name: getattr(part, name) for part in self._parts() for name in part.saved},
        }

    def resume(self, snapshot: Mapping[str, Any]) -> None:
        """`restore` a stored run, unless its environment or the runs under it have changed since."""
        check_format(snapshot)
        if Task.from_plain(snapshot["agent"]["task"]).form != self.agent.task.form:
            raise InputError(
                "that run was trained in an environment with other spaces; choose another folder"
            )
        for setting, fingerprint in snapshot.get("sources", {}).items():
            if fingerprint != self.sources.get(setting):
                raise InputError(f"the run under --{setting} has changed since; choose another --out")
        if (
            self.config.recipe.learner == "model-free"
            and len(snapshot["progress"]["history"]) < self.schedule.rounds
        ):
            return  # its buffer is not saved, so it starts again and repeats itself
        self.restore(snapshot)
        if self.learner.make_env is not None:
            rewarded = self.learner.behaviour.rewarded
            errors = [row.get("prediction_error", 0) for row in self.history[-3:] if rewarded]
            refuse_changed_environment(self.agent, self.learner.make_env, rewarded, max(errors, default=0))

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Take on a `snapshot`."""
        learner, progress = self.learner, snapshot["progress"]
        self.posterior.load_state_dict(snapshot["posterior"])
        self._optimizer_state, learner.plans.rows = snapshot["optimizer"], snapshot["imagined"].cpu().numpy()
        learner.behaviour.load_state_dict(snapshot.get("aides", {}))
        for part in self._parts():
            for name in progress.keys() & part.saved:
                setattr(part, name, progress[name])
        learner.experience.store(Replay.from_plain(snapshot["replay"]))
        self.agent.replay = learner.experience.replay
        self._policy_optimizer_state = snapshot.get("policy_optimizer")
        if is_outdated(snapshot):
            migrate(self.agent, snapshot)
            self._optimizer_state = None
            learner.plans.rows = learner.plans.rows[: None if self.agent.goal else 0]
        else:
            self.agent.restore(snapshot["agent"])

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        """After `ddp_spawn` or `ddp_fork`, Lightning brings only this back from the children."""
        weights, trainer = super().state_dict(*args, **kwargs), self._trainer
        if trainer is not None and trainer.state.finished and self._optimizer and starts_children(trainer):
            weights[KEY] = self.snapshot()
        return weights

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        if KEY in state_dict:
            self.restore(state_dict[KEY])
        return super().load_state_dict({k: v for k, v in state_dict.items() if k != KEY}, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self.snapshot()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.resume(checkpoint[KEY])

    def _parts(self) -> list[Any]:
        """Those with counters to save, each of which lists their names under `saved`."""
        return [self, self.monitor, self.learner, self.learner.experience, self.learner.graph_updates]
