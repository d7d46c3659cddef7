"""Pendulum on one thread: planning beside pytorch-mppi, and learning beside Stable-Baselines3's SAC."""

import argparse
from collections.abc import Callable
from itertools import count, product
from statistics import mean
from time import process_time
from typing import Any

import gymnasium
import torch
from pytorch_mppi import MPPI
from stable_baselines3 import SAC

import grader
from grader.acting.control import Planning

TARGET, STRIDE = -200, 500
QUIET = {"progress": False, "evaluation.episodes": 0}


def play(act: Callable[[Any], Any], reset: Callable[[], Any], seeds: range) -> tuple[float, float]:
    """The mean return, and milliseconds for each decision."""
    env, total, spent = gymnasium.make("Pendulum-v1"), 0.0, 0.0
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        reset()
        for _ in range(200):
            start = process_time()
            action = act(observation)
            spent += process_time() - start
            observation, reward, *_ = env.step(action)
            total += float(reward)
    return total / len(seeds), 5 * spent / len(seeds)


def peer(agent: grader.Agent, samples: int, noise: float, temperature: float) -> tuple[Callable, Callable]:
    """pytorch-mppi with the agent's model, reward, terminal value and horizon; one model call a step."""
    simulator, last = agent.simulator(), {}

    def dynamics(state: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        after, last["reward"], _ = simulator.step(state[None], action[None])
        return after[0]

    mppi = MPPI(
        dynamics,
        lambda state, action: -last["reward"][0],
        nx=3,
        noise_sigma=torch.tensor([[noise**2]]),
        num_samples=samples,
        horizon=agent.planning.horizon,
        lambda_=temperature,
        u_min=torch.tensor([-2.0]),
        u_max=torch.tensor([2.0]),
        terminal_state_cost=lambda states, actions: -simulator.tail(states[:, :, -1])[0],
    )
    return torch.inference_mode()(
        lambda state: mppi.command(torch.tensor(state)).numpy()
    ), torch.inference_mode()(mppi.reset)


def planning() -> None:
    agent, episodes = grader.train("Pendulum-v1", steps=2000, **QUIET), range(10)
    tuned = max(
        product((1.0, 2.0), (0.1, 1.0)), key=lambda each: play(*peer(agent, 32, *each), range(100, 103))[0]
    )
    print("| planner | return | ms a decision |\n| --- | --- | --- |")
    for samples in (32, 128):
        print(
            "| pytorch-mppi, {} samples | {:.1f} | {:.2f} |".format(
                samples, *play(*peer(agent, samples, *tuned), episodes)
            )
        )
    lean = {"name": "mppi", "iterations": 1}
    for label, settings in (("default", {}), ("mppi, 1 iteration", lean)):
        agent.planning = Planning.choose(agent.config.planner.model_copy(update=settings), agent.task)
        print(
            "| grader, {} | {:.1f} | {:.2f} |".format(label, *play(agent.act, agent.reset, episodes)),
            flush=True,
        )


def ours(seed: int) -> tuple[int, float]:
    """A whole run for each budget, until one meets the target."""
    for steps in count(STRIDE, STRIDE):
        start = process_time()
        agent = grader.train("Pendulum-v1", steps=steps, seed=seed, **QUIET)
        spent = process_time() - start
        if play(agent.act, agent.reset, range(10))[0] >= TARGET:
            return steps, spent
    raise AssertionError


def sac(seed: int) -> tuple[int, float]:
    model, spent = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=seed), 0.0  # RL Zoo's settings
    while True:
        start = process_time()
        model.learn(STRIDE, reset_num_timesteps=False)
        spent += process_time() - start
        if (
            play(lambda state: model.predict(state, deterministic=True)[0], lambda: None, range(10))[0]
            >= TARGET
        ):
            return model.num_timesteps, spent


def learning(seeds: int) -> None:
    print("| learner | steps to the target | mean | CPU seconds, mean |\n| --- | --- | --- | --- |")
    for label, learn in (("grader", ours), ("SAC", sac)):
        steps, seconds = zip(*map(learn, range(seeds)), strict=True)
        print(
            f"| {label} | {', '.join(map(str, steps))} | {mean(steps):.0f} | {mean(seconds):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    torch.manual_seed(0)
    planning()
    learning(seeds)
