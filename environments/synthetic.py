"""Synthetic: a random sparse system with no task, for exploration and discovery."""

from collections import deque
from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.environments.checks import checked_action, checked_render_mode, fraction, one_of, whole_number
from grader.environments.synthetic_mechanisms import Mechanism, linear, nonlinear

KINDS = {"linear": linear, "nonlinear": nonlinear}
NOISE_VARIANCE = (0.01, 0.1)
BOUND = 1000.0  # far beyond what a stable system visits
STEPS_PICTURED = 60


class Synthetic(gymnasium.Env):
    """s' ~ Normal(h(s, a), diagonal covariance), from a standard normal start."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(
        self,
        kind: str = "linear",
        states: int = 10,
        actions: int = 2,
        action_levels: int | None = None,
        density: float = 0.2,
        structure_seed: int = 0,
        change_at: int | None = None,
        max_steps: int = 50,
        render_mode: str | None = None,
    ) -> None:
        """Draw the graph, its mechanisms and their noise.

        Args:
            kind: `linear` or `nonlinear`.
            states: The number of state variables, from 1 to 200.
            actions: The number of action variables, from 1 to 50.
            action_levels: Evenly spaced levels for each action, or None for continuous actions from -1 to 1.
            density: The probability of each edge.
            structure_seed: Fixes the graph, the mechanisms and the noise variances.
            change_at: After this many steps of this instance, the graph and the mechanisms are drawn anew,
                once.
            max_steps: The step limit.
            render_mode: `rgb_array`, or None for no pictures.
        """
        self.render_mode = checked_render_mode(render_mode)
        kind = one_of("kind", kind, KINDS)
        states, actions = whole_number("states", states, 1, 200), whole_number("actions", actions, 1, 50)
        self.density, self.max_steps = fraction("density", density), whole_number("max_steps", max_steps, 1)
        self.change_at = None if change_at is None else whole_number("change_at", change_at, 0)
        # For scoring: from which step on it behaves as an unchanging system with which options.
        self.stages = {0: {"change_at": None}, change_at: {"change_at": 0}} if change_at else {}

        self.observation_space = spaces.Box(-BOUND, BOUND, (states,))
        self.action_space, self._levels = spaces.Box(-1, 1, (actions,)), None
        if action_levels is not None:
            self._levels = np.linspace(-1, 1, whole_number("action_levels", action_levels, 2, 100))
            self.action_space = spaces.MultiDiscrete([action_levels] * actions)
        self.factors = Factors.from_spaces(self.observation_space, self.action_space)

        self._structure = (
            kind,
            states,
            actions,
            self.density,
            whole_number("structure_seed", structure_seed, 0),
        )
        self._become(changed=change_at == 0)
        self.steps = self.total_steps = 0
        self._trail: deque[np.ndarray] = deque(maxlen=STEPS_PICTURED)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        self._trail.clear()
        return self._enter(self.np_random.normal(size=len(self.noise_variances))), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation = self._enter(self.transition(self.state, checked_action(action, self.action_space)))
        self.steps += 1
        self.total_steps += 1
        if self.total_steps == self.change_at:
            self._become(changed=True)
        return observation, 0.0, False, self.steps >= self.max_steps, {}

    def mean(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The mean of the next state, for one `state` and `action` or for a batch."""
        force = np.clip(action, -1, 1) if self._levels is None else self._levels[np.asarray(action, int)]
        return self._mechanism(np.concatenate([state, force], axis=-1))

    def transition(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Draw the state after `action`. The `state` may be any one, so that a caller can intervene."""
        noise = self.np_random.normal(size=np.shape(state))
        return self.mean(state, action) + np.sqrt(self.noise_variances) * noise

    def render(self) -> Any:
        from grader.environments.synthetic_picture import draw_system

        return draw_system(self.true_graph.mask, self._trail, STEPS_PICTURED) if self.render_mode else None

    def _enter(self, state: np.ndarray) -> np.ndarray:
        self.state = state.clip(-BOUND, BOUND).astype(np.float32)
        self._trail.append(self.state)
        return self.state.copy()

    def _become(self, changed: bool) -> None:
        variances, mask, self._mechanism = _draw_system(*self._structure, changed)
        self.noise_variances, self.noise_floor = variances.copy(), float(variances.mean())
        self.true_graph = Graph.certain(self.factors, mask.copy())


@lru_cache(8)  # a run makes the same system many times, and a large one takes half a second
def _draw_system(
    kind: str, states: int, actions: int, density: float, seed: int, changed: bool
) -> tuple[np.ndarray, np.ndarray, Mechanism]:
    """The noise variances, the graph and the mechanism. A change draws the last two again."""
    random = np.random.default_rng(seed)
    variances = random.uniform(*NOISE_VARIANCE, states)
    for _ in range(1 + changed):
        mask = random.random((states + actions, states)) < density
        for lines in (mask.T, mask[states:]):  # every state has a parent, and every action a child
            empty = np.flatnonzero(~lines.any(axis=1))
            lines[empty, random.integers(lines.shape[1], size=len(empty))] = True
        mechanism = KINDS[kind](mask, random)
    return variances, mask, mechanism
