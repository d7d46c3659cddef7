"""What local graphs and exploration by causal influence are worth."""

from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from ledger import explore, ledger, main, show

import grader
from grader.environments.rooms import RoomFactors

SEEDS = range(10, 13)
QUIET = {"progress": False, "evaluation.points": 0}


def chemical() -> None:
    """The reward, and the F1 of the local graphs on 500 steps of random actions."""

    def measure(seed: int, graph: str) -> dict[str, Any]:
        agent = grader.train("grader/Chemical-v0", steps=15_000, seed=seed, **{"env.graph": graph}, **QUIET)
        env: Any = gymnasium.make("grader/Chemical-v0", graph=graph).unwrapped
        env.action_space.seed(seed)
        masks = []
        for episode in range(20):
            observation, _ = env.reset(seed=episode)
            for action in (env.action_space.sample() for _ in range(env.max_steps)):
                graphs = (
                    env.true_graph_at(env.state, action),
                    agent.graph_at(observation, action),
                    agent.graph,
                )
                masks.append([own.matrix for own in graphs])
                observation = env.step(action)[0]
        truth, *found = np.moveaxis(np.array(masks), 1, 0)
        local, whole = (2 * (truth & own).sum() / (truth.sum() + own.sum()) for own in found)
        return {"return": agent.summary["return"], "local_f1": local, "global_f1": whole}

    show(ledger("local_chemical", measure, seed=SEEDS, graph=["fork", "chain"]).groupby("graph").mean())


class Harbour(gymnasium.Env):
    """Row a boat to its mooring. The wind pushes it only in the episodes in which its sail is up.

    In the test the sail is down, and the wind is 20 times as strong as any in training.
    """

    max_steps, action_space = 20, spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        x=spaces.Box(-9, 9, (1,)), wind=spaces.Box(-99, 99, (1,)), sail=spaces.Discrete(2)
    )

    def __init__(self, split: str = "gale", phase: str = "train") -> None:
        self.gale = phase == "test"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.x, self.sail = self.np_random.uniform(-1, 1), int(self.np_random.integers(1 if self.gale else 2))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.x += 0.2 * action[0] + 0.15 * self.sail * self.wind
        return self._observe(), -abs(self.x), False, False, {"is_success": abs(self.x) < 0.1}

    def _observe(self) -> dict[str, Any]:
        self.wind = self.np_random.uniform(-1, 1) * (20 if self.gale else 1)
        return {"x": np.float32([self.x]), "wind": np.float32([self.wind]), "sail": self.sail}


def shift() -> None:
    """Planning through the model alone, since a policy and a value obey only the global graph."""

    def measure(seed: int, local: bool) -> dict[str, Any]:
        settings = {"model.local_graphs": local, "policy.enabled": False, "planner.horizon": 8}
        summary = grader.train(Harbour, split="gale", steps=1000, seed=seed, **settings, **QUIET).summary
        return {key: summary[key] for key in ("success", "return", "success_train")}

    show(ledger("local_shift", measure, seed=SEEDS, local=[True, False]).groupby("local").mean())


def door_key() -> None:
    """Explore with no reward, then plan to stand on the goal's square."""
    room = "MiniGrid-DoorKey-6x6-v0"

    def measure(seed: int, explorer: str) -> dict[str, Any]:
        settings = {"explore.explorer": "random", "steps": 8000} if explorer == "random" else {"steps": 4000}
        agent, env, wins = explore(room, seed=seed, **settings)[0], RoomFactors(gymnasium.make(room)), []
        agent.seek(lambda _, __, after: (after["agent"][:, :2] == after["goal"]).all(1).float())
        for episode in range(30):
            (observation, _), ended = env.reset(seed=episode), False
            agent.reset()
            for _ in range(60):
                if not ended:
                    observation, _, ended, *_ = env.step(agent.act(observation))
            wins.append(ended)
        return {"success": np.mean(wins)}

    show(
        ledger("local_door_key", measure, seed=SEEDS, explorer=["planner", "random"])
        .groupby("explorer")
        .mean()
    )


def fetch_push() -> None:
    """Explore with no reward, then train inside the model."""
    task = "gymnasium_robotics:FetchPush-v4"

    def measure(seed: int, explorer: str) -> dict[str, Any]:
        settings = (
            {"explore.explorer": "random", "steps": 20_000} if explorer == "random" else {"steps": 10_000}
        )
        with TemporaryDirectory() as run:
            agent = explore(task, seed=seed, out=run, **settings, **{"evaluation.episodes": 1})[0]
            inside = grader.train(task, seed=seed, inside=run, steps=15_000, **QUIET)
        moved = agent.replay.changes()[:, agent.goal.columns[:2]].any(1).mean()
        return {"success": inside.summary["success"], "steps_that_moved_the_block": moved}

    show(
        ledger("local_fetch_push", measure, seed=SEEDS, explorer=["planner", "random"])
        .groupby("explorer")
        .mean()
    )


if __name__ == "__main__":
    main(__doc__, chemical, shift, door_key, fetch_push)
