"""Traffic: run the lights of one four-way junction in SUMO."""

from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from grader.core.errors import import_extra
from grader.core.factors import Factor, Factors
from grader.environments.checks import checked_action, checked_render_mode, one_of, whole_number
from grader.environments.traffic_network import LANES
from grader.environments.worker import Worker

COLUMNS = [f"{quantity}_{lane}" for quantity in ("vehicles", "queue", "wait") for lane in LANES]
COLUMNS += ["phase", "next_phase", "delay", "passed", "passed_minutes"]
VEHICLES, QUEUE, WAIT = (slice(i * len(LANES), (i + 1) * len(LANES)) for i in range(3))
PHASE, NEXT_PHASE, DELAY, PASSED, PASSED_MINUTES = range(WAIT.stop, len(COLUMNS))
MOST_CARS, LONGEST_EPISODE, LONGEST_WAIT = 60, 10**6, 10**7  # on a lane; in steps; in seconds


def reward(observation: Any, action: Any, next_observation: Any) -> Any:
    """IntelliLight's reward, exactly as the environment pays it, for NumPy or torch batches of any shape.

    Args:
        observation: Not used.
        action: Whether the lights were switched.
        next_observation: The observation after the step, [..., columns].

    Returns:
        The reward of each step.
    """
    after = next_observation
    waited_minutes = (after[..., VEHICLES] * after[..., WAIT]).sum(-1) / 60
    congestion = after[..., QUEUE].sum(-1) + after[..., DELAY] + waited_minutes
    switched = action.reshape(congestion.shape) if hasattr(action, "reshape") else action
    return after[..., PASSED] + after[..., PASSED_MINUTES] - 0.25 * congestion - 5 * switched


def haste(observation: Any, action: Any, next_observation: Any) -> Any:
    """Minus the number of cars still on the approaches in `next_observation`, for a batch of steps.

    By Little's law, its sum over an episode is in proportion to their total travel time. `observation` and
    `action` are not used.
    """
    return -next_observation[..., VEHICLES].sum(-1)


class Traffic(gymnasium.Env):
    """Every 5 s, keep the phase (0) or switch (1). With `controller="actuated"`, SUMO decides instead."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    measures = ("reward", "travel_time", "queue_length", "throughput")  # keys of `info`

    def __init__(
        self, max_steps: int = 200, controller: str = "agent", render_mode: str | None = None
    ) -> None:
        """Describe the junction. This needs SUMO, which starts at the first `reset`.

        Args:
            max_steps: The step limit.
            controller: `agent`; or `actuated`, with which SUMO's own controller runs the lights and actions
                are ignored.
            render_mode: `rgb_array`, or None for no pictures.
        """
        if find_spec("libsumo") is None:  # only the worker is to load it
            import_extra("libsumo", "traffic")
        self.render_mode = checked_render_mode(render_mode)
        self.max_steps = whole_number("max_steps", max_steps, 1, LONGEST_EPISODE)
        self.controller = one_of("controller", controller, ("agent", "actuated"))

        high = np.full(len(COLUMNS), MOST_CARS, dtype=np.float32)
        high[WAIT] = high[PASSED_MINUTES] = LONGEST_WAIT
        high[[PHASE, NEXT_PHASE, DELAY]] = 1, 1, len(LANES)
        self.observation_space, self.action_space = spaces.Box(0 * high, high), spaces.Discrete(2)
        self.factors = Factors(
            tuple(Factor(name, (i,), (2 * (i in (PHASE, NEXT_PHASE)),)) for i, name in enumerate(COLUMNS)),
            (Factor("switch", (0,), (2,)),),
        )
        self.worker: Worker | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if self.worker is None or not self.worker.close.alive:
            self.worker = Worker(
                "grader.environments.traffic_junction", "Junction", self.controller != "agent"
            )
        values, measures = self._ask("reset", int(self.np_random.integers(2**31)))
        self.state, self.steps, self._return = np.array(values, dtype=np.float32), 0, 0.0
        return self.state.copy(), {"reward": 0.0} | measures

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        values, measures = self._ask("step", bool(checked_action(action, self.action_space)))
        before, self.state = self.state, np.array(values, dtype=np.float32)
        paid = float(reward(before, self.state[PHASE] != before[PHASE], self.state))
        self.steps += 1
        self._return += paid
        info = {"reward": self._return / self.steps} | measures
        return self.state.copy(), paid, False, self.steps >= self.max_steps, info

    def render(self) -> Any:
        from grader.environments.traffic_picture import draw_junction

        return draw_junction(*self._ask("scene")) if self.render_mode else None

    def close(self) -> None:
        if self.worker is not None:
            self.worker.close()

    def _ask(self, method: str, *arguments: Any) -> Any:
        if self.worker is None or not self.worker.close.alive:
            raise gymnasium.error.ResetNeeded("SUMO is not running; call reset first")
        return self.worker.call(method, *arguments)
