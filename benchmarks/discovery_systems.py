"""Systems with known graphs, as transitions, for the discovery benchmarks."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
from scipy.special import expit

from grader.codec import Codec
from grader.factors import Factor, Factors
from grader.graph import Graph
from grader.transitions import Transitions

FAMILIES = ("linear", "sigmoid", "product")
# From the equations of motion. CartPole: x, x', theta, theta', force. Pendulum: cos, sin, theta', torque.
# Under random actions the pole falls long before the cart leaves the track; the angle's size follows from cos.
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


def mechanism(family, parents, random):
    """A random function of `parents` columns. The family "null" ignores them."""
    weights = random.uniform(0.3, 0.8, parents) * random.choice([-1, 1], parents)
    if family == "sigmoid":
        first, second, third = (random.normal(size=shape) for shape in ((parents, 8), (8, 8), 8))

        def network(x):
            return expit((2 * expit(2 * x @ first) - 1) @ second) @ third

        probe = network(random.normal(size=(512, parents)))
        return lambda x: (network(x) - probe.mean()) / probe.std()
    if family == "product":  # every input is symmetric about zero, so no parent has an effect alone
        pairs = np.arange(0, parents, 2)
        return lambda x: (
            (np.tanh(2 * x[:, pairs]) * np.tanh(2 * x[:, (pairs + 1) % parents])) @ (2 * weights[pairs])
        )
    return lambda x: x @ weights


def random_system(family, rows, seed, states=10, actions=2, episode=350, noise=1.0):
    """Edge probability 0.2 and noise variances up to 0.1, rolled out in time under random actions."""
    random = np.random.default_rng([seed, sum(family.encode())])
    mask = random.random((states + actions, states)) < 2.4 / (states + actions)
    least = {"null": 0, "product": 2}.get(family, 1)
    for column in mask.T:
        column &= family != "null"
        while column.sum() < least:
            column[random.integers(len(column))] = True
    functions = [mechanism(family, column.sum(), random) for column in mask.T]

    def step(x):
        return np.stack([f(x[:, column]) for f, column in zip(functions, mask.T, strict=True)], 1)

    radius = np.abs(np.linalg.eigvals(step(np.eye(states + actions))[:states])).max()
    gain = min(1, 0.9 / max(radius, 1e-9)) if family == "linear" else 1
    noise, episodes = noise * np.sqrt(random.uniform(0.01, 0.1, states)), -(-rows // episode)
    path = random.standard_normal((episodes, episode + 1, states + actions), dtype=np.float32)
    for t in range(episode):
        path[:, t + 1, :states] = gain * step(path[:, t]) + noise * path[:, t + 1, :states]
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
