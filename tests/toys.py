"""Small environments of the kinds that users bring."""

import gymnasium
import numpy as np
from gymnasium import spaces

QUICK = {"progress": False, "evaluation": {"episodes": 10, "points": 0}}
QUICK |= {"policy.width": 48, "policy.value_width": 48, "policy.batch": 96, "policy.updates_per_step": 2}


class Corridor(gymnasium.Env):
    """Walk to a goal cell; a lamp flickers beside the point. Cells and moves count from negative numbers."""

    def __init__(self, in_place=False, limit=12):
        cell = spaces.MultiDiscrete([7], start=[-3])
        state = spaces.Dict(cell=spaces.Discrete(7, start=-3), lamp=spaces.MultiBinary(1))
        self.observation_space = spaces.Dict(observation=state, achieved_goal=cell, desired_goal=cell)
        self.action_space = spaces.Discrete(3, start=-1)
        self.in_place, self.max_steps = in_place, limit
        self.achieved = np.zeros(1, dtype=np.int64)

    def observe(self):
        self.achieved = self.achieved if self.in_place else self.achieved.copy()
        self.achieved[0] = self.cell
        state = {"cell": self.cell, "lamp": self.np_random.integers(2, size=1, dtype=np.int8)}
        return {"observation": state, "achieved_goal": self.achieved, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, goal = self.np_random.choice(7, 2, replace=False) - 3
        self.goal, self.t = np.array([goal]), 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.cell, self.t = np.clip(self.cell + action, -3, 3), self.t + 1
        done = bool(self.cell == self.goal[0])
        return self.observe(), float(done), done, self.t >= self.max_steps, {}

    def compute_reward(self, achieved, desired, info):
        return float(achieved[0] == desired[0])  # one goal at a time


class Point(gymnasium.Env):
    """Push a point to a goal. The achieved goal is `seen_as` of its position."""

    max_steps = 20

    def __init__(self, seen_as=lambda position: position, norm=2):
        def box(size):
            return spaces.Box(-np.inf, np.inf, (size,))

        self.observation_space = spaces.Dict(observation=box(3), achieved_goal=box(2), desired_goal=box(2))
        self.action_space = spaces.Box(-1, 1, (2,))
        self.seen_as, self.norm = seen_as, norm

    def observe(self):
        parts = [self.np_random.normal(), *self.position[::-1]], self.seen_as(self.position), self.goal
        return dict(
            zip(("observation", "achieved_goal", "desired_goal"), map(np.float32, parts), strict=True)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, target = self.np_random.uniform(-1, 1, (2, 2))
        self.goal, self.t = self.seen_as(target), 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.t = self.position + 0.2 * action, self.t + 1
        observation = self.observe()
        reward = self.compute_reward(observation["achieved_goal"], self.goal, {})
        return observation, reward, False, self.t >= self.max_steps, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, self.norm, axis=-1) > 0.2)


class Clock(gymnasium.Env):
    """Counts its steps, so a stored step that crosses a reset shows. Its length is drawn at each reset."""

    steps_taken = 0

    def __init__(self, lengths=(3, 4, 5), terminates=False):
        self.observation_space, self.action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)
        self.lengths, self.terminates = lengths, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = np.zeros(1, np.float32), self.np_random.choice(self.lengths)
        return self.time, {}

    def step(self, action):
        Clock.steps_taken += 1
        self.time += 1  # the same array each time
        over = bool(self.time[0] >= self.length)
        return self.time, float(action), over and self.terminates, over and not self.terminates, {}


class Cliff(gymnasium.Env):
    """Cell 2 ends the episode. A model could dream of riches beyond it; cell 0 pays a little for ever."""

    max_steps = 10

    def __init__(self):
        self.observation_space, self.action_space = spaces.Discrete(6), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.t = int(self.np_random.choice([1, 1, 3])), 0
        return self.cell, {}

    def step(self, action):
        self.cell, self.t = min(5, max(0, self.cell + 2 * int(action) - 1)), self.t + 1
        return self.cell, [1, 0, 0, 10, 10, 10][self.cell], self.cell == 2, self.t >= self.max_steps, {}


class Ledge(gymnasium.Env):
    """Every step costs, least in cell 1. Cell 4 costs more than a whole episode, and ends it."""

    max_steps = 10

    def __init__(self):
        self.observation_space, self.action_space = spaces.Discrete(5), spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.t = int(np.random.randint(4)), 0  # noqa: NPY002  # as many users' environments do
        return self.cell, {}

    def step(self, action):
        self.cell, self.t = max(0, self.cell + int(action)), self.t + 1
        return self.cell, [-2, -1, -2, -2, -25][self.cell], self.cell == 4, self.t >= self.max_steps, {}


class Dial(gymnasium.Env):
    """A mixed action: pick one of two dials, and turn it. The reward is for both being near zero."""

    max_steps = 10

    def __init__(self):
        self.observation_space = spaces.Tuple([spaces.Box(-9, 9, (1,)), spaces.Box(-9, 9, (1,))])
        self.action_space = spaces.Dict(which=spaces.Discrete(2, start=5), turn=spaces.Box(-0.5, 0.5, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dials, self.t = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32), 0
        return tuple(self.dials.copy()), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.dials[action["which"] - 5] += action["turn"]
        self.t += 1
        return tuple(self.dials.copy()), -float(abs(self.dials).sum()), False, self.t >= self.max_steps, {}


def dial_reward(observation, action, after):
    return -(after[0].abs() + after[1].abs())[:, 0]


def with_spaces(observation_space, action_space):
    env = Clock()
    env.observation_space, env.action_space = observation_space, action_space
    return env


if "toys/Corridor-v0" not in gymnasium.registry:
    gymnasium.register("toys/Corridor-v0", Corridor)
