"""Classes of objects: one mechanism for each, any number of members, and what only looks alike."""

import gymnasium
import gymnasium.utils.env_checker
import numpy as np
import pytest
from gymnasium import spaces
from toys import QUICK

import grader
from grader.core.objects import Objects, by_class, find_classes
from grader.core.task import Task
from grader.discovery.classes import find_graph_by_class
from grader.discovery.settings import DiscoverySettings

BRIEF = QUICK | {"model.ensemble": 1, "loop.rounds": 8, "policy.updates": 1200}


class Magnets(gymnasium.Env):
    """Steer a puck to 0. Magnets drift about, and each pulls it while it is near."""

    max_steps, action_space = 15, spaces.Box(-1, 1, (1,))

    def __init__(self, count=2, drifts=None):
        self.names = ["puck", *(f"magnet_{i}" for i in range(count))]
        self.observation_space = spaces.Dict({name: spaces.Box(-9, 9, (1,)) for name in self.names})
        self.drifts = np.array(drifts or [0.9] * count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, len(self.names))
        return self.seen(), {}

    def step(self, action):
        gaps = self.x[1:] - self.x[0]
        pull = (0.3 * gaps * np.exp(-4 * gaps**2)).sum()
        magnets = self.drifts[: len(gaps)] * self.x[1:] + self.np_random.normal(0, 0.03, len(gaps))
        self.x = np.r_[self.x[0] + 0.2 * action[0] + pull, magnets]
        return self.seen(), -abs(self.x[0]), False, False, {}

    def seen(self):
        return {name: np.float32([x]) for name, x in zip(self.names, self.x, strict=True)}


class Swarm(Magnets):
    """The same, with another number of magnets in each episode."""

    def __init__(self, split="more", phase="train"):
        super().__init__(6)
        self.counts, box = (4, 7) if phase == "test" else (0, 4), spaces.Box(-9, 9, (1,))
        self.observation_space = spaces.Dict(puck=box, magnet=spaces.Sequence(box))

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1 + self.np_random.integers(*self.counts))
        return self.seen(), {}

    def seen(self):
        return {"puck": np.float32(self.x[:1]), "magnet": tuple(np.float32(self.x[1:, None]))}


def puck_error(agent, env):
    """As a share of the magnets' pull."""
    misses, pulls = [], []
    for seed in range(40):
        before, action = env.reset(seed=seed)[0], np.float32([0.5])
        after = env.step(action)[0]["puck"]
        misses.append(agent.predict(before, action)["puck"] - after)
        pulls.append(after - before["puck"] - 0.1)
    return np.linalg.norm(misses) / np.linalg.norm(pulls)


def test_an_agent_for_three_objects_serves_five_and_one(tmp_path):
    grader.train(lambda: Magnets(3), steps=1200, out=tmp_path, **BRIEF)
    for count in (5, 2):
        agent = grader.load(tmp_path, env=(env := Magnets(count)))
        assert (f"magnet_{count - 1}", "puck") in agent.graph.edges and puck_error(agent, env) < 0.5
        for plan in (True, False):
            assert (
                grader.evaluate(agent, 10, env=lambda count=count: Magnets(count), plan=plan)["return"] > -3
            )
    edges = by_class(agent.graph).edges
    assert {("magnet_*", "magnet_*"), ("magnet_*", "puck")} <= edges and ("puck", "magnet_*") not in edges


def test_the_number_may_differ_between_episodes_and_phases(tmp_path):
    summary = grader.train(Swarm, split="more", steps=1200, out=tmp_path, **BRIEF).summary
    assert min(summary["return"], summary["return_policy"]) > -3
    seen = (env := Swarm(phase="test")).reset(seed=0)[0]
    with pytest.raises(grader.InputError, match="there is room for 3"):
        grader.load(tmp_path).act(seen)
    agent = grader.load(tmp_path, env=env)
    assert puck_error(agent, env) < 0.4 and len(agent.predict(seen, [0.0])["magnet"]) == len(seen["magnet"])


def test_objects_that_only_look_alike_get_their_own_mechanisms(tmp_path):
    settings = BRIEF | {"policy.enabled": False, "evaluation": {"episodes": 0}}
    grader.train(lambda: Magnets(drifts=[0.9, -0.9]), steps=1000, out=tmp_path, **settings)
    after = grader.load(tmp_path).predict({"puck": [0], "magnet_0": [0.8], "magnet_1": [0.8]}, [0.0])
    assert np.r_[after["magnet_0"], after["magnet_1"]] == pytest.approx([0.72, -0.72], abs=0.03)
    with pytest.raises(grader.InputError, match=r"magnet_\* did not behave alike"):
        grader.load(tmp_path, env=Magnets(3))


@pytest.mark.parametrize("split", ["iid", "composition"])
def test_stacking_the_members_of_each_class_finds_the_graph_of_mouse(split):
    settings = {"steps": 1500, "method": "random", "progress": False, "evaluation.episodes": 0}
    agent = grader.train("grader/Mouse-v0", split=split, **settings)
    data = agent.replay.transitions(agent.task.factors).select(agent.task.declared.causes.names)
    rules = {"require": [("a0", "health")], "forbid": [("mouse", "food_1")]}
    start, effects = grader.Graph.certain(data.factors, False), range(len(data.factors.state))
    graph = find_graph_by_class(
        data, data.factors.classes, DiscoverySettings(), **rules, start=start, effects=effects
    )
    truth = gymnasium.make("grader/Mouse-v0", split=split).unwrapped.true_graph
    assert graph.edges == truth.edges ^ {*rules["require"], *rules["forbid"]}
    assert Objects(data.factors.classes).pooled(graph, data.factors.classes, 0.1).edges == graph.edges


def test_a_class_is_one_stem_and_one_space():
    pair, one = spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (1,))
    arm = spaces.Dict(joint_angle=one, speed=one)
    names = spaces.Dict(
        van_left=pair, van_right=pair, cart_x=one, cart_xy=pair, s0=one, s1=one, arm_0=arm, arm_1=arm
    )
    found = find_classes(grader.Factors.from_spaces(names, spaces.Discrete(2)))
    assert found == ("arm_*.joint_angle", "arm_*.speed", "van_*")


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_sequence_comes_back_from_its_slots(seed, stack):
    item = [spaces.Box(1, 2, (2,)), spaces.Dict(a=spaces.Discrete(3, start=-1), b=spaces.Box(0, 1, (1,)))][
        seed % 2
    ]
    env, sequence = Magnets(), spaces.Sequence(item, stack=stack, seed=seed)
    env.observation_space, env.capacity = spaces.Dict(things=sequence) if seed else sequence, 64
    task = Task.from_plain(Task.of(env).to_plain())
    for value in (env.observation_space.sample() for _ in range(10)):
        assert gymnasium.utils.env_checker.data_equivalence(task.decode(*task.encode(value)), value)
