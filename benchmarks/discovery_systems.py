"""Systems with known graphs, as transitions, for the discovery benchmarks."""

from dataclasses import replace

import gymnasium as gym
import numpy as np

from grader.core.codec import Codec
from grader.core.factors import Factor, Factors
from grader.core.graph import Graph
from grader.core.transitions import Transitions
from grader.environments.synthetic_mechanisms import linear, nonlinear

# From the equations of motion. CartPole: x, x', theta, theta', force. Pendulum: cos, sin, theta', torque.
# Under random actions the pole falls long before the cart leaves the track.
# Pendulum's reward needs only the angle's size, which the cosine gives.
CONTROL = {
    "CartPole-v1": {
        "s0": "s0 s1",
        "s1": "s1 s2 s3 a0",
        "s2": "s2 s3",
        "s3": "s2 s3 a0",
        "terminated": "s2 s3",
    },
    "Pendulum-v1": {"s0": "s0 s1 s2 a0", "s1": "s0 s1 s2 a0", "s2": "s1 s2 a0", "reward": "s0 s2 a0"},
}


def products(mask, random):
    """Sums of products of two parents. Every input is symmetric about zero, so none has an effect alone."""
    weights = np.zeros((len(mask), *mask.shape))
    for effect, column in enumerate(mask.T):
        parents = random.permutation(np.flatnonzero(column))
        for first, second in zip(parents[::2], np.roll(parents, -1)[::2], strict=True):
            weights[first, second, effect] = random.uniform(0.6, 1.6) * random.choice([-1, 1])
    return lambda x: np.einsum("ni,nj,ijk->nk", *[np.tanh(2 * x)] * 2, weights, optimize=True)


# For each family, how to draw a mechanism, and the fewest parents that a state has.
FAMILIES = {"linear": (linear, 1), "sigmoid": (nonlinear, 1), "product": (products, 2)}


def random_system(family, rows, seed, states=10, actions=2, episode=350):
    """A sparse system with noise variances up to 0.1, rolled out in time, and its edges. "null" has none."""
    random = np.random.default_rng([seed, sum(family.encode())])
    draw, fewest = FAMILIES.get(family, (linear, 0))
    mask = (random.random((states + actions, states)) < 2.4 / (states + actions)) & (family != "null")
    for column in mask.T:
        while column.sum() < fewest:
            column[random.integers(len(column))] = True
    mean, noise = draw(mask, random), np.sqrt(random.uniform(0.01, 0.1, states))
    path = random.standard_normal((-(-rows // episode), episode + 1, states + actions), dtype=np.float32)
    for t in range(episode):
        path[:, t + 1, :states] = mean(path[:, t]) + noise * path[:, t + 1, :states]
    factors = Factors(
        *(tuple(Factor(f"{p}{i}", (i,), (0,)) for i in range(n)) for p, n in (("s", states), ("a", actions)))
    )
    inputs, targets = path[:, :-1].reshape(-1, states + actions), path[:, 1:, :states].reshape(-1, states)
    data = Transitions(factors, inputs[:rows], targets[:rows], np.arange(rows) // episode)
    return data, Graph.certain(factors, mask).edges


def random_steps(name, rows, seed, outcome=None, **options):
    """Steps of a Gymnasium environment under random actions, and its true edges where they are known."""
    with gym.make(name, **options) as env:
        goal = isinstance(env.observation_space, gym.spaces.Dict)
        space = env.observation_space["observation"] if goal else env.observation_space
        states, actions = Codec.from_space(space, "observation"), Codec.from_space(env.action_space, "action")
        factors = getattr(env.unwrapped, "factors", None) or Factors.from_codecs(states, actions)
        if outcome:
            factors = replace(factors, outcome=(Factor(outcome, (0,), (2 * (outcome == "terminated"),)),))
        env.action_space.seed(seed)
        observation, episode, steps = env.reset(seed=seed)[0], 0, []
        for _ in range(rows):
            action = env.action_space.sample()
            before = states.encode(observation["observation"] if goal else observation)
            observation, reward, terminated, truncated, _ = env.step(action)
            after = states.encode(observation["observation"] if goal else observation)
            if outcome:
                after = np.r_[after, np.float32(reward if outcome == "reward" else terminated)]
            steps.append((np.r_[before, actions.encode(action)], after, episode))
            if terminated or truncated:
                observation, episode = env.reset()[0], episode + 1
        if hasattr(env.unwrapped, "true_graph"):
            truth = env.unwrapped.true_graph.edges
        else:
            laws = CONTROL.get(name, {})
            truth = {
                (cause, effect) for effect in factors.effects.names for cause in laws.get(effect, "").split()
            }
    return Transitions(factors, *map(np.array, zip(*steps, strict=True))), truth
