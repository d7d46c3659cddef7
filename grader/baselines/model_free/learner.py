"""Stable-Baselines3's own training loop, cut into the rounds of a run."""

from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from grader.baselines.model_free.adapter import DESIRED, FlatEnv
from grader.baselines.model_free.agent import ModelFreeAgent
from grader.baselines.model_free.algorithms import make_algorithm
from grader.core.errors import InputError
from grader.core.ranks import Ranks
from grader.core.rounds import Round, Schedule
from grader.core.seeds import derive
from grader.core.streams import global_streams
from grader.core.task import ACHIEVED
from grader.training.learner import Learner


class ModelFreeLearner(Learner):
    """The steps go to the algorithm's buffer. `replay` stays empty, so no graph or model is ever updated."""

    agent: ModelFreeAgent

    env: FlatEnv | None = None

    def open(self, schedule: Schedule, ranks: Ranks) -> None:
        agent, config = self.agent, self.agent.config
        if agent.task.goals is not None and config.reward is not None:
            raise InputError("on a goal task the model-free method learns from goals, so it takes no reward")
        for name, value in {"start": config.start, "graph.file": config.graph.file}.items():
            if value is not None:
                raise InputError(f"the model-free method has no model or graph, so it takes no {name}")
        if ranks.size > 1:
            raise InputError("the model-free method runs on one device; run several seeds side by side")
        assert self.make_env is not None
        if isinstance(env := self.make_env(), VectorEnv):
            env.close()
            raise InputError("the model-free method takes a single environment, not a vector of them")
        self.env = FlatEnv(agent.task, env, agent.goal_test, config.seed, agent.reward)
        self.env.action_space.seed(derive(config.seed, "random actions"))
        self.algorithm = make_algorithm(agent, self.env)
        self.calibrate_at = max(1, self.algorithm.learning_starts)

    def collect(self, now: Round) -> dict[str, float]:
        assert self.env is not None
        algorithm, returns = self.algorithm, self.env.returns
        steps = now.schedule.steps_by(now.index + 1) - self.experience.env_steps
        steps -= steps % algorithm.train_freq.frequency  # type: ignore[union-attr]  # it would round up
        returns.clear()
        with global_streams(now.seed("learn", shared=True)):
            algorithm.learn(steps, self._calibrate, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        self.experience.env_steps = algorithm.num_timesteps
        return {"episode_return": float(np.mean(returns))} if returns else {}

    def close(self) -> None:
        if self.env is not None:
            self.env.close()
        self.env = None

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
            self.agent.features.calibrate(rows.to(self.agent.device))
        return True
