"""`rollout`, `counterfactual` and `explain`, against a system whose true answers are known."""

import warnings

import numpy as np
import pandas as pd
import pytest

import grader

STEPS = 20
LEAK = 0.3  # the chance that an open valve sticks shut


def advance(state, action, noise):
    """A tank. The noise has the inflow's gust, the level's ripple, and the valve's luck."""
    level, flow, valve, drift = state
    gust, ripple, luck = noise
    return (
        0.8 * level + 0.5 * flow * (valve == "open") + 0.05 * ripple,
        0.5 * flow + action["pump"] + 0.2 * gust,
        "open" if action["lever"] and luck > LEAK else "shut",
        0.7 * drift + 0.5 * np.sin(7 * gust + 5 * ripple),
    )


def episode(rng, steps=STEPS):
    actions = [{"pump": rng.uniform(-1, 1), "lever": bool(rng.integers(2))} for _ in range(steps)]
    noises = [(*rng.normal(size=2), rng.random()) for _ in range(steps)]
    return play((*rng.normal(0, 0.5, 2), "shut", 0.0), actions, noises), actions, noises


def play(state, actions, noises):
    states = [state]
    for action, noise in zip(actions, noises, strict=True):
        states.append(advance(states[-1], action, noise))
    return [dict(zip(("level", "flow", "valve", "drift"), own, strict=True)) for own in states]


@pytest.fixture(scope="module")
def agent():
    rng, rows = np.random.default_rng(0), []
    for number in range(100):
        states, actions, _ = episode(rng)
        rows += [
            state | action | {"ep": number} for state, action in zip(states, [*actions, {}], strict=True)
        ]
    log = pd.DataFrame(rows)
    return grader.fit(log, state="level,flow,valve,drift", action="pump,lever", episode="ep", progress=False)


@pytest.fixture(autouse=True)
def unflagged():
    with warnings.catch_warnings(action="error", category=grader.OutsideDataWarning):
        yield


def test_intervals_hold_nine_outcomes_in_ten(agent):
    rng, hits = np.random.default_rng(1), []
    for seed in range(150):
        states, actions, _ = episode(rng, 10)
        with warnings.catch_warnings(action="ignore"):
            future = agent.rollout(states[0], actions, seed=seed)
        ends = np.array([future.interval(name)[..., 0] for name in ("level", "flow", "drift")])
        real = pd.DataFrame(states[1:])[["level", "flow", "drift"]].to_numpy().T
        hits.append((ends[:, 0] <= real) & (real <= ends[:, 1]))
    assert np.mean(hits, (0, 1))[[0, 9]] == pytest.approx(0.9, abs=0.05)


def test_samples_have_the_true_chances_and_repeat_under_a_seed(agent):
    start = {"level": 0, "flow": 0, "valve": "shut", "drift": 0}
    actions = {"pump": [0.5] * 3, "lever": [True] * 3}
    future = agent.rollout(start, actions, samples=2000)
    assert future.states["valve"].shape == (2000, 3, 1)
    assert (future.states["valve"] == "shut").mean() == pytest.approx(LEAK, abs=0.06)
    assert future.states["flow"].mean(0)[:, 0] == pytest.approx([0.5, 0.75, 0.875], abs=0.06)
    assert np.isnan(future.rewards).all() and not future.terminated.any() and not future.warnings
    again, other = (
        agent.rollout(start, pd.DataFrame(actions), 2000, seed=seed).states["flow"] for seed in (0, 1)
    )
    assert (again == future.states["flow"]).all() and (other != again).any()


def test_a_held_factor_moves_its_effects_and_nothing_else(agent):
    start = {"level": 0, "flow": 0.5, "valve": "shut", "drift": 0}
    actions = [{"pump": 0.25, "lever": False}] * 4
    free, held = (agent.rollout(start, actions, 400, do) for do in (None, {"valve": "open"}))
    assert (held.states["valve"] == "open").all()
    assert free.states["level"][:, -1].mean() == pytest.approx(0, abs=0.08)
    assert held.states["level"][:, -1].mean() == pytest.approx(0.25 * (1 - 0.8**4) / 0.2, abs=0.1)
    assert held.states["flow"] == pytest.approx(free.states["flow"])
    pumped = agent.rollout(start, actions, 400, {"pump": -0.5})
    assert pumped.states["flow"][:, 0].mean() == pytest.approx(-0.25, abs=0.06)


def test_the_same_actions_give_the_real_episode(agent):
    states, actions, _ = episode(np.random.default_rng(2))
    same, real = agent.counterfactual(states, actions, actions), pd.DataFrame(states[1:])
    assert (same.states["valve"][..., 0] == real.valve.to_numpy()).all()
    assert np.abs(same.states["level"][..., 0] - real.level.to_numpy()).max() < 1e-4


def test_other_actions_meet_the_same_noise(agent):
    rng, errors = np.random.default_rng(3), []
    for _ in range(10):
        states, actions, noises = episode(rng, 8)
        other = [action | {"pump": -action["pump"] / 2} for action in actions]
        truth = pd.DataFrame(play(tuple(states[0].values()), other, noises)[1:])
        answers = agent.counterfactual(states, actions, other), agent.rollout(states[0], other)
        assert (answers[0].states["valve"][..., 0] == truth.valve.to_numpy()).all()
        assert answers[0].states["drift"][0, :, 0] == pytest.approx(truth.drift.to_numpy(), abs=1e-4)
        errors.append([own.states["level"].mean(0)[:, 0] - truth.level.to_numpy() for own in answers])
    with_noise, without = np.sqrt(np.square(errors).mean((0, 2)))
    assert with_noise < min(0.05, without / 4)


def test_a_category_that_the_episode_left_open_is_drawn(agent):
    start = {"level": 0, "flow": 0, "valve": "shut", "drift": 0}
    idle, pulled = ({"pump": 0, "lever": lever} for lever in (False, True))
    other = agent.counterfactual([start, start], [idle], [pulled, pulled], samples=1000)
    assert (other.states["valve"] == "shut").mean((0, 2)) == pytest.approx(LEAK, abs=0.08)


def test_a_question_outside_the_data_is_flagged_by_factor(agent):
    start, action = {"level": 0, "flow": 0, "valve": "shut", "drift": 0}, {"pump": 0, "lever": False}
    with pytest.warns(grader.OutsideDataWarning, match="from step 1 on, level is a guess"):
        future = agent.rollout(start | {"level": 30}, [action] * 2)
    assert future.outside.all() and len(future.warnings) == 1
    with pytest.warns(grader.OutsideDataWarning, match="from step 2"):
        future = agent.rollout(start, [action, action | {"pump": 9}])
    assert future.outside.all(0).tolist() == [False, True]


def test_an_explanation_has_the_plan_and_only_the_edges_that_bear_on_the_goal(agent):
    start, goal = {"level": 0, "flow": 0, "valve": "shut", "drift": 0}, {"level": 1}
    with warnings.catch_warnings(action="ignore"):
        agent.reset()
        why = agent.explain(start, goal)
    assert why.actions[0] == agent.act(start, goal=goal)
    assert why.states["level"].shape == (len(why.actions), 1)
    assert why.states["level"][-10:].mean() == pytest.approx(1, abs=0.25) and why.value < 0
    assert {("pump", "flow"), ("flow", "level"), ("lever", "valve")} <= why.edges <= agent.graph.edges
    assert ("drift", "drift") in agent.graph.edges - why.edges
    assert agent.graph_at(start, why.actions[0]).edges <= agent.graph.edges


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"do": {"vlave": "open"}}, "unknown factor 'vlave'"),
        ({"do": {"valve": "ajar"}}, "not one of its 2 values"),
        ({"do": {"level": "high"}}, "finite number"),
        ({"do": ["valve"]}, "must map"),
        ({"samples": 0}, "at least 1"),
        ({"actions": []}, "an item for each step"),
        ({"actions": {"pump": 0.0, "lever": True}}, "an item for each step"),
        ({"actions": [{"pump": 0.0}]}, "lever is missing"),
    ],
)
def test_a_bad_question_is_refused(agent, change, message):
    start = {"level": 0, "flow": 0, "valve": "shut", "drift": 0}
    with pytest.raises(grader.InputError, match=message):
        agent.rollout(start, **{"actions": [{"pump": 0, "lever": True}]} | change)


def test_an_episode_needs_one_more_observation_than_actions(agent):
    states, actions, _ = episode(np.random.default_rng(0), 3)
    with pytest.raises(grader.InputError, match="3 actions need 4 observations"):
        agent.counterfactual(states[:3], actions, actions)
