"""Stable-Baselines3 trains on the goal tasks with hindsight replay."""

from itertools import product

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer

from grader.core.errors import InputError
from grader.environments.wrappers import FlatActions


@pytest.mark.parametrize("name", ["Unlock", "Chemistry", "Stack", "Crash"])
def test_hindsight_replay_trains(name):
    env = gymnasium.make(f"grader/{name}-v0")
    algorithm, env = (SAC, env) if isinstance(env.action_space, spaces.Box) else (DQN, FlatActions(env))
    sizes = {"buffer_size": 200, "learning_starts": 90, "batch_size": 32, "policy_kwargs": {"net_arch": [16]}}
    model = algorithm(
        "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=0, device="cpu", **sizes
    )
    before = torch.nn.utils.parameters_to_vector(model.policy.parameters())
    after = torch.nn.utils.parameters_to_vector(model.learn(110).policy.parameters())
    assert after.isfinite().all() and not torch.equal(before, after)
    assert model.replay_buffer.sample(256).rewards.unique().tolist() == [0, 1]  # relabelled goals are met


def test_flat_actions_number_every_combination_once():
    env = FlatActions(gymnasium.make("grader/Unlock-v0"))
    actions = [tuple(env.action(np.int64(index))) for index in range(env.action_space.n)]
    assert actions == list(product(range(4), range(2), range(2)))


def test_flat_actions_refuse_continuous_actions():
    with pytest.raises(InputError, match="needs MultiDiscrete"):
        FlatActions(gymnasium.make("grader/Crash-v0"))
