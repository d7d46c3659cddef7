"""An agent that is one Stable-Baselines3 network, with no graph and no world model."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import dqn, sac
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from grader.agent import Agent
from grader.baselines.model_free import adapter
from grader.config import Config
from grader.control.goals import Goal
from grader.control.situations import Chooser, Situation
from grader.core.errors import InputError
from grader.core.seeds import derive
from grader.core.task import Task
from grader.models.features import Features
from grader.rollout.flat_actions import action_rows, action_space

LEARNING_RATE, WIDTH = 1e-3, 128


class Inputs(BaseFeaturesExtractor):
    """The observation and the desired goal, one-hot or standardised as for the causal policy."""

    def __init__(self, space: spaces.Dict, features: Features) -> None:
        super().__init__(space, len(features))
        self.features = features

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        columns = torch.cat([parts[key] for key in ("observation", adapter.DESIRED) if key in parts], 1)
        return self.features(columns.T).T


class ModelFreeAgent(Agent):
    """An agent that acts by its `network` alone. It has no world model, so `fitted` stays false."""

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.features = Features(np.concatenate([task.states.levels, task.goal_levels]))
        actions = action_space(task.actions)
        kind: Any = dqn.MultiInputPolicy if isinstance(actions, spaces.Discrete) else sac.MultiInputPolicy
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive(config.seed, "weights"))
            self.network = kind(
                adapter.observation_space(task),
                actions,
                lambda _: LEARNING_RATE,
                net_arch=[WIDTH] * 2,
                features_extractor_class=Inputs,
                features_extractor_kwargs={"features": self.features},
                optimizer_kwargs={"fused": True},
            ).train()  # Lightning warns of modules in eval mode

    def chooser(self, seed: int, plan: bool = True, aim: Goal | None = None) -> Chooser:
        if aim is not None:
            raise InputError("a model-free agent knows only the task's own goals, not a stated one")

        def choose(situations: Sequence[Situation]) -> np.ndarray:
            states, goals = np.array([s.state for s in situations]), np.array([s.goal for s in situations])
            chosen, _ = self.network.predict(adapter.observe(self.task, states, goals), deterministic=True)
            return action_rows(self.task.actions, chosen)

        return choose

    def forecast(self, inputs: np.ndarray) -> NoReturn:
        raise InputError("a model-free agent has no world model, so it cannot predict")

    def export(self, path: Any = None) -> NoReturn:
        raise InputError("a model-free agent has no causal policy; its own network is agent.network")

    def __repr__(self) -> str:
        return f"<Agent: model-free, {'DQN' if self.task.actions.levels.any() else 'SAC'}>"
