"""Chemical: keep ten nodes at their goal colours, under a graph that changes with the root's colour.

It follows the description of Hwang et al. (2024), "Fine-Grained Causal Dynamics Learning with Quantization".
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.environments.checks import checked_action, checked_render_mode, one_of, whole_number
from grader.environments.goal_task import Observation

NODES, COLORS, STEPS = 10, 5, 25
HIDDEN_UNITS, GAIN, BIAS = 40, 3.0, 0.2
GOAL_ACTIONS = 10


class Chemical(gymnasium.Env):
    """Setting a node's colour redraws its descendants. Each step pays the share of nodes that match.

    While the root's colour is not 0, every earlier node is a parent. While it is 0, a node's only parent is
    the root (`fork`) or the node before it (`chain`).

    Args:
        graph: `fork` or `chain`.
        structure_seed: Fixes the nodes' networks.
        render_mode: `rgb_array`, or None for no pictures.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    max_steps = STEPS

    def __init__(self, graph: str = "fork", structure_seed: int = 0, render_mode: str | None = None) -> None:
        self.render_mode, node = checked_render_mode(render_mode), np.arange(NODES)
        self._full = node[:, None] < node
        only_parent = 0 * node if one_of("graph", graph, ("fork", "chain")) == "fork" else node - 1
        self._sparse = self._full & (node[:, None] == only_parent)
        self._descendants = self._sparse if graph == "fork" else self._full
        random = np.random.default_rng(whole_number("structure_seed", structure_seed, 0))
        self._layers = [
            (_layer(random, NODES * COLORS, HIDDEN_UNITS), _layer(random, HIDDEN_UNITS, COLORS)) for _ in node
        ]
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiDiscrete([COLORS] * NODES) for key in keys})
        self.action_space = spaces.MultiDiscrete([NODES, COLORS])
        names = {f"node{index}": index for index in range(NODES)}
        self.factors = Factors.from_spaces(
            self.observation_space["observation"], self.action_space, names, {"action": (0, 1)}
        )
        # A node reaches a later one when a node between them is set. The root also chooses the graph.
        reaches = (node[:, None] + 1 < node) | (node[:, None] == node)
        self.true_graph = Graph.certain(self.factors, np.vstack([reaches, np.ones(NODES, bool)]))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        random, self.steps = self.np_random, 0
        self.state = self.goal = self.transition(
            np.zeros(NODES, np.int64), np.array([0, random.integers(COLORS)])
        )
        for action in random.integers((1, 0), (NODES, COLORS), size=(GOAL_ACTIONS, 2)):
            self.goal = self.transition(self.goal, action)
        return self._observe(), {"is_success": bool((self.state == self.goal).all())}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.state = self.transition(self.state, checked_action(action, self.action_space))
        self.steps += 1
        reward = float(self.compute_reward(self.state, self.goal))
        return self._observe(), reward, False, self.steps >= STEPS, {"is_success": reward == 1}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any = None) -> Any:
        """The share of `achieved_goal` that equals `desired_goal`, for a pair or a batch.

        `info` is unused.
        """
        return np.equal(achieved_goal, desired_goal).mean(axis=-1)

    def transition(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Draw the state after `action`. The `state` may be any one, so that a caller can intervene on it."""
        node, color = action.tolist()
        after = state.copy()
        noise = self.np_random.gumbel(size=(NODES, COLORS))
        after[node] = color
        parents, descendants = (self._full, self._full) if after[0] else (self._sparse, self._descendants)
        for child in np.flatnonzero(descendants[node]):
            (first, first_bias), (last, last_bias) = self._layers[child]
            own = np.flatnonzero(parents[:, child])
            hidden = np.maximum(first[COLORS * own + after[own]].sum(0) + first_bias, 0)
            after[child] = (hidden @ last + last_bias + noise[child]).argmax()  # a draw from the softmax
        return after

    def true_graph_at(self, state: np.ndarray, action: np.ndarray) -> Graph:
        """The edges that act for this `state` and `action`: another value of the cause would tell."""
        node, index = int(action[0]), np.arange(NODES)
        acts = np.zeros((NODES + 1, NODES), bool)
        acts[: node if state[0] else min(node, 1), node + 1 :] = True
        redrawn = (self._full if state[0] else self._descendants)[node]
        acts[index, index], acts[NODES] = ~redrawn & (index != node), True
        return Graph.certain(self.factors, acts)

    def render(self) -> Any:
        from grader.environments.chemistry_picture import draw_colouring

        graph = self._full if self.state[0] else self._sparse
        return draw_colouring(graph, list(range(NODES)), self.state, self.goal) if self.render_mode else None

    def _observe(self) -> Observation:
        return {
            "observation": self.state.copy(),
            "achieved_goal": self.state.copy(),
            "desired_goal": self.goal.copy(),
        }


def _layer(random: np.random.Generator, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonal weights, [inputs, outputs], and biases."""
    return GAIN * np.linalg.qr(random.normal(size=(inputs, outputs)))[0], random.uniform(-BIAS, BIAS, outputs)
