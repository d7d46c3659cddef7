"""Stable-Baselines3's own training loop, cut into the rounds of a run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from grader.acting.streams import global_streams
from grader.agent import Agent
from grader.errors import InputError
from grader.making import EnvMaker
from grader.model_free.agent import ModelFreeAgent
from grader.model_free.algorithms import make_algorithm
from grader.model_free.view import DESIRED, View
from grader.replay import Replay
from grader.seeds import derive
from grader.task import ACHIEVED
from grader.training.learner import Learner
from grader.training.posterior import Posterior


class ModelFreeLearner(Learner):
    """The steps go to the algorithm's buffer. `replay` stays empty, so no graph or model is ever updated."""

    agent: ModelFreeAgent

    def __init__(self, agent: Agent, make: EnvMaker | None) -> None:
        task, config = agent.task, agent.config
        if make is None:
            raise InputError("the model-free method needs an environment")
        unused = {"start": config.start, "graph.file": config.graph.file}
        if task.goals is not None and config.reward is not None:
            raise InputError("on a goal task the model-free method learns from goals, so it takes no reward")
        if given := [name for name, value in unused.items() if value is not None]:
            raise InputError(f"the model-free method has no model or graph, so it takes no {given[0]}")
        empty = Replay.empty(task.factors, len(task.goal_levels))
        super().__init__(agent, Posterior(task.factors, config, None), make, empty, None)
        self.view: View | None = None

    def on_train_start(self) -> None:
        if self.trainer.world_size > 1:
            raise InputError("the model-free method runs on one device; run several seeds side by side")
        assert self.practice is not None
        env = self.practice()
        self.view = View(self.task, env, self.agent.goal_test, self.config.seed, self.agent.reward)
        if isinstance(env, VectorEnv):
            raise InputError("the model-free method takes a single environment, not a vector of them")
        self.view.action_space.seed(derive(self.config.seed, "random actions"))
        self.algorithm = make_algorithm(self.agent, self.view)
        self.calibrate_at = max(1, self.algorithm.learning_starts)

    def collect(self, turn: int) -> dict[str, float]:
        assert self.view is not None
        algorithm, returns = self.algorithm, self.view.returns
        steps = self.schedule.steps_by(turn + 1) - self.env_steps
        steps -= steps % algorithm.train_freq.frequency  # type: ignore[union-attr]  # it would round up
        returns.clear()
        with global_streams(derive(self.config.seed, "learn", turn)):
            algorithm.learn(steps, self._calibrate, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        self.env_steps = algorithm.num_timesteps
        return {"episode_return": float(np.mean(returns))} if returns else {}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """The buffer is not saved, so an unfinished run starts again, and repeats itself."""
        if len(snapshot["progress"]["history"]) >= self.schedule.rounds:
            super().restore(snapshot)

    def teardown(self, stage: str = "fit") -> None:
        if self.view is not None:
            self.view.close()
        self.view = None

    def _calibrate(self, *_: Any) -> bool:
        """Standardise the inputs before the first update, and whenever the data has doubled."""
        buffer: Any = self.algorithm.replay_buffer
        if self.algorithm.num_timesteps > self.calibrate_at:
            self.calibrate_at *= 2
            seen = {
                key: torch.tensor(
                    np.vstack([rows[: buffer.size(), 0], buffer.next_observations[key][: buffer.size(), 0]])
                )
                for key, rows in buffer.observations.items()
            }
            rows = seen["observation"]
            if DESIRED in seen:  # in hindsight, achieved goals are desired too
                rows = torch.cat([torch.cat([rows, seen[key]], 1) for key in (DESIRED, ACHIEVED)])
            self.agent.features.calibrate(rows.to(self.device))
        return True
