"""GRADER's alternation as a LightningModule. One training step is one whole round."""

from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from torch import Generator
from torch.utils.data import DataLoader

from grader.acting.goal_test import GoalTest
from grader.acting.goals import Goal
from grader.agent import Agent
from grader.errors import InputError
from grader.graph import Graph
from grader.making import EnvMaker
from grader.replay import Replay
from grader.runs.checkpoint import FORMAT, KEY, check_format
from grader.seeds import derive
from grader.task import ACHIEVED, Task
from grader.training import choosers, lessons
from grader.training.collector import Collector, Harvest
from grader.training.descent import descend
from grader.training.posterior import Posterior
from grader.training.ranks import Ranks
from grader.training.resumption import refuse_changed_environment
from grader.training.schedule import Schedule
from grader.training.scoring import score_phases
from grader.training.values import STATES, Backups

GROWTH = 4 / 3  # the graph is updated whenever the data has grown by this much
OFFLINE_SHARE = 0.25  # of the steps, the random ones from which the offline method takes its graph
WARM_ROWS = 1000  # before this, a new edge learns faster from random weights than from none
IMAGINED_LESSONS = 30_000


class Learner(lightning.LightningModule):
    """Collects from the environments, updates the graph, then updates the model and the policy.

    Every random stream follows from the seed and the round, and all ranks hold the same replay, graph and
    weights. `truth` only scores the graph.
    """

    rewarded = True
    progress: tuple[str, ...] = (
        "history",
        "slots",
        "env_steps",
        "rows_at_graph",
        "success_ends_episode",
        "longest_episode",
        "outliers",
    )

    def __init__(
        self, agent: Agent, posterior: Posterior, make: EnvMaker | None, logged: Replay, truth: Graph | None
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.agent, self.posterior, self.make, self.truth = agent, posterior, make, truth
        self.config, self.task = agent.config, agent.task
        self.practice: Callable[[], Any] | None = make and partial(make, "train")
        self.schedule = Schedule.of(self.config, self.task, len(logged))
        self.logged_rows, self.longest_episode = len(logged), 0
        self.outliers: list[dict[str, int]] = []
        self.sources: dict[str, str] = {}  # fingerprints of the runs that this one builds on
        self.store(logged)
        self.imagined = np.zeros(
            (0, len(self.task.factors.causes.levels) + len(self.task.goal_levels)), np.float32
        )
        self.history: list[dict[str, float]] = []  # a row of metrics for each finished round
        self.slots: dict[int, dict[str, Any]] = {}
        self.env_steps = self.rows_at_graph = 0
        self.success_ends_episode = True
        self.ranks = Ranks()
        self._collector: Collector | None = None
        self._optimizer_state: dict[str, Any] | None = None

    @property
    def finished(self) -> bool:
        return len(self.history) >= self.schedule.rounds

    @property
    def replay(self) -> Replay:
        return self.agent.replay

    def store(self, steps: Replay) -> None:
        """Keep all of `steps`, and learn from those without an outlier. Later steps may clear a suspect."""
        self.steps = steps
        faulty = steps.outliers(self.task.factors)
        self.trusted = np.flatnonzero(~faulty)
        self.agent.replay = steps.take(self.trusted) if faulty.any() else steps
        self.outliers = [
            {"row": row, "episode": int(steps.episodes[row]), "step": int(steps.elapsed[row])}
            for row in np.flatnonzero(faulty).tolist()
        ]

    @property
    def _goal_test(self) -> GoalTest | None:
        """The test is the task's reward, so only a rewarded learner may ask it."""
        return self.agent.goal_test if self.rewarded else None

    @property
    def _can_plan(self) -> bool:
        """A model fitted to a log alone knows no reward and no goal."""
        return self.agent.fitted and self.history[-1]["env_steps"] > 0

    def train_dataloader(self) -> DataLoader:
        """A tick for each round; there are enough however a Trainer shares them among ranks."""
        ticks: Any = range(self.schedule.rounds * self.trainer.world_size)
        return DataLoader(ticks, batch_size=None, generator=Generator())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [
            {"params": list(part.parameters())}
            for part in (self.agent.model, self.agent.policy, self.agent.critic, self.posterior)
            if part
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.01, fused=True)
        if self._optimizer_state is not None:
            self._optimizer.load_state_dict(self._optimizer_state)
        return self._optimizer

    def on_train_start(self) -> None:
        self.ranks = Ranks(self.global_rank, self.trainer.world_size)
        if self.practice is not None:
            self._collector = Collector(
                self.task,
                self.practice,
                self.schedule.envs,
                self.config.seed,
                self.ranks,
                self.slots,
                self._goal_test,
                self.rewarded,
                self.longest_episode,
            )
            if (
                size := self._collector.rollout.envs.size
            ) > self.config.steps > 0 and self._collector.rollout.envs.in_lockstep:
                raise InputError(f"one step of {size} environments is more than {self.config.steps} steps")

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        self.trainer.should_stop |= self.finished
        return -1 if self.trainer.should_stop else None

    def training_step(self, batch: Any, batch_idx: int) -> None:
        turn, start = len(self.history), perf_counter()
        with torch.autocast(self.device.type, enabled=False):  # mixed precision is for the gradient steps
            metrics = self.collect(turn)
            if len(self.replay) and self.config.learns:
                backups = self._backups(turn)  # while the weights still suit the graph
                self.update_graph(turn)
                metrics |= self.update_networks(turn, backups)
            seconds = perf_counter() - start + (self.history[-1]["train_seconds"] if turn else 0)
            metrics = {"round": turn + 1, "env_steps": self.env_steps, "train_seconds": seconds} | metrics
            self.history.append(metrics | self.measure(turn + 1))
        # Lightning's loggers take the key "step" as their x axis.
        self.log_dict(
            {"step": float(self.env_steps)} | {k: float(v) for k, v in self.history[-1].items()}, batch_size=1
        )
        self.trainer.should_stop |= self.finished

    def teardown(self, stage: str = "fit") -> None:
        if self._collector is not None:
            self._collector.close()
        self._collector = None

    def collect(self, turn: int) -> dict[str, float]:
        """Act in every rank's environments, and pool the steps."""
        if self._collector is None:
            return {}
        steps = self.ranks.count(self.schedule.steps_by(turn + 1) - self.env_steps)
        seed = derive(self.config.seed, "collect", turn, self.ranks.rank)
        harvests, dreams = zip(*self.ranks.gather(self.act(self._collector, turn, steps, seed)), strict=True)

        fresh = Replay.join([harvest.steps for harvest in harvests])
        self.env_steps += len(fresh)
        self.store(Replay.join([self.steps, fresh]).take(slice(-self.config.loop.replay, None)))
        fresh = self.replay.take(self.trusted >= len(self.steps) - len(fresh))
        self.longest_episode = max(self.longest_episode, *(harvest.longest for harvest in harvests))
        kept = IMAGINED_LESSONS if self.task.goals else len(self.replay) // 10
        self.imagined = np.concatenate([self.imagined, *dreams])[-max(1, kept) :]
        self.success_ends_episode &= not any(harvest.went_on_after_success for harvest in harvests)
        for harvest in harvests:
            self.slots |= harvest.slots
        returns = [value for harvest in harvests for value in harvest.returns]
        metrics = {"episode_return": float(np.mean(returns))} if returns and self.rewarded else {}
        return metrics | (self.take_in(fresh, turn) if len(fresh) else {})

    def act(self, collector: Collector, turn: int, steps: int, seed: int) -> tuple[Harvest, np.ndarray]:
        """This rank's steps, and lessons for the policy from plans in the model."""
        agent, generator, share = self.agent, self.generator("plan", turn), self.config.loop.random_actions
        random, imagined = agent.random_chooser(generator), self.imagined[:0]
        if not self._can_plan or self._gathering_offline(turn):
            return collector.collect(steps, random, random, 1, seed), imagined
        if self._groping(turn):
            imitator = choosers.imitator(agent, self.replay, random)
            return collector.collect(steps, imitator, random, share, seed), imagined
        explorer = choosers.explorer(agent, self.replay, turn / self.schedule.rounds, generator)
        harvest = collector.collect(steps, choosers.roaming(agent, explorer), random, share, seed)
        if agent.policy is not None:
            imagined = lessons.from_imagination(
                agent, self.replay, explorer, steps, np.random.default_rng(seed)
            )
        return harvest, imagined

    def take_in(self, fresh: Replay, turn: int) -> dict[str, float]:
        """Use the round's steps, which end the replay, while the model has not yet learned from them."""
        forecast = self.test_model(fresh)
        return (
            {}
            if forecast is None
            else {"prediction_error": float(self.agent.prediction_errors(fresh, forecast).mean())}
        )

    def training_rows(self, turn: int) -> Replay:
        return self.replay

    def learn_goal(self, test: GoalTest | None) -> None:
        online, width = self.replay.online(), self.task.factors.state_width
        if self.task.goals is not None and len(online):
            states = np.concatenate([online.inputs[:, :width], online.targets[:, :width]])
            levels = self.task.factors.effects.levels[:width]
            goal = Goal.learn(states, online.goals, levels, test, self.success_ends_episode)
            self.agent.goal = goal.with_learned_test(online, test, self.agent.goal)

    def update_graph(self, turn: int) -> None:
        agent, task, online = self.agent, self.task, self.replay.online()
        self.learn_goal(self._goal_test)
        nodes = task.factors.select(self._nodes(online))
        if ACHIEVED in nodes.causes.names:
            self.store(self.steps.online())  # a log does not record it
        graph, rows = agent.graph.over(nodes), self.env_steps + self.logged_rows
        if self.posterior.logits is not None:
            graph = self.posterior.by_gradient(nodes)
        elif graph.effects != agent.graph.effects or self._graph_is_due(turn, rows):
            graph = self.discover(graph, turn)
            self.rows_at_graph = rows
            if agent.fitted and rows > WARM_ROWS:
                agent.model.forget_absent()
        agent.set_graph(graph)

    def discover(self, previous: Graph, turn: int) -> Graph:
        return self.posterior.by_evidence(self.replay, previous, self.device, self.ranks)

    def update_networks(self, turn: int, backups: Backups | None) -> dict[str, float]:
        agent = self.agent
        terms = descend(self, turn, backups)
        agent.fitted = True
        agent.learn_masks()
        if self.posterior.logits is not None:
            nodes = self.task.factors.select(self._nodes(self.replay.online()))
            agent.set_graph(self.posterior.by_gradient(nodes))
        agent.refresh()
        return terms

    def measure(self, done: int) -> dict[str, float]:
        """Score the graph and, in some rounds, the agent. Nothing here reaches the learning."""
        agent = self.agent
        metrics: dict[str, float] = {"edges": len(agent.graph.edges)} if agent.fitted else {}
        if agent.fitted and self.truth is not None:
            metrics |= {key: agent.graph.compare(self.truth)[key] for key in ("shd", "f1")}
        if self.make is not None and not agent.aimless and (episodes := self.schedule.episodes_after(done)):
            metrics |= score_phases(
                agent, self.make, episodes, done == self.schedule.rounds, self.ranks, self.longest_episode
            )
        return metrics

    def findings(self) -> dict[str, Any]:
        """What the summary holds besides the last round's metrics."""
        return {"outliers": self.outliers} if self.outliers else {}

    def snapshot(self) -> dict[str, Any]:
        """All that is needed to go on exactly, as tensors and built-in types."""
        return {
            "format": FORMAT,
            "agent": self.agent.to_plain(),
            "posterior": self.posterior.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "replay": self.steps.to_plain(),
            "sources": self.sources,
            "imagined": torch.tensor(self.imagined),
            "progress": {name: getattr(self, name) for name in self.progress},
        }

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        check_format(snapshot)
        if Task.from_plain(snapshot["agent"]["task"]).form != self.task.form:
            raise InputError(
                "that run was trained in an environment with other spaces; choose another folder"
            )
        for setting, fingerprint in snapshot.get("sources", {}).items():
            if fingerprint != self.sources.get(setting):
                raise InputError(f"the run under --{setting} has changed since; choose another --out")
        self.agent.restore(snapshot["agent"])
        self.posterior.load_state_dict(snapshot["posterior"])
        self._optimizer_state = snapshot["optimizer"]
        self.imagined = snapshot["imagined"].cpu().numpy()
        for name in snapshot["progress"].keys() & self.progress:
            setattr(self, name, snapshot["progress"][name])
        self.store(Replay.from_plain(snapshot["replay"]))
        if self.practice is not None:
            errors = [row.get("prediction_error", 0) for row in self.history[-3:]] if self.rewarded else []
            refuse_changed_environment(self.agent, self.practice, self.rewarded, max(errors, default=0))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self.snapshot()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.restore(checkpoint[KEY])

    def _backups(self, turn: int) -> Backups | None:
        agent, generator = self.agent, self.generator("value", turn)
        if agent.critic is None or not self._can_plan:
            return None
        inputs = agent.as_tensor(self.replay.inputs)
        controller = agent.controller(agent.simulator(), generator)
        return Backups(agent.critic, controller, inputs, self.ranks.count(STATES), generator)

    def _nodes(self, online: Replay) -> set[str]:
        """The declared factors, and those of the others that this task turns out to need."""
        task, goal = self.task, self.agent.goal
        reward, terminated = (factor.name for factor in task.factors.outcome)
        nodes = set(task.declared.causes.names)
        if goal is not None and goal.columns.max() >= task.states.width:
            nodes.add(ACHIEVED)
        if len(online) and task.goals is None:
            nodes |= {terminated} if self.agent.reward else {reward, terminated}
        return nodes | ({terminated} if online.targets[:, -1].any() else set())

    def _gathering_offline(self, turn: int) -> bool:
        return self.config.method == "offline" and turn < OFFLINE_SHARE * self.schedule.rounds

    def _groping(self, turn: int) -> bool:
        return 2 * turn < self.schedule.rounds and choosers.is_groping(self.agent, self.replay)

    def _graph_is_due(self, turn: int, rows: int) -> bool:
        if self.config.method == "offline":
            return self._gathering_offline(turn) and not self._gathering_offline(turn + 1)
        every, last = self.config.graph.every, turn == self.schedule.rounds - 1
        due = turn % every == 0 if every else rows >= GROWTH * self.rows_at_graph or self._groping(turn)
        return rows > self.rows_at_graph and (due or last)

    def test_model(self, steps: Replay) -> np.ndarray | None:
        """Forecast steps that the model has not learned from, and note where it can be relied on."""
        agent, width = self.agent, self.task.factors.state_width
        inputs, after = (
            torch.tensor(a, device=agent.device) for a in (steps.inputs, steps.targets[:, :width])
        )
        forecast = agent.forecast(inputs)[:, :width] if agent.fitted else None
        agent.reliability.record(inputs.T, after.T, None if forecast is None else forecast.T)
        return None if forecast is None else forecast.cpu().numpy()

    def generator(self, purpose: str, turn: int) -> Generator:
        return Generator(self.device).manual_seed(derive(self.config.seed, purpose, turn, self.ranks.rank))

    def shared_generator(self, purpose: str, turn: int) -> Generator:
        """The same on every rank."""
        return Generator(self.device).manual_seed(derive(self.config.seed, purpose, turn))
