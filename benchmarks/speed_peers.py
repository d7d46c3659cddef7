"""Pendulum beside pytorch-mppi and SAC, and Chemistry beside its authors' times, for `speed.py`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, product
from pathlib import Path
from statistics import mean
from time import perf_counter
from typing import Any

import gymnasium
import torch
from speed_agents import act_seconds
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from timing import Row, seconds

import grader
from grader.control.choosers import controller_for, simulator_for
from grader.runs import checkpoint

TARGET, STRIDE, SEEDS = -200, 500, range(3)
QUIET = {"progress": False, "evaluation.episodes": 0}
AUTHORS, AUTHORS_DECISION, AUTHORS_TRAINING = "the GRADER authors' code, not run here", 0.064, 35


def peers() -> Iterator[Row]:
    torch.manual_seed(0)
    agent = grader.train("Pendulum-v1", steps=2000, out="ours", **QUIET)
    ours, theirs = (list(zip(*map(learn, SEEDS), strict=True)) for learn in (_ours, _sac))
    note = f"{mean(ours[0]):,.0f} steps against {mean(theirs[0]):,.0f}"
    yield Row(
        f"learning to a return of {TARGET}",
        "Pendulum",
        None,
        mean(ours[1]),
        None,
        None,
        "SAC",
        mean(theirs[1]),
        note,
    )
    sac, observation = theirs[2][0], gymnasium.make("Pendulum-v1").reset(seed=0)[0]
    jobs = {
        "`act`, policy alone": (
            partial(agent.act, observation, False),
            partial(sac.predict, observation, deterministic=True),
        ),
        "evaluation, policy alone, 10 episodes": (
            partial(grader.evaluate, agent, 10, plan=False),
            partial(evaluate_policy, sac, sac.get_env()),
        ),
        "writing a checkpoint": (
            partial(checkpoint.write, Path("ours"), checkpoint.read("ours")),
            partial(sac.save, "sac"),
        ),
        "loading": (partial(grader.load, "ours"), partial(SAC.load, "sac")),
    }
    for job, (our, their) in jobs.items():
        yield Row(job, "Pendulum", python=seconds(our), peer="SAC", peer_seconds=seconds(their))
    planner = {"name": "shooting", "samples": 700, "horizon": 5, "commit": 1}
    spent = seconds(partial(grader.train, "chemistry", steps=450, **QUIET), 5)
    yield Row("training, 450 steps", "Chemistry", python=spent, peer=AUTHORS, peer_seconds=AUTHORS_TRAINING)
    spent = act_seconds(grader.train("chemistry", steps=450, planner=planner, **QUIET), True)
    yield Row(
        "`act`, 700 plans of 5 steps", "Chemistry", python=spent, peer=AUTHORS, peer_seconds=AUTHORS_DECISION
    )


def planning() -> Iterator[Row]:
    """pytorch-mppi's noise and temperature are tuned on other episodes. Its 32 samples favour its time."""
    torch.manual_seed(0)
    agent = grader.train("Pendulum-v1", steps=2000, **QUIET)
    tuned = max(
        product((1.0, 2.0), (0.1, 1.0)), key=lambda each: _play(*_mppi(agent, 32, *each), range(100, 103))[0]
    )
    their_return, theirs = _play(*_mppi(agent, 32, *tuned), range(10))
    our_return, ours = _play(agent.act, agent.reset, range(10))
    note = f"return {our_return:.0f} against {their_return:.0f}"
    yield Row("`act`, default", "Pendulum", python=ours, peer="pytorch-mppi", peer_seconds=theirs, note=note)


def _play(act: Callable[[Any], Any], reset: Callable[[], Any], seeds: range) -> tuple[float, float]:
    """The mean return, and the seconds for each decision."""
    env, total, spent = gymnasium.make("Pendulum-v1"), 0.0, 0.0
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        reset()
        for _ in range(200):
            start = perf_counter()
            action = act(observation)
            spent += perf_counter() - start
            observation, reward, *_ = env.step(action)
            total += float(reward)
    return total / len(seeds), spent / 200 / len(seeds)


def _mppi(agent: grader.Agent, samples: int, noise: float, temperature: float) -> tuple[Callable, Callable]:
    """pytorch-mppi with the agent's model, reward, terminal value and horizon; one model call a step."""
    from pytorch_mppi import MPPI

    simulator, last, goal = simulator_for(agent), {}, torch.zeros(1, 0)
    tail = controller_for(agent, simulator, torch.Generator()).pose(torch.zeros(1, 3), goal).tail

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
        terminal_state_cost=lambda states, actions: -tail(states[:, :, -1])[0],
    )
    infer = torch.inference_mode()
    return infer(lambda state: mppi.command(torch.tensor(state)).numpy()), infer(mppi.reset)


def _ours(seed: int) -> tuple[int, float]:
    """A whole run for each budget, until one meets the target."""
    for steps in count(STRIDE, STRIDE):
        start = perf_counter()
        agent = grader.train("Pendulum-v1", steps=steps, seed=seed, **QUIET)
        spent = perf_counter() - start
        if _play(agent.act, agent.reset, range(10))[0] >= TARGET:
            return steps, spent
    raise AssertionError


def _sac(seed: int) -> tuple[int, float, SAC]:
    model, spent = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=seed), 0.0  # RL Zoo's settings
    while True:
        start = perf_counter()
        model.learn(STRIDE, reset_num_timesteps=False)
        spent += perf_counter() - start
        if (
            _play(lambda state: model.predict(state, deterministic=True)[0], lambda: None, range(10))[0]
            >= TARGET
        ):
            return model.num_timesteps, spent, model
