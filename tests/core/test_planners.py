import runpy
from pathlib import Path

import pytest
import torch

from grader.core.errors import InputError
from grader.planners import MPPI, Actions, CrossEntropy, Planner, Problem, Search, Shooting, Step
from grader.planners.sampling import varied_plans

MyPlanner = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "my_planner.py"))["MyPlanner"]
SAMPLING = [Shooting(2000), CrossEntropy(200, 5), MPPI(200, 5)]
each_planner = pytest.mark.parametrize("planner", [*SAMPLING, Search(64)], ids=lambda p: type(p).__name__)
THREE_MOVES = Actions((3,), torch.zeros(1), torch.full((1,), 2.0))


def solve(planner, step, start, actions=THREE_MOVES, horizon=4, **more):
    problem = Problem(torch.tensor(start), step, actions, horizon, 0.9, **more)
    plan = planner(problem, torch.Generator().manual_seed(0))
    return plan, problem.trace(plan.actions)[plan.length, range(len(start))]


def walk(state, action):
    after = state + action - 1
    return Step(after, (after[..., 0] == 0).float())


@each_planner
def test_each_problem_in_a_batch_gets_its_own_plan(planner):
    plan, ends = solve(planner, walk, [[3.0], [-2.0]])
    assert plan.actions[:, 0, 0].tolist() == [0, 2]
    assert ends.flatten().tolist() == [0, 0]


@each_planner
def test_nothing_counts_after_termination(planner):
    def cliff(state, action):
        after = state + action - 1
        x = after[..., 0]
        return Step(after, 100.0 * (x > 1) + (x < 0), (x != 1).float())

    plan, _ = solve(planner, cliff, [[0.0]])
    assert plan.actions[0, 0, 0] == 0
    assert plan.value < 4


@each_planner
@pytest.mark.parametrize("broken", ["state", "reward"])
def test_a_rollout_that_turns_nan_never_wins(planner, broken):
    def step(state, action):
        bad, after, reward = action == 2, state + action, action[..., 0]
        if broken == "state":
            return Step(after.masked_fill(bad, torch.nan), reward)
        return Step(after, reward.masked_fill(bad[..., 0], torch.nan))

    plan, _ = solve(planner, step, [[0.0]])
    assert plan.value.isfinite()
    assert plan.actions[0, : plan.length[0]].max() == 1


@each_planner
def test_a_reward_past_the_time_limit_is_ignored(planner):
    def step(state, action):
        after = state + action - 1
        return Step(after, 10.0 * (after[..., 0] == 3) + 0.1 * (after[..., 0] == -1))

    plan, _ = solve(planner, step, [[0.0], [0.0]], steps_left=torch.tensor([2, 4]))
    assert plan.actions[:, 0, 0].tolist() == [0, 2]


@pytest.mark.parametrize("planner", SAMPLING, ids=lambda p: type(p).__name__)
def test_mixed_actions_are_optimised_within_their_box(planner):
    def step(state, action):
        return Step(state, 1.0 * (action[..., 0] == 3) - (action[..., 1] - 10.3).abs())

    box = Actions((4, 0), torch.tensor([0.0, 10]), torch.tensor([3.0, 12]))
    plan, _ = solve(planner, step, [[0.0]], box, horizon=2)
    assert plan.actions[0, :, 0].tolist() == [3, 3]
    assert (plan.actions[0, :, 1] - 10.3).abs().max() < 0.2


def test_search_crosses_a_space_that_sampling_cannot():
    assert solve(Search(64), walk, [[40.0]], horizon=45)[1] == 0
    assert solve(Shooting(64 * 45), walk, [[40.0]], horizon=45)[0].value == 0


def test_a_warm_start_is_never_lost():
    problem = Problem(torch.tensor([[20.0]]), walk, THREE_MOVES, 20)
    assert CrossEntropy(8, 3)(problem, torch.Generator(), torch.zeros(20, 1, 1, 1)).value == 1


def test_noise_is_correlated_in_time():
    problem = Problem(torch.zeros(1, 1), walk, Actions((0,), -torch.ones(1), torch.ones(1)), 2)
    assert torch.corrcoef(varied_plans(problem, 4000, torch.Generator()).view(2, -1))[0, 1] > 0.5


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        (Shooting, (700, False, False)),
        (CrossEntropy, (128, True, False)),
        (MPPI, (128, True, False)),
        (Search, (700, False, True)),
    ],
)
def test_a_subclass_may_have_its_own_constructor_and_attributes(base, expected):
    class Counting(base):
        def __init__(self, calls=0):
            super().__init__()
            self.calls = calls

        def __call__(self, problem, generator, guesses=None):
            self.calls += 1
            return super().__call__(problem, generator, guesses)

    planner = Counting()
    assert solve(planner, walk, [[3.0]])[1] == 0
    assert planner.calls == 1
    assert (planner.samples, planner.refines, planner.exhaustive) == expected


def test_a_planner_needs_a_call_but_not_the_base_constructor():
    class Bare(Planner):
        def __init__(self):
            pass

        __call__ = Shooting.__call__

    assert solve(Bare(), walk, [[3.0]])[1] == 0
    with pytest.raises(TypeError, match="__call__"):
        Planner()


@pytest.mark.parametrize(
    ("kind", "option", "good", "bad"),
    [
        (CrossEntropy, "samples", 50, [0, 2.5, "many", True]),
        (CrossEntropy, "iterations", 1, [0, None]),
        (CrossEntropy, "elite_share", 1, [0, 1.5, "0.1"]),
        (MPPI, "momentum", 0, [-0.1, 1, float("nan")]),
        (MPPI, "temperature", 2.0, [0, float("inf")]),
        (MPPI, "correlations", [0.5], [0.5, [], [0.5, 1], "0.5"]),
        (MPPI, "spread_shares", [0.5, 2], [[-1], [None]]),
    ],
)
def test_an_option_changes_the_plan_and_a_bad_value_is_named(kind, option, good, bad):
    def step(state, action):
        return Step(state + action, -(state + action)[..., 0].abs())

    box = Actions((0,), -torch.ones(1), torch.ones(1))
    usual, changed = (solve(planner, step, [[1.5]], box)[0] for planner in (kind(), kind(**{option: good})))
    assert not torch.equal(usual.actions, changed.actions)
    for value in bad:
        with pytest.raises(InputError, match=option):
            kind(**{option: value})


def test_the_example_goes_far_by_holding_its_actions():
    assert solve(MyPlanner(hold=10), walk, [[20.0]], horizon=25)[0].value > 0
    assert solve(MyPlanner(hold=1), walk, [[20.0]], horizon=25)[0].value == 0
