"""Double DQN and PPO as explorers. Stable-Baselines3 trains them on the steps that the run collects."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.logger import Logger
from torch import Generator, Tensor

from grader.agent import Agent
from grader.control.situations import Chooser, Situation
from grader.core.seeds import derive
from grader.core.streams import global_streams
from grader.data.replay import Replay
from grader.models.features import SPREAD, Features
from grader.rollout.flat_actions import action_rows, action_space

DQN_DISCOUNT, DQN_ROWS_PER_UPDATE, DQN_TARGET_UPDATES = 0.9, 2, 25
PPO_BATCH, FEWEST_PPO_BATCHES = 2048, 10


class LearnedExplorer:
    """A model-free policy that explores for `agent`, and learns from the intrinsic reward.

    Its `algorithm` sees standardised states, and rewards divided by their mean magnitude in each round.
    """

    algorithm: Any

    def __init__(self, agent: Agent) -> None:
        self.task, self.device, self.width = agent.task, agent.device, agent.task.factors.state_width
        self.features = Features(agent.task.factors.causes.levels[: self.width]).to(self.device)
        self.spaces: Any = gymnasium.Env()  # it is never stepped
        self.spaces.observation_space = spaces.Box(-np.inf, np.inf, (len(self.features),))
        self.spaces.action_space = action_space(self.task.actions)
        self.rewards = np.zeros(0)  # of the replay's last rows
        with global_streams(derive(agent.config.seed, "explorer weights")):
            self.algorithm = self._make(agent.config.steps)
        self.algorithm.set_logger(Logger(None, []))

    def chooser(self, generator: Generator) -> Chooser:
        """A function from a batch of situations to the policy's actions, which draws from `generator`."""

        @torch.no_grad()
        def choose(situations: Sequence[Situation]) -> np.ndarray:
            chosen = self._choose(self._observe(np.array([s.state for s in situations])), generator)
            return action_rows(self.task.actions, chosen.cpu().numpy())

        return choose

    def learn(self, replay: Replay, rewards: np.ndarray, seed: int) -> None:
        """Update the policy under this `seed`. The `rewards` are those of the newest steps in `replay`."""
        self.rewards = np.append(self.rewards, rewards / (np.abs(rewards).mean() + 1e-12))[-len(replay) :]
        with global_streams(seed):
            self._learn(replay.take(slice(-len(self.rewards), None)), len(rewards))

    def calibrate(self, replay: Replay) -> None:
        """Standardise the policy's inputs by the states in `replay`."""
        self.features.calibrate(torch.tensor(replay.inputs[:, : self.width], device=self.device))

    def state_dict(self) -> dict[str, Any]:
        """The networks, the optimiser's state and the stored rewards, for a checkpoint."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"rewards": torch.tensor(self.rewards)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the `state` that `state_dict` gave."""
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.rewards = state["rewards"].cpu().numpy()

    def _parts(self) -> dict[str, Any]:
        policy = self.algorithm.policy
        return {"features": self.features, "policy": policy, "optimizer": policy.optimizer}

    def _observe(self, rows: np.ndarray) -> Tensor:
        return self.features(torch.tensor(rows[:, : self.width].T, device=self.device).float()).T / SPREAD

    def _make(self, steps: int) -> Any:
        raise NotImplementedError

    def _choose(self, observations: Tensor, generator: Generator) -> Tensor:
        raise NotImplementedError

    def _learn(self, steps: Replay, fresh: int) -> None:
        raise NotImplementedError


class DoubleDQN(LearnedExplorer):
    """Double DQN, for categorical actions."""

    def _make(self, steps: int) -> DQN:
        options = {"optimizer_kwargs": {"fused": True}}
        dqn: Any = DQN(
            "MlpPolicy", self.spaces, 1e-3, 1, gamma=DQN_DISCOUNT, policy_kwargs=options, device=self.device
        )
        online, target = dqn.policy.q_net, dqn.policy.q_net_target
        # DQN takes the largest of these. Offering only the online network's choice makes it Double DQN.
        dqn.q_net_target = lambda after: target(after).gather(1, online(after).argmax(1, keepdim=True))
        return dqn

    def _choose(self, observations: Tensor, generator: Generator) -> Tensor:
        return self.algorithm.policy.q_net(observations).argmax(1)

    def _learn(self, steps: Replay, fresh: int) -> None:
        dqn, count = self.algorithm, len(steps)
        self.calibrate(steps)
        before, after = (self._observe(rows).cpu().numpy() for rows in (steps.inputs, steps.targets))
        taken = steps.inputs[:, self.width :].T.astype(int)
        actions = np.ravel_multi_index(tuple(taken), self.task.actions.levels.tolist())
        # The buffer takes all the rows in one call, as if they were one step of `count` environments.
        dqn.replay_buffer = ReplayBuffer(
            count,
            dqn.observation_space,
            dqn.action_space,
            dqn.device,
            count,
            handle_timeout_termination=False,
        )
        dqn.replay_buffer.add(before, after, actions, self.rewards, steps.terminated, [])
        for done in range(0, updates := -(-fresh // DQN_ROWS_PER_UPDATE), DQN_TARGET_UPDATES):
            dqn.train(min(DQN_TARGET_UPDATES, updates - done), batch_size=64)
            dqn.policy.q_net_target.load_state_dict(dqn.policy.q_net.state_dict())


class ProximalPolicy(LearnedExplorer):
    """PPO, for continuous actions. They are squashed by tanh, so a stored action reveals its sample."""

    def _make(self, steps: int) -> PPO:
        self.batch = max(64, min(PPO_BATCH, steps // FEWEST_PPO_BATCHES))
        options = {"optimizer_kwargs": {"fused": True, "eps": 1e-5}}
        return PPO("MlpPolicy", self.spaces, policy_kwargs=options, device=self.device)

    def _choose(self, observations: Tensor, generator: Generator) -> Tensor:
        normal = self.algorithm.policy.get_distribution(observations).distribution
        return torch.normal(normal.mean, normal.stddev, generator=generator).tanh()

    def _learn(self, steps: Replay, fresh: int) -> None:
        if len(steps) < self.batch:
            return
        ppo, codec, order = self.algorithm, self.task.actions, np.argsort(steps.episodes, kind="stable")
        steps, rewards, self.rewards = steps.take(order), self.rewards[order], self.rewards[:0]
        squashed = (
            2 * (steps.inputs[:, self.width :] - codec.low) / np.maximum(codec.high - codec.low, 1e-12) - 1
        )
        drawn = torch.tensor(squashed, device=self.device).float().clamp(-0.99999, 0.99999).atanh()
        before = self._observe(steps.inputs)
        with torch.no_grad():
            values, likelihoods, _ = ppo.policy.evaluate_actions(before, drawn)
            later = ppo.policy.predict_values(self._observe(steps.targets))[:, 0].cpu().numpy()
        lasts = np.append(np.diff(steps.episodes) != 0, True)
        # Returns are kept near 1. An episode that was only cut off is still worth its last state's value.
        rewards = (1 - ppo.gamma) * rewards + ppo.gamma * later * lasts * (1 - steps.terminated)
        ppo.rollout_buffer = buffer = RolloutBuffer(
            len(steps), ppo.observation_space, ppo.action_space, ppo.device, ppo.gae_lambda, ppo.gamma
        )
        columns = before.cpu().numpy(), drawn.cpu().numpy(), rewards, np.roll(lasts, 1), values, likelihoods
        for row in zip(*columns, strict=True):
            buffer.add(*row)
        buffer.compute_returns_and_advantage(values[-1], lasts[-1:])
        ppo.train()
        self.calibrate(steps)


def learned_explorer(agent: Agent) -> LearnedExplorer:
    """The explorer for the actions of `agent`: Double DQN if they are categorical, and else PPO."""
    return (DoubleDQN if agent.task.actions.levels.any() else ProximalPolicy)(agent)
