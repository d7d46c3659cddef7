"""Evidence that Crash is a real task: hard by luck or by rote, impossible in plain view, and solvable.

Run: python benchmarks/crash_evidence.py [--episodes 200]. It fails if a criterion is missed.
"""

import argparse
from collections.abc import Callable

import numpy as np

from grader.environments import crash_dynamics as road
from grader.environments.crash import Crash

ACTIONS = len(road.ACTION)
PLANS = 300  # scored in each round of a search


def draw_tasks(split: str, phase: str, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    env = Crash(split, phase)
    env.reset(seed=seed)
    starts, goals = zip(*(env.draw_task() for _ in range(count)), strict=True)
    return np.array(starts), np.array(goals)


def play(starts: np.ndarray, goals: np.ndarray, plans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Success, and the size of the nearest miss. Tasks broadcast against [..., step, action] plans."""
    batch = np.broadcast_shapes(starts.shape[:-1], plans.shape[:-2])
    state = np.asfortranarray(np.broadcast_to(starts, (*batch, starts.shape[-1])))
    miss = np.full((*batch, 2), np.inf, dtype=np.float32, order="F")
    for action in np.moveaxis(plans, -2, 0):
        along = abs(state[..., road.PEDESTRIAN_X] - state[..., road.EGO_X]) - road.HIT_LENGTH
        across = state[..., road.PEDESTRIAN_Y] - road.HIT_WIDTH
        too_slow = road.WALK - state[..., road.EGO_SPEED]
        miss = np.minimum(miss, along.clip(0) + across.clip(0) + too_slow.clip(0))
        state = road.advance(state, np.asfortranarray(np.broadcast_to(action, (*batch, ACTIONS))))
    reached = state[..., road.HIT] == goals
    return reached.all(axis=-1), np.where(reached, 0, miss).sum(axis=-1)


def held_noise(random: np.random.Generator, steps: int) -> np.ndarray:
    """Each value lasts three steps: accelerations that change at every step mostly cancel."""
    return random.normal(size=(PLANS, steps // 3, ACTIONS)).repeat(3, axis=1)


def search(score: Callable[[np.ndarray], np.ndarray], random: np.random.Generator, rounds: int) -> np.ndarray:
    """The cross-entropy method; returns the best plan that it scored."""
    mean, spread = np.zeros((road.STEPS, ACTIONS)), np.ones((road.STEPS, ACTIONS))
    best = mean
    for _ in range(rounds):
        noise = held_noise(random, road.STEPS)
        plans = (mean + spread * (noise + 0.3 * random.normal(size=noise.shape))).clip(-1, 1)
        plans[0] = best
        elites = plans[np.argsort(-score(plans.astype(np.float32)), kind="stable")[:32]]
        best, mean, spread = elites[0], elites.mean(axis=0), (spread + elites.std(axis=0)) / 2
    return best


def plan_each(starts: np.ndarray, goals: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A plan for each task, found on the true dynamics, with up to five tries."""

    def plan(start: np.ndarray, goal: np.ndarray) -> np.ndarray:
        def score(plans: np.ndarray) -> np.ndarray:
            success, miss = play(start, goal, plans)
            return success - miss

        for _ in range(5):
            found = search(score, random, rounds=8)
            if play(start, goal, found)[0]:
                break
        return found

    return np.array([plan(start, goal) for start, goal in zip(starts, goals, strict=True)])


def replan(state: np.ndarray, goal: np.ndarray, random: np.random.Generator) -> bool:
    """The margin left to a learner: plan 18 steps ahead on the flags alone, with noise on every action."""
    plan = np.zeros((18, ACTIONS))
    for steps_left in range(road.STEPS, 0, -1):
        for _ in range(2):
            plans = (plan + 0.7 * held_noise(random, len(plan))).clip(-1, 1).astype(np.float32, order="F")
            ends = np.asfortranarray(np.tile(state, (PLANS, 1)))
            for action in plans.swapaxes(0, 1)[:steps_left]:
                ends = road.advance(ends, action)
            flags = (ends[:, road.HIT] == goal).sum(axis=1)
            plan = plans[flags == flags.max()].mean(axis=0)
        state = road.advance(state, plan[0] + random.normal(0, 0.1, ACTIONS))
        plan = np.vstack([plan[1:], np.zeros(ACTIONS)])
        if (state[road.HIT] == goal).all():
            return True
    return False


def best_fixed_plan(split: str, random: np.random.Generator) -> np.ndarray:
    """The one action sequence that solves most test tasks: the best of three searches."""
    starts, goals = draw_tasks(split, "test", 400, seed=1)

    def score(plans: np.ndarray) -> np.ndarray:
        success, miss = play(starts[:, None], goals[:, None], plans)
        return (success - 0.01 * miss).mean(axis=0)

    found = np.array([search(score, random, rounds=40) for _ in range(3)])
    return found[score(found).argmax()]


def measure(split: str, episodes: int) -> dict[str, float]:
    random, rates = np.random.default_rng(0), {}
    for phase in ("train", "test"):
        many = draw_tasks(split, phase, 10_000, seed=0)
        rates[f"random, {phase}"] = play(*many, random.uniform(-1, 1, (10_000, road.STEPS, ACTIONS)))[0]
    rates["fixed plan"] = play(*many, best_fixed_plan(split, random))[0]
    starts, goals = (part[:episodes] for part in many)
    alone = starts.copy()
    alone[:, road.VEHICLE_X] = -1000
    rates["planned, no vehicles"] = play(alone, goals, plan_each(alone, goals, random))[0]
    rates["planned"] = play(starts, goals, plan_each(starts, goals, random))[0]
    rates["replanned, noisy"] = np.array([replan(*task, random) for task in zip(starts, goals, strict=True)])
    return {name: float(successes.mean()) for name, successes in rates.items()}


def is_real(rates: dict[str, float]) -> bool:
    return (
        max(rates["random, train"], rates["random, test"]) <= 0.15
        and rates["fixed plan"] <= 0.5
        and rates["planned, no vehicles"] <= 0.05
        and rates["planned"] >= 0.98
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200, help="test tasks to plan for in each split")
    episodes = parser.parse_args().episodes
    results = {split: measure(split, episodes) for split in Crash.splits}
    print(f"{'success':22}" + "".join(f"{split:>13}" for split in results))
    for name in results["iid"]:
        print(f"{name:22}" + "".join(f"{rates[name]:13.3f}" for rates in results.values()))
    if missed := [split for split, rates in results.items() if not is_real(rates)]:
        raise SystemExit(f"a criterion is missed on: {', '.join(missed)}")


if __name__ == "__main__":
    main()
