"""Random mechanisms that obey a mask of shape [states + actions, states]."""

from collections.abc import Callable

import numpy as np

Mechanism = Callable[[np.ndarray], np.ndarray]  # [..., states + actions] to the mean next [..., states]
WEIGHT_SIZE, SPECTRAL_RADIUS = (0.3, 0.8), 0.9
HIDDEN_UNITS, GAIN, PROBES = 8, 3.0, 256


def linear(mask: np.ndarray, random: np.random.Generator) -> Mechanism:
    """A stable linear mechanism with the edges of `mask`, and weights drawn from `random`."""
    weights = mask * random.uniform(*WEIGHT_SIZE, mask.shape) * random.choice([-1, 1], mask.shape)
    feedback = weights[: mask.shape[1]]
    feedback /= max(1, np.abs(np.linalg.eigvals(feedback)).max() / SPECTRAL_RADIUS)
    return lambda inputs: inputs @ weights


def nonlinear(mask: np.ndarray, random: np.random.Generator) -> Mechanism:
    """A small sigmoid network for each state, with the edges of `mask`, and weights drawn from `random`."""
    layers = zip(*(_draw_network(parents, random) for parents in mask.T), strict=True)
    networks = [np.stack(layer) for layer in layers]
    return lambda inputs: _network(np.atleast_2d(inputs), *networks)[..., 0].T.reshape(*inputs.shape[:-1], -1)


def _network(inputs: np.ndarray, *layers: np.ndarray) -> np.ndarray:
    first, bias, second, last, shift = layers
    return _sigmoid(_sigmoid(inputs @ first + bias) @ second) @ last + shift


def _sigmoid(values: np.ndarray) -> np.ndarray:
    """The logistic function less its midpoint."""
    return np.tanh(values / 2) / 2


def _draw_network(is_parent: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Scaled on standard normal probes, so that parents matter alike and the output is standard too."""
    count = is_parent.sum()
    first, bias, second, last = (
        GAIN * random.normal(size=shape)
        for shape in ((count, HIDDEN_UNITS), (1, HIDDEN_UNITS), (HIDDEN_UNITS,) * 2, (HIDDEN_UNITS, 1))
    )
    bias /= 2
    usual, other = random.normal(size=(2, PROBES, count))
    probes = np.concatenate([usual[None], np.where(np.eye(count, dtype=bool)[:, None], other, usual)])
    for _ in range(3):
        first *= GAIN / np.sqrt(np.square(first).sum(axis=0).mean())
        outputs = _network(probes, first, bias, second, last, np.zeros(1))
        effects = (outputs[1:] - outputs[0]).std(axis=1)
        first *= effects.mean() / effects
    outputs = _network(usual, first, bias, second, last, np.zeros(1))
    padded = np.zeros((len(is_parent), HIDDEN_UNITS))
    padded[is_parent] = first
    return padded, bias, second, last / outputs.std(), -outputs.mean(keepdims=True) / outputs.std()
