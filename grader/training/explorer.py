"""Task-agnostic causal exploration, as the same round with another way to act and no reward."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import torch

from grader.agent import Agent
from grader.exploration.change import ChangeWatch
from grader.exploration.curious import curious_planner
from grader.exploration.losses import RowLosses, Rows, surprise_and_gain
from grader.exploration.masking import MaskedModel
from grader.exploration.selection import select
from grader.graph import Graph
from grader.making import EnvMaker
from grader.replay import Replay
from grader.seeds import derive
from grader.training.collector import Collector, Harvest
from grader.training.learner import Learner
from grader.training.posterior import FEWEST_ROWS, Posterior
from grader.training.yardstick import Yardstick

HELD_OUT_TURN, MOST_HELD_OUT = 10, 1024  # every tenth step is held out
EXPLORED_GROWTH = 4  # the graph is updated whenever the data has grown by this much, and once near the end


class Explorer(Learner):
    """Steps are numbered as they were taken. Each state column learns from the step in `since` on."""

    rewarded = False
    progress = (*Learner.progress, "since", "graphs", "discovery_seconds")

    def __init__(
        self,
        agent: Agent,
        posterior: Posterior,
        make: EnvMaker,
        logged: Replay,
        yardsticks: dict[int, Yardstick],
    ) -> None:
        super().__init__(agent, posterior, make, logged, yardsticks[0].truth)
        self.settings, self.yardsticks = agent.config.explore, yardsticks
        self.since = [-len(logged)] * self.task.factors.state_width
        self.graphs: list[dict[str, Any]] = []  # each new graph, with the step at which it came
        self.discovery_seconds = 0.0
        self._saved_aides: Mapping[str, Any] = {}

    @cached_property
    def aides(self) -> dict[str, Any]:
        """What serves exploring alone. Each rank keeps its own copy, fed with the same pooled steps."""
        aides: dict[str, Any] = {"watch": ChangeWatch(self.task.states.width)}
        if self.settings.explorer == "learned":
            from grader.model_free.explorers import learned_explorer  # needs an extra

            aides["explorer"] = learned_explorer(self.agent)
        if self.config.method in ("cid", "cdl"):
            aides["masked"] = MaskedModel(self.agent, actions_only=self.config.method == "cid")
        for name, state in self._saved_aides.items():
            aides[name].load_state_dict(state)
        return aides

    def act(self, collector: Collector, turn: int, steps: int, seed: int) -> tuple[Harvest, np.ndarray]:
        agent, generator, share = self.agent, self.generator("plan", turn), self.config.loop.random_actions
        choose = random = agent.random_chooser(generator)
        learned = self.aides.get("explorer")
        if not agent.fitted or self.settings.explorer == "random":
            share = 1
        elif learned:
            choose = learned.chooser(generator)
            share = share if self.task.actions.levels.any() else 0  # PPO must draw its own actions
        else:
            choose = curious_planner(agent, generator)
        return collector.collect(steps, choose, random, share, seed), self.imagined

    def take_in(self, fresh: Replay, turn: int) -> dict[str, float]:
        if self.task.goals is not None:
            self.success_ends_episode = bool(np.nansum(self.replay.targets[:, -1]))
        self.test_model(fresh)
        learned, metrics = self.aides.get("explorer"), dict[str, float]()
        if not self.agent.fitted:
            if learned:
                learned.calibrate(fresh)
            return {}
        if learned:
            rewards, metrics = self._intrinsic_rewards(self._tensors(fresh))
            learned.learn(self.replay, rewards, derive(self.config.seed, "explorer", turn))
        if self.settings.forget:  # rank 0's verdict holds, since devices may round differently
            changed = self.aides["watch"].changed(self.agent.view(), self._tensors(self._valid()), len(fresh))
            for column in (changed := self.ranks.gather(changed)[0]):
                self.since[column], self.rows_at_graph = self.env_steps - len(fresh), 0
            metrics["changed_columns"] = len(changed)
        return metrics

    def training_rows(self, turn: int) -> Replay:
        """The held-out steps join in once no later reward or graph can depend on them."""
        rewarding = self.settings.explorer == "learned" and self.config.method != "cdl" and self.settings.beta
        return self._valid(held_out=False if rewarding and turn < self.schedule.last_graph_turn else None)

    def update_graph(self, turn: int) -> None:
        if masked := self.aides.get("masked"):
            updates, rate = self.schedule.updates_in(turn), self.config.model.learning_rate
            rates = [rate * self.schedule.pace(turn, done / updates) for done in range(updates)]
            masked.learn(
                self._tensors(self._valid(held_out=False)), rates, self.shared_generator("mask", turn)
            )
        super().update_graph(turn)

    def discover(self, previous: Graph, turn: int) -> Graph:
        start = perf_counter()
        if masked := self.aides.get("masked"):
            found = masked.graph(self._tensors(self._valid(held_out=True)), self.settings.threshold)
            nodes = self.task.factors.select({*previous.causes, *previous.effects})
            graph = self.posterior.obeying_rules(self.ranks.gather(found)[0], nodes)
        else:
            graph = self.posterior.by_evidence(self._selected(turn), previous, self.device, self.ranks)
        self.discovery_seconds += perf_counter() - start
        return graph

    def measure(self, done: int) -> dict[str, float]:
        agent = self.agent
        yardstick = self.yardsticks[self._stage()]
        self.truth, metrics = yardstick.truth, {"discovery_seconds": self.discovery_seconds}
        if agent.fitted:
            metrics["prediction_error"] = yardstick.error(agent)
            edges = sorted(map(list, agent.graph.edges))
            if not self.graphs or self.graphs[-1]["edges"] != edges:
                self.graphs.append({"env_steps": self.env_steps, "edges": edges})
        if yardstick.noise_floor is not None:
            metrics["noise_floor"] = float(yardstick.noise_floor)
        if done == self.schedule.rounds or self.schedule.episodes_after(done):
            self.learn_goal(agent.goal_test)  # for zero-shot use; the next round starts without it
            agent.refresh()
        return super().measure(done) | metrics

    def findings(self) -> dict[str, Any]:
        changes = sorted({step for step in self.since if step > 0})
        own = {"stage": self._stage(), "changed_at": changes}
        return super().findings() | {key: value for key, value in own.items() if value}

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"aides": {name: aide.state_dict() for name, aide in self.aides.items()}}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        super().restore(snapshot)
        self._saved_aides = snapshot["aides"]  # they are made once the device is known

    def _stage(self) -> int:
        taken = max((slot["steps"] for slot in self.slots.values()), default=0)
        return max(step for step in self.yardsticks if not step or step < taken)

    def _intrinsic_rewards(self, fresh: Rows) -> tuple[np.ndarray, dict[str, float]]:
        settings = self.settings
        if self.config.method == "cdl":
            return self.aides["masked"].advantage(fresh).cpu().numpy(), {}
        held_out = self._valid(held_out=True).take(slice(-MOST_HELD_OUT, None) if settings.beta else slice(0))
        losses, rate = RowLosses(self.agent.view(), settings.surprise), self.config.model.learning_rate
        surprise, gain = surprise_and_gain(losses, fresh, self._tensors(held_out), rate)
        terms = {"reward_surprise": settings.eta * surprise, "reward_gain": settings.beta * gain}
        rewards = torch.stack([*terms.values()]).sum(0).cpu().numpy()
        return rewards, {name: float(term.abs().mean()) for name, term in terms.items()}

    def _selected(self, turn: int) -> Replay:
        settings, rows = self.settings, self._valid()
        kind = settings.selection or ("gradient" if self.config.discovery.method == "kci" else "none")
        count = max(FEWEST_ROWS, round(settings.rows * (len(rows) if settings.rows < 1 else 1)))
        if kind == "none" or count >= len(rows):
            return rows
        kind = kind if self.agent.fitted else "uniform"
        losses = RowLosses(self.agent.view(), self.config.model.loss)
        chosen = select(kind, count, losses, self._tensors(rows), self.shared_generator("rows", turn))
        return rows.take(chosen.cpu().numpy())

    def _valid(self, held_out: bool | None = None) -> Replay:
        """The replay without what came before a change: all of it, or the part held out or not."""
        replay, numbers = self.replay, self.trusted + self.env_steps - len(self.steps)
        stale = numbers[:, None] < self.since
        if stale.any():
            unknown = np.pad(stale, [(0, 0), (0, 2)])
            replay = replace(replay, targets=np.where(unknown, np.nan, replay.targets))
        kept = numbers >= min(self.since[: self.task.states.width])
        if held_out is not None:
            kept &= (numbers % HELD_OUT_TURN == HELD_OUT_TURN - 1) == held_out
        return replay if kept.all() else replay.take(kept)

    def _nodes(self, online: Replay) -> set[str]:
        """Only the reward could tell a goal task's failures from successes, so its endings are left out."""
        reward, terminated = (factor.name for factor in self.task.factors.outcome)
        ends = self.task.goals is None and online.targets[:, -1].any()
        return super()._nodes(online) - {reward} - (set() if ends else {terminated})

    def _graph_is_due(self, turn: int, rows: int) -> bool:
        if self.config.graph.every or self.task.categorical:  # there, rare events count and it is cheap
            return super()._graph_is_due(turn, rows)
        if not turn and self.config.graph.file:
            return False
        origin = max(self.since) + self.logged_rows  # rows before the latest change
        left = self.schedule.steps_by(self.schedule.last_graph_turn + 1) - self.env_steps
        grown = rows - origin >= EXPLORED_GROWTH * (self.rows_at_graph - origin)
        return turn == self.schedule.last_graph_turn or (grown and not 0 < left < (rows - origin) / 2)

    def _tensors(self, steps: Replay) -> Rows:
        return self.agent.as_tensor(steps.inputs.T), self.agent.as_tensor(steps.targets.T)
