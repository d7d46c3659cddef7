import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from grader.environments import crash_dynamics as road
from grader.environments.crash import Crash

evidence = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/crash_evidence.py")))


@pytest.mark.parametrize("split", Crash.splits)
def test_plans_found_on_the_equations_reach_test_goals_in_the_environment(split):
    env, random = Crash(split, "test"), np.random.default_rng(0)
    for seed in range(Crash.splits.index(split), 30, 3):
        env.reset(seed=seed)
        [plan] = evidence.plan_each(env.state[None], env.goal[None], random)
        assert any(env.step(action)[2] for action in plan.astype(np.float32))


def test_without_vehicles_the_ego_car_always_stops_in_time():
    starts, goals = evidence.draw_tasks("iid", "test", 5000, seed=0)
    plans = np.random.default_rng(0).uniform(-1, 1, (5000, 6, 5)).repeat(5, axis=1) - [0.3, 0.3, 0, 0, 0]
    assert evidence.play(starts, goals, plans)[0].mean() > 0.02
    starts[:, road.VEHICLE_X] = -1000
    assert not evidence.play(starts, goals, plans)[0].any()


@pytest.mark.parametrize("split", Crash.splits)
def test_random_training_episodes_show_collisions_and_every_edge(split):
    env, random, episodes = Crash(split), np.random.default_rng(0), 2000
    causes, effects = env.factors.causes, env.factors.effects
    state, goal = evidence.draw_tasks(split, "train", episodes, seed=0)
    acted = np.zeros((episodes, *env.true_graph.mask.shape), dtype=bool)
    for action in random.uniform(-1, 1, (road.STEPS, episodes, 5)):
        rows, after = np.hstack([state, action]), road.advance(state, action)
        running = (state[:, road.HIT] != goal).any(axis=1)
        for cause in range(len(causes.names)):  # give the cause its value in another episode
            swapped = np.where(causes.owner == cause, np.roll(rows, 1, axis=0), rows)
            changed = ~np.isclose(road.advance(*np.split(swapped, [16], axis=1)), after, atol=1e-3)
            for effect, columns in enumerate(effects.columns):
                acted[:, cause, effect] |= running & changed[:, columns].any(axis=1)
        state = after
    assert 0.05 < (state[:, road.HIT] == goal).all(axis=1).mean() < 0.12
    assert acted.mean(axis=0)[env.true_graph.mask].min() > 0.04


def test_one_step_equals_the_batched_step_and_changes_no_input():
    states, _ = evidence.draw_tasks("composition", "test", 50, seed=0)
    actions = np.random.default_rng(0).uniform(-2, 2, (50, 5))
    states.flags.writeable = actions.flags.writeable = False
    singly = [road.advance(state, action.clip(-1, 1)) for state, action in zip(states, actions, strict=True)]
    assert np.array_equal(road.advance(states, actions), singly)


@pytest.mark.parametrize(("speed", "hit"), [(0.75, 0), (1.5, 1)])
def test_a_collision_counts_only_above_walking_speed(speed, hit):
    state = np.zeros(16)
    state[road.EGO_SPEED] = speed
    assert road.advance(state, np.zeros(5))[road.HIT].tolist() == [hit, hit]


def test_the_van_gives_away_the_distance_in_spurious_training_only():
    def correlation(phase):
        starts, _ = evidence.draw_tasks("spurious", phase, 1000, seed=0)
        pedestrians, vans = starts[:, road.PEDESTRIAN_X], starts[:, road.VEHICLE_X][:, :2]
        return np.corrcoef(pedestrians[pedestrians > 0], vans[pedestrians > 0])[0, 1]

    assert correlation("train") > 0.999 and abs(correlation("test")) < 0.1


@pytest.mark.parametrize(("phase", "sides"), [("train", {(1, 0), (0, 1)}), ("test", {(1, 1)})])
def test_composition_asks_for_one_collision_in_training_and_both_in_the_test(phase, sides):
    starts, goals = evidence.draw_tasks("composition", phase, 100, seed=0)
    assert set(map(tuple, goals - starts[:, road.HIT])) == sides
    assert np.array_equal(starts[:, road.PEDESTRIAN_X] > 0, goals - starts[:, road.HIT])
