"""SAC and DQN, set for budgets of hundreds to tens of thousands of steps."""

from typing import Any

from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import DictReplayBufferSamples

from grader.baselines.model_free.adapter import FlatEnv
from grader.baselines.model_free.agent import LEARNING_RATE, ModelFreeAgent
from grader.rollout.episodes import ENDLESS_STEPS

BATCH, LONGEST_WARM_UP = 128, 1000
LONG_EPISODE = 1000  # the steps that are assumed where there is no time limit
TARGET_UPDATES = 200  # gradient steps between copies of DQN's target network
FEWEST_TARGETS = 30  # a reward travels back one step with each copy
EXPLORING_SHARE, LAST_EPSILON = 0.5, 0.1


class Hindsight(HerReplayBuffer):
    """Hindsight experience replay (HER) that also relabels termination.

    Where real success ends an episode, a step that meets its relabelled goal is marked as the last too.
    """

    def sample(self, batch_size: int, env: Any = None) -> DictReplayBufferSamples:  # type: ignore[override]
        batch, flat = super().sample(batch_size, env), self.env.envs[0].unwrapped  # type: ignore[union-attr]
        if flat.success_ends_episode:
            batch.dones[batch.rewards >= flat.goal_test.best] = 1
        return batch


def make_algorithm(agent: ModelFreeAgent, env: FlatEnv) -> DQN | SAC:
    """SAC for continuous actions, or else DQN, set up to train the network of `agent` in `env`."""
    config, task = agent.config, agent.task
    steps, length = max(config.steps, 1), task.time_limit or LONG_EPISODE
    # Small budgets can afford several updates for each step.
    updates = max(160 * steps**0.5, steps) if config.loop.updates is None else config.loop.updates
    every, at_once = (max(1, round(steps / updates)), max(1, round(updates / steps))) if updates else (1, 0)
    warm_up = min(steps // 10, LONGEST_WARM_UP)
    shared: dict[str, Any] = {
        "policy": lambda *_, **__: agent.network,
        "env": env,
        "learning_rate": LEARNING_RATE,
        "buffer_size": max(min(steps, config.loop.replay), length) + (task.time_limit or ENDLESS_STEPS),
        "learning_starts": warm_up,
        "batch_size": BATCH,
        "gamma": min(max(1 - 2 / length, 0.8), 0.99),
        "train_freq": every,
        "gradient_steps": at_once,
        "device": agent.device,
    }
    continuous = isinstance(env.action_space, spaces.Box)
    if env.goal_test is not None and env.goal_test.informative:
        shared |= {
            "replay_buffer_class": Hindsight,
            "replay_buffer_kwargs": {"n_sampled_goal": 1 if continuous else 4},
            "learning_starts": max(warm_up, length),  # hindsight needs one whole episode
        }
    algorithm: DQN | SAC
    if continuous:
        # At the usual first weight of 1, entropy would drown a sparse reward for thousands of updates.
        algorithm = SAC(**shared, tau=0.01, ent_coef="auto_0.003" if task.goals else "auto_0.1")
    else:
        period = min(TARGET_UPDATES * every // max(at_once, 1), steps // FEWEST_TARGETS)
        algorithm = DQN(**shared, target_update_interval=max(1, period))
        # Its own schedule would follow each round, not the whole run.
        algorithm.exploration_schedule = lambda _: max(
            1 - algorithm.num_timesteps / (EXPLORING_SHARE * steps), LAST_EPSILON
        )
    algorithm.set_logger(Logger(None, []))  # the default one leaves folders behind
    return algorithm
