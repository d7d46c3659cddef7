"""Mouse: keep fed and unhurt among foods, monsters and traps, whose numbers vary.

It follows the description of Yu et al. (2024), "Learning Causal Dynamics Models in
Object-Oriented Environments".
"""

from itertools import product
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from grader.core.graph import Graph
from grader.core.objects import kind_and_tag
from grader.core.task import Task
from grader.environments.checks import checked_action, checked_render_mode, one_of, whole_number
from grader.environments.goal_task import PHASES

SIZE, STEPS = 8, 300
MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
COUNTS = list(product(range(3, 7), range(1, 6), range(1, 6)))  # of foods, monsters and traps, for composition
PARENTS = {
    "mouse": ("mouse", "trap_*", "a0"),
    "health": ("health", "fullness", "mouse", "monster_*"),
    "fullness": ("fullness", "mouse", "food_*"),
    "food_*": ("mouse",),
    "trap_*": ("mouse",),
}
State = dict[str, Any]


class Mouse(gymnasium.Env):
    """Each step pays 0.05 x the change in fullness, the change in health, and 0.01 x the old fullness.

    Args:
        split: How the test differs from training: `iid`; `spurious`, in which the amounts of food follow the
            other coordinate; or `composition`, in which the numbers of objects come in new combinations.
        phase: `train` or `test`.
        render_mode: `rgb_array`, or None for no pictures.
        foods: How many there are, except under `composition`.
        monsters: Likewise.
        traps: Likewise.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}
    splits, max_steps = ("iid", "spurious", "composition"), STEPS

    def __init__(
        self,
        split: str = "iid",
        phase: str = "train",
        render_mode: str | None = None,
        foods: int = 4,
        monsters: int = 4,
        traps: int = 4,
    ) -> None:
        self.split, self.phase = one_of("split", split, self.splits), one_of("phase", phase, PHASES)
        self.render_mode = checked_render_mode(render_mode)
        given = {"foods": foods, "monsters": monsters, "traps": traps}
        self.counts: list[Any] = [[whole_number(name, count, 1, 32) for name, count in given.items()]]
        most = COUNTS[-1] if split == "composition" else self.counts[0]
        if split == "composition":
            self.counts = [counts for counts in COUNTS if sum(counts) % 2 == (phase == "test")]
        self.capacity = dict(zip(("food", "monster", "trap"), most, strict=True))

        def items(name: str, space: spaces.Space) -> spaces.Sequence:
            return spaces.Sequence(
                spaces.Dict([("cell", spaces.MultiDiscrete([SIZE] * 2)), (name, space)]), stack=True
            )

        parts = {
            "mouse": spaces.MultiDiscrete([SIZE] * 2),
            "health": spaces.Box(-200, 10, (1,)),
            "fullness": spaces.Box(0, 100, (1,)),
            "food": items("amount", spaces.Box(0, 50, (1,))),
            "monster": items("noise", spaces.Box(-99, 99, (3,))),
            "trap": items("duration", spaces.Discrete(5)),
        }
        self.observation_space = spaces.Dict(list(parts.items()))
        self.action_space = spaces.Discrete(len(MOVES))
        self.factors = Task.of(self).declared
        kinds = {name: kind_and_tag(name)[0] for name in self.factors.causes.names}
        edges = product(kinds, self.factors.effects.names)
        self.true_graph = Graph.certain(
            self.factors, [(c, e) for c, e in edges if c == e or kinds[c] in PARENTS.get(kinds[e], ())]
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[State, dict]:
        super().reset(seed=seed)
        random, self.steps = self.np_random, 0
        foods, monsters, traps = (
            random.integers(SIZE, size=(n, 2)) for n in self.counts[random.integers(len(self.counts))]
        )
        shifted = self.split == "spurious" and self.phase == "test"
        amounts = random.uniform(0, 30, len(foods)) + random.uniform(2, 4) * foods[:, int(shifted)]
        self.state: State = {
            "mouse": random.integers(SIZE, size=2),
            "health": np.full(1, 10, np.float32),
            "fullness": random.uniform(40, 60, 1).astype(np.float32),
            "food": {"cell": foods, "amount": amounts.clip(0, 50).astype(np.float32)[:, None]},
            "monster": {
                "cell": monsters,
                "noise": random.normal(0, 3 if shifted else 1, (len(monsters), 3)).astype(np.float32),
            },
            "trap": {"cell": traps, "duration": random.integers(1, 5, len(traps))},
        }
        return _copied(self.state), {}

    def step(self, action: Any) -> tuple[State, float, bool, bool, dict[str, Any]]:
        before, self.steps = self.state, self.steps + 1
        self.state = after = self.transition(before, int(checked_action(action, self.action_space)))
        gains = 0.05 * (after["fullness"] - before["fullness"]) + after["health"] - before["health"]
        reward, dead = float((gains + 0.01 * before["fullness"])[0]), bool(after["health"][0] <= 0)
        return _copied(after), reward, dead, not dead and self.steps >= STEPS, {}

    def transition(self, state: State, action: int) -> State:
        """Draw the state after `action`. The `state` may be any one, so that a caller can intervene on it."""
        random, mouse, fullness = self.np_random, state["mouse"], state["fullness"]
        food, monster, trap = state["food"], state["monster"], state["trap"]
        eats, bites, catches = ((own["cell"] == mouse).all(1) for own in (food, monster, trap))
        stuck = (catches & (trap["duration"] > 0)).any()
        grown = (food["amount"] + random.normal(1, 0.1, food["amount"].shape)).clip(0, 50)
        walked = (monster["cell"] + MOVES[random.integers(len(MOVES), size=len(bites))]).clip(0, SIZE - 1)
        drifted = monster["noise"] + random.normal(0, 0.1, monster["noise"].shape)
        health = state["health"] - 5 * bites.sum() - (fullness < 25) + (fullness >= 75)
        return {
            "mouse": mouse if stuck else (mouse + MOVES[action]).clip(0, SIZE - 1),
            "health": health.clip(max=10).astype(np.float32),
            "fullness": ((fullness - 2).clip(0) + food["amount"][eats].sum()).clip(max=100),
            "food": {"cell": food["cell"], "amount": (grown * ~eats[:, None]).astype(np.float32)},
            "monster": {"cell": walked, "noise": drifted.astype(np.float32)},
            "trap": {"cell": trap["cell"], "duration": (trap["duration"] - catches).clip(0)},
        }

    def render(self) -> Any:
        from grader.environments.mouse_picture import draw_grid

        return draw_grid(self.state, SIZE) if self.render_mode else None


def _copied(state: State) -> State:
    return {key: _copied(part) if isinstance(part, dict) else part.copy() for key, part in state.items()}
