import numpy as np
import pytest

from grader.environments.synthetic import KINDS, Synthetic


def walk(env, steps):
    env.action_space.seed(0)
    actions = np.array([env.action_space.sample() for _ in range(steps)])
    return np.array([env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)]), actions


@pytest.mark.parametrize("kind", KINDS)
def test_the_true_mechanism_errs_by_the_noise_floor(kind):
    env = Synthetic(kind, action_levels=5)
    states, actions = walk(env, 3000)
    errors = np.square(env.mean(states[:-1], actions) - states[1:]).mean(axis=0)
    assert errors == pytest.approx(env.noise_variances, rel=0.12) and env.noise_variances.max() <= 0.1
    assert errors.mean() == pytest.approx(env.noise_floor, rel=0.04)


@pytest.mark.parametrize("states", [10, 50])
@pytest.mark.parametrize("kind", KINDS)
def test_states_neither_explode_nor_collapse(kind, states):
    for seed in range(3):
        env = Synthetic(kind, states, structure_seed=seed)
        visited, _ = walk(env, 400)
        assert 2 * env.noise_floor < visited[100:].var(axis=0).mean() < 2


@pytest.mark.parametrize("density", [0, 0.2, 1])
def test_density_sets_the_share_of_edges_but_no_state_or_action_is_left_out(density):
    mask = Synthetic(states=50, density=density).true_graph.mask
    assert mask.mean() == pytest.approx(density, abs=0.025)
    assert mask.any(axis=0).all() and mask[50:].any(axis=1).all()


def test_the_graph_changes_once_however_the_episodes_fall():
    env, graphs = Synthetic(change_at=7), []
    for step in range(20):
        if step % 3 == 0:
            env.reset(seed=0)
        graphs.append(env.true_graph.edges)
        env.step(env.action_space.sample())
    assert graphs == 7 * [Synthetic().true_graph.edges] + 13 * [env.true_graph.edges]
    assert graphs[0] != graphs[-1] and graphs[0] != Synthetic(structure_seed=1).true_graph.edges
