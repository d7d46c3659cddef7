"""A decision and a short training on 5-node Chemistry, on one thread, against the authors' stated times."""

import argparse
from statistics import median
from time import perf_counter

import gymnasium
import torch

import grader

AUTHORS_DECISION_MS, AUTHORS_TRAINING_S = 64, 35


def decision_ms(agent: grader.Agent, env: gymnasium.Env, decisions: int = 500) -> float:
    """Through `act`, one observation at a time, and with a new plan each time."""
    times, (observation, _) = [], env.reset(seed=0)
    for _ in range(decisions):
        start = perf_counter()
        action = agent.act(observation)
        times.append(1000 * (perf_counter() - start))
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
            agent.reset()
    return median(times)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    print("| graph | decision, ms | speed-up | training, s | speed-up |\n| --- | --- | --- | --- | --- |")
    for graph in ("chain", "collider", "jungle", "full"):
        common = {"steps": 450, "env.graph": graph, "evaluation.episodes": 0, "progress": False}
        seconds = median(
            grader.train("chemistry", seed=seed, **common).summary["train_seconds"] for seed in range(3)
        )
        agent = grader.train(
            "chemistry", planner={"name": "shooting", "samples": 700, "horizon": 5, "commit": 1}, **common
        )
        ms = decision_ms(agent, gymnasium.make("grader/Chemistry-v0", graph=graph, phase="test"))
        gains = AUTHORS_DECISION_MS / ms, AUTHORS_TRAINING_S / seconds
        print(f"| {graph} | {ms:.2f} | {gains[0]:.0f}x | {seconds:.1f} | {gains[1]:.0f}x |")
