"""Each heuristic switched off in turn, on small budgets of the tasks that it can bear on."""

from typing import Any

from ledger import ledger, main, show

import grader

SEEDS = [20]
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "Chemistry": ("chemistry", {"split": "spurious", "env.nodes": 10, "steps": 1000}),
    "Chemical": ("grader/Chemical-v0", {"steps": 1500, "evaluation.episodes": 20, "policy.enabled": False}),
    "MountainCar": ("MountainCar-v0", {"steps": 3000, "evaluation.episodes": 5}),
    "MountainCarContinuous": ("MountainCarContinuous-v0", {"steps": 4000, "evaluation.episodes": 3}),
    "Acrobot": ("Acrobot-v1", {"steps": 2000, "evaluation.episodes": 5}),
    "CartPole": ("CartPole-v1", {"steps": 1000, "evaluation.episodes": 5}),
    "InvertedDoublePendulum": ("InvertedDoublePendulum-v5", {"steps": 2000, "evaluation.episodes": 5}),
    "Pendulum": ("Pendulum-v1", {"steps": 800, "evaluation.episodes": 10}),
    "Reacher": ("Reacher-v5", {"steps": 1500, "evaluation.episodes": 20}),
    "UMaze": ("gymnasium_robotics:PointMaze_UMaze-v3", {"steps": 3000, "evaluation.episodes": 20}),
    "Parking": ("highway_env:parking-v0", {"steps": 2500, "evaluation.episodes": 20}),
    "FetchReach": ("gymnasium_robotics:FetchReach-v4", {"steps": 400, "evaluation.episodes": 20}),
}
# The setting, its value when off, and the tasks.
HEURISTICS: dict[str, tuple[Any, list[str]]] = {
    "planner.causes_first": (False, ["Chemistry", "Chemical"]),
    "loop.early_optimism": (0, ["MountainCarContinuous", "MountainCar", "Acrobot"]),
    "model.thresholds": (False, ["CartPole", "InvertedDoublePendulum", "MountainCar"]),
    "loop.further_goals": (False, ["UMaze", "FetchReach"]),
    "loop.restart_stuck": (False, ["Pendulum", "Parking"]),
    "graph.dense_parents": (0, ["Reacher", "InvertedDoublePendulum"]),
}


def switched_off() -> None:
    def measure(seed: int, off: str, task: str) -> dict[str, Any]:
        source, settings = TASKS[task]
        settings = (
            settings | {"evaluation.points": 0} | ({off: HEURISTICS[off][0]} if off in HEURISTICS else {})
        )
        return {"return": grader.train(source, seed=seed, progress=False, **settings).summary["return"]}

    for seed in SEEDS:
        for off, (_, tasks) in HEURISTICS.items():
            table = ledger("ablations", measure, seed=[seed], task=tasks, off=["nothing", off])
    show(table.pivot_table("return", "task", "off"))


if __name__ == "__main__":
    main(__doc__, switched_off)
