"""What `find_graph` promises whatever the method: marks, rules, limits and repeatability."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from grader.core.errors import InputError
from grader.core.graph import Graph
from grader.discovery.search import find_graph
from grader.discovery.settings import METHODS, DiscoverySettings

EDGES = {("x", "x"), ("a", "x"), ("x", "y")}
every_method = pytest.mark.parametrize("method", METHODS.builtin)


@every_method
def test_the_same_seed_gives_the_same_graph_and_leaves_global_state_alone(find, system, method):
    def global_state():
        return pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    before, graph = global_state(), find(*system, method=method, seed=3)
    assert global_state() == before
    assert graph.edges == EDGES
    assert json.dumps(find(*system, method=method, seed=3).to_plain()) == json.dumps(graph.to_plain())
    np.testing.assert_allclose(graph.probability, expit(logit(DiscoverySettings().prior) + graph.evidence))
    assert graph.info["subsample"] == (150 if method == "kci" else None)


@every_method
def test_a_constant_is_reported_and_changes_no_other_edge(find, system, method):
    state, after, action = system
    graph = find(state | {"still": np.full(400, 2.5)}, after, action, method=method)
    assert graph.edges == EDGES
    assert graph.info["constants"] == ["still"]
    assert graph.marks["still", "y"] == graph.marks["x", "still"] == ("constant", "still never changes")


@every_method
def test_a_noise_free_law(find, parents, system, method):
    state, _, action = system
    assert parents(find(state, {"y": state["y"] + action["a"]}, action, method=method)) == {"y", "a"}


@every_method
def test_a_category_among_nine_others(find, parents, random, method):
    state = {name: random.integers(5, size=1000) for name in ("x", "y", *(f"z{i}" for i in range(9)))}
    assert "x" in parents(find(state, {"y": state["x"]}, method=method, effects=[1]))


@every_method
def test_one_of_two_copies_stays_a_parent(find, parents, system, method):
    state, after, action = system
    graph = find({"twin": 1 - 3 * state["x"]} | state, after, action, method=method)
    assert parents(graph, "x") == {"x", "a"}  # the factor itself is preferred
    assert len(parents(graph)) == 1 and parents(graph) < {"x", "twin"}
    assert graph.info["indistinguishable"] == [["twin", "x"]]
    assert (
        graph.marks["x", "y"]
        == graph.marks["twin", "y"]
        == ("cannot tell", "twin, x are copies in this data")
    )


def test_relabelled_categories_are_copies_and_a_rule_picks_between_them(find, parents, random):
    x, y = random.integers(4, size=(2, 300))
    system = {"x": x, "twin": np.array([2, 0, 3, 1])[x], "y": y}, {"y": x}
    assert find(*system).marks["twin", "y"][0] == "cannot tell"
    assert (
        parents(find(*system, forbid=[("x", "y")]))
        == parents(find(*system, require=[("twin", "y")]))
        == {"twin"}
    )


POLICIES = {
    "linear": lambda x, y: x - 2 * y,
    "smooth": lambda x, y: np.tanh(x + y),
    "switch": lambda x, y: x + y > 0,
}


@pytest.mark.parametrize("policy", POLICIES)
def test_actions_that_follow_from_the_state_are_marked(find, random, policy):
    x, y, z, noise = random.normal(size=(4, 1000))

    def doubts(action):
        after = {"x": x + action + 0.1 * noise, "z": z + noise}
        graph = find({"x": x, "y": y, "z": z}, after, {"a": action})
        return {edge: note for edge, (status, note) in graph.marks.items() if status == "cannot tell"}

    action = POLICIES[policy](x, y)
    assert set(marked := doubts(action)) == {("x", "x"), ("y", "x"), ("a", "x")}
    assert "a is a function of x, y" in marked["a", "x"]
    assert not doubts(np.where(random.random(1000) < 0.2, random.permutation(action), action))


@every_method
def test_required_and_forbidden_edges(find, system, method):
    graph = find(*system, method=method, require=[("a", "y")], forbid=[("a", "x")])
    assert graph.edges == EDGES ^ {("a", "y"), ("a", "x")}
    assert [graph.marks[edge][0] for edge in (("a", "y"), ("a", "x"))] == ["required", "forbidden"]
    assert np.isnan(graph.evidence[2, 0])


def test_bad_rules_are_named(find, system):
    with pytest.raises(InputError, match="unknown cause 'q'"):
        find(*system, require=[("q", "x")])
    with pytest.raises(InputError, match="a -> y is both required and forbidden"):
        find(*system, require=[("a", "y")], forbid=[("a", "y")])


@pytest.mark.parametrize("method", ["bayes", "score"])
@pytest.mark.parametrize("full", [False, True])
def test_data_overturns_the_start(find, transitions, system, method, full):
    start = Graph.certain(transitions(*system).factors, full)
    assert find(*system, method=method, start=start).edges == EDGES


@every_method
def test_a_column_does_not_depend_on_which_others_are_asked_for(find, system, method):
    whole, part = find(*system, method=method), find(*system, method=method, effects=[1])
    assert np.array_equal(part.evidence[:, 1], whole.evidence[:, 1])
    assert not part.probability[:, 0].any()


@every_method
def test_tiny_and_degenerate_logs_give_finite_probabilities(find, random, method):
    def column(rows):
        kinds = [random.normal(size=rows), random.integers(3, size=rows), random.random(rows) < 0.1]
        kinds += [np.round(kinds[0]), 1e6 * kinds[0] * kinds[2], np.zeros(rows)]
        return np.array(kinds, dtype=object)

    for rows in (5, 10, 10, 30):
        types = float, int, bool, float, float, float
        state, after, action = (
            {f"{prefix}{i}": values.astype(types[i]) for i, values in enumerate(column(rows))}
            for prefix in "ssa"
        )
        graph = find(state, after, action, method=method)
        assert np.isfinite(graph.probability).all() and not np.isinf(graph.evidence).any()


def test_few_false_edges_where_there_are_none(find, random):
    state = {f"x{i}": random.normal(size=350) for i in range(20)}
    state |= {f"c{i}": random.integers(2 + i % 4, size=350) for i in range(20)}
    assert find(state, {}).mask.mean() < 0.005


def test_sizes_past_the_limits_are_refused(transitions, random):
    def refusal(rows, columns, method):
        data = transitions({"x": np.zeros((2, columns))}, {})
        huge = type(data)(
            data.factors,
            *(
                np.broadcast_to(a[0], (rows, *a.shape[1:]))
                for a in (data.inputs, data.targets, data.episodes)
            ),
        )
        with pytest.raises(InputError) as error:
            find_graph(huge, DiscoverySettings(method=method))
        return str(error.value)

    assert "at least 5 transitions, got 4" in refusal(4, 2, "bayes")
    assert "at most 1024 state and action columns" in refusal(100, 1025, "bayes")
    assert "at most 64 state and action columns" in refusal(100, 65, "kci")
    assert "at most 1,342,177 rows of 100 columns" in refusal(10**9, 100, "bayes")


def test_pc_without_its_extra_says_what_to_install(find, system, monkeypatch):
    monkeypatch.setitem(sys.modules, "causallearn", None)
    with pytest.raises(InputError, match=r"grader-rl\[pc\]"):
        find(*system, method="fisherz")


def test_the_settings_and_the_base_class_load_no_torch():
    code = "import sys, grader.discovery, grader.discovery.settings; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.gpu
def test_a_gpu_finds_the_same_graph(find, system, random):
    state, after, action = system
    state |= {"c": random.integers(3, size=400)}
    after |= {"c": (state["c"] + (action["a"] + state["x"] > random.normal(size=400))) % 3}
    assert find(state, after, action, device="cuda").edges == find(state, after, action).edges
