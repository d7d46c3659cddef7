"""The default method finds the parents of each kind of mechanism, and no others."""

from dataclasses import replace

import numpy as np
import pytest

from grader.discovery.search import find_graph
from grader.discovery.settings import DiscoverySettings

NAMES = ("x1", "x2", "x3", "x4", "x5", "y")


def normal(random, rows):
    return dict(zip(NAMES, random.normal(size=(len(NAMES), rows)), strict=True))


def discrete(random, rows, levels):
    return dict(zip(NAMES, random.integers(levels, size=(len(NAMES), rows)), strict=True))


@pytest.mark.parametrize("rows", [10, 1000])
def test_a_noise_free_sum(find, parents, random, rows):
    state, action = normal(random, rows), random.normal(size=rows)
    assert parents(find(state, {"y": state["y"] + action}, {"a": action})) == {"y", "a"}


CONTINUOUS = {
    "product": (lambda s, e: s["x1"] * s["x2"] + 0.3 * e, "x1 x2"),
    "product of three": (lambda s, e: s["x1"] * s["x2"] * s["x3"] + 0.3 * e, "x1 x2 x3"),
    "signs": (lambda s, e: np.sign(s["x1"] * s["x2"]) + 0.3 * e, "x1 x2"),
    "spread": (lambda s, e: np.exp(s["x1"] / 2) * e, "x1"),
    "even spread": (lambda s, e: s["x2"] + np.abs(s["x1"]) * e, "x1 x2"),
    "wave": (lambda s, e: np.cos(4 * s["x1"]) + 0.3 * e, "x1"),
    "clipped": (lambda s, e: np.clip(s["y"] + s["x1"], -1, 1), "y x1"),
    "rare push": (lambda s, e: s["y"] + 0.1 * s["x1"] + ((s["x2"] > 1) & (s["x3"] > 1)), "y x1 x2 x3"),
    "rare jump": (lambda s, e: np.where((s["x1"] > 1) & (s["x2"] > 1), e, s["y"]), "y x1 x2"),
    "heavy noise": (lambda s, e: s["x1"] + e / np.abs(np.roll(e, 1)), "x1"),
    "threshold": (lambda s, e: np.abs(s["x1"] + 0.3 * s["x2"]) > 1.5, "x1 x2"),
    "logistic": (lambda s, e: s["x1"] + s["x2"] + s["x3"] + s["x4"] > 2 * e, "x1 x2 x3 x4"),
    "XOR of signs": (lambda s, e: (s["x1"] > 0) ^ (s["x2"] > 0), "x1 x2"),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_causes(find, parents, random, name):
    law, expected = CONTINUOUS[name]
    state = normal(random, 1000)
    after = law(state, random.normal(size=1000))
    effect = "y" if after.dtype.kind == "f" else "event"
    assert parents(find(state, {effect: after}), effect) == set(expected.split())


CATEGORICAL = {
    "XOR": (2, lambda s, u: s["x1"] ^ s["x2"], "x1 x2"),
    "noisy XOR": (2, lambda s, u: s["x1"] ^ s["x2"] ^ (u < 0.2), "x1 x2"),
    "XOR with itself": (2, lambda s, u: s["y"] ^ s["x1"] ^ s["x2"], "y x1 x2"),
    "parity of three": (2, lambda s, u: s["x1"] ^ s["x2"] ^ s["x3"], "x1 x2 x3"),
    "sum modulo 5": (5, lambda s, u: (s["x1"] + s["x2"]) % 5, "x1 x2"),
    "match": (5, lambda s, u: np.where(s["x1"] == s["x2"], s["x3"], s["y"]), "y x1 x2 x3"),
    "noisy copy": (5, lambda s, u: np.where(u < 0.3, s["x1"], (u * 1e4).astype(int) % 5), "x1"),
    "rare noise": (5, lambda s, u: np.where(u < 0.01, (u * 1e4).astype(int) % 5, s["y"]), "y"),
    "XOR moves a number": (2, lambda s, u: (s["x1"] ^ s["x2"]) + u, "x1 x2"),
}


@pytest.mark.parametrize("name", CATEGORICAL)
def test_categorical_causes(find, parents, random, name):
    levels, law, expected = CATEGORICAL[name]
    state = discrete(random, 1000, levels)
    assert parents(find(state, {"y": law(state, random.random(1000))})) == set(expected.split())


def test_one_parent_among_nine_unrelated_variables(find, random):
    state = {name: random.integers(5, size=1000) for name in ("x", "y", *(f"z{i}" for i in range(9)))}
    assert find(state, {"y": state["x"]}).edges == {("x", "y")}


def test_a_rare_conjunction_whatever_the_categories_are_numbered(find, parents, random):
    state = {
        "has_key": random.random(2000) < 0.4,
        "distance": random.random(2000),
        "noise": random.random(2000),
    }
    state["door"], action = random.random(2000) < 0.5, random.integers(4, size=2000)
    opens = state["has_key"] & (state["distance"] < 0.1) & (action == 2)
    assert 0.005 < opens.mean() < 0.015
    graph = find(state, {"door": opens}, {"action": action})
    assert parents(graph, "door") == {"has_key", "distance", "action"}

    state |= {"has_key": ~state["has_key"], "door": ~state["door"]}
    renumbered = find(state, {"door": ~opens}, {"action": np.array([3, 1, 0, 2])[action]})
    np.testing.assert_allclose(renumbered.evidence, graph.evidence, atol=1e-3)


def test_units_and_heavy_tails_change_nothing(find, random):
    state = dict(zip(NAMES, random.standard_t(1.5, size=(6, 1000)), strict=True))
    after = {"y": 0.5 * state["y"] + state["x1"] + random.standard_t(2, size=1000)}
    after["x2"] = np.tanh(state["x3"]) + 0.3 * random.normal(size=1000)
    units = dict(zip(NAMES, [1e-9, 1e9, 1, 1e4, 1e-3, 1e6], strict=True))
    graph = find(state, after)
    rescaled = find(*({name: units[name] * (x + 7) for name, x in part.items()} for part in (state, after)))
    assert graph.edges == rescaled.edges == {("y", "y"), ("x1", "y"), ("x3", "x2")}


@pytest.mark.parametrize("noise", [0, 0.05])
def test_misfit_is_not_blamed_on_a_bystander_as_rows_grow(find, parents, random, noise):
    state = normal(random, 10_000)
    signal = np.sin(2 * state["x1"] * state["x2"]) + np.sqrt(np.abs(state["x1"]))
    state["x3"] = state["x1"] * state["x2"] + 0.5 * random.normal(size=10_000)
    graph = find(state, {"y": signal + noise * random.normal(size=10_000)}, effects=[5])
    assert parents(graph) == {"x1", "x2"}


def test_a_weak_edge_is_found_from_rows_beyond_the_sample(find, parents, random):
    state = normal(random, 400_000)
    after = {"y": state["x1"] + 0.011 * state["x2"] + random.normal(size=400_000)}
    graph = find(state, after, effects=[5])
    assert parents(graph) == {"x1", "x2"}
    assert graph.info["subsample"] == 2**15


def test_a_dense_mechanism_among_many_columns(find, parents, random):
    causes = random.normal(size=(2000, 100))
    state = {f"x{index}": column for index, column in enumerate(causes.T)}
    after = {"sum": causes[:, :30].sum(1) + random.normal(size=2000), "both": (causes[:, :2] > 0).all(1)}
    graph = find(state, after, effects=[100, 101])
    assert parents(graph, "sum") == {f"x{index}" for index in range(30)}
    assert parents(graph, "both") == {"x0", "x1"}


def test_a_factor_of_several_columns_is_one_node(find, random):
    body, wind, push = (random.normal(size=(500, 2)) for _ in range(3))
    after = {"body": np.c_[body[:, 0] + body[:, 1], body[:, 1] + push[:, 0] * push[:, 1]]}
    assert find({"body": body, "wind": wind}, after, {"push": push}).edges == {
        ("body", "body"),
        ("push", "body"),
    }


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_rounded_numbers_are_not_taken_for_fixed_steps(find, random, decimals):
    state = {f"x{index}": random.normal(size=2000) for index in range(8)}
    after = {name: state["x0"] + random.normal(size=2000) for name in state}
    rounded = ({name: values.round(decimals) for name, values in part.items()} for part in (state, after))
    assert find(*rounded).edges == find(state, after).edges >= {("x0", name) for name in after}


def test_doubles_keep_their_precision_under_a_large_offset(transitions, parents, random):
    state = normal(random, 500)
    data = transitions(state, {"y": state["x1"] + 0.3 * random.normal(size=500)})
    data = replace(data, inputs=data.inputs.astype(float) + 1.7e9, targets=data.targets.astype(float) + 1.7e9)
    assert parents(find_graph(data, DiscoverySettings())) == {"x1"}


def test_four_events_show_a_noise_free_rule(find, parents, random):
    state = discrete(random, 1500, 3) | {"y": np.zeros(1500, dtype=int)}
    opens = (state["x1"] == 0) & (state["x2"] == 1) & (state["x3"] == 2)
    kept = ~opens | (opens.cumsum() <= 4)
    state = {name: values[kept] for name, values in state.items()}
    assert parents(find(state, state | {"y": opens[kept]})) == {"x1", "x2", "x3"}


def test_a_column_that_changes_only_outside_the_sample_is_harmless(find, parents, random):
    state = normal(random, 100_000)
    state |= {f"blip{row}": 5.0 * (np.arange(100_000) == row) for row in range(4)}
    assert parents(find(state, {"y": state["x1"] + random.normal(size=100_000)}, effects=[5])) == {"x1"}


def test_rows_beyond_the_sample_do_not_turn_misfit_into_edges(find, parents, random):
    state = normal(random, 600_000)
    signal = np.tanh(3 * state["x1"] * state["x2"])
    state["x3"] = signal + random.normal(size=600_000)
    assert parents(find(state, {"y": signal + 0.1 * random.normal(size=600_000)}, effects=[5])) == {
        "x1",
        "x2",
    }
