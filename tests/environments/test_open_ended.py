"""What Synthetic and Traffic promise. They have no goal, and end only at the step limit."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

VARIANTS = [("Synthetic", {}), ("Synthetic", {"kind": "nonlinear", "action_levels": 3}), ("Traffic", {})]


@pytest.fixture(params=VARIANTS, ids=str, scope="module")
def pair(request):
    name, options = request.param
    options = options | {"max_steps": 12, "render_mode": "rgb_array"}
    with (
        gymnasium.make(f"grader/{name}-v0", **options) as one,
        gymnasium.make(f"grader/{name}-v0", **options) as other,
    ):
        yield one.unwrapped, other.unwrapped


def episodes(env, seed):
    env.action_space.seed(seed)
    for episode_seed in (seed, None):
        yield env.reset(seed=episode_seed)
        yield from (env.step(env.action_space.sample()) for _ in range(env.max_steps))


def test_passes_gymnasiums_checker_without_a_warning(pair):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(pair[0])


def test_two_open_at_once_repeat_their_solo_runs(pair):
    solo = [list(episodes(pair[0], seed)) for seed in (1, 2)]
    together = list(zip(*map(episodes, pair, (1, 2)), strict=True))
    assert data_equivalence(together, list(zip(*solo, strict=True)), exact=True)
    assert not data_equivalence(*solo)


def test_episodes_stay_in_the_space_and_end_at_the_limit(pair):
    steps = [result for result in episodes(pair[0], seed=0) if len(result) == 5]
    assert all(step[0] in pair[0].observation_space for step in steps)
    assert [step[2:4] for step in steps] == 2 * (11 * [(False, False)] + [(False, True)])


def test_factors_cover_the_spaces(pair):
    env = pair[0]
    for part, space in ((env.factors.state, env.observation_space), (env.factors.action, env.action_space)):
        assert [c for factor in part for c in factor.columns] == [*range(np.size(space.sample()))]


def test_the_picture_follows_the_state(pair):
    first, *_, last = (pair[0].render() for _ in zip(range(10), episodes(pair[0], seed=0), strict=False))
    assert first.dtype == np.uint8 and first.shape == last.shape and first.shape[2] == 3
    assert not np.array_equal(first, last)
