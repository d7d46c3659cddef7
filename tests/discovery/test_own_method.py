"""A user's own method gets what the built-in ones get, and its mistakes are named."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

import grader
from grader.core.errors import InputError
from grader.discovery import Discovery
from grader.discovery.mdl.method import MDL
from grader.discovery.settings import METHODS, DiscoverySettings

TINY = {"steps": 120, "loop.updates": 4, "evaluation.episodes": 2}
EDGES = {("x", "x"), ("a", "x"), ("x", "y")}
EXAMPLES = {"my_discovery:MyDiscovery": {"least_weight": 0.2}, "my_discovery:MyJointDiscovery": {"edges": 3}}
each_example = pytest.mark.parametrize(("method", "options"), EXAMPLES.items())


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")


def answering(answer, name="find_parents", evidence=False):
    """A method whose call of that name returns `answer`."""
    return type("Fixed", (Discovery,), {name: lambda *_: answer, "gives_evidence": evidence})


@each_example
def test_the_examples_find_the_graph_of_a_log(system, method, options):
    state, after, action = system
    graph = grader.discover(state, action, after, method=method, options=options)
    assert graph.edges == EDGES
    assert set(graph.probability.flat) == {0, 1} and np.isfinite(graph.evidence).all()
    assert graph.info["method"] == method


@each_example
def test_the_examples_train(tmp_path, method, options):
    discovery = {"method": method, "options": options}
    agent = grader.train("toys:toys/Corridor-v0", out=tmp_path / "run", discovery=discovery, **TINY)
    assert agent.graph.info["method"] == method
    assert agent.graph.edges == grader.load(tmp_path / "run").graph.edges != set()


@each_example
def test_rules_constants_and_copies_are_handled(find, system, method, options):
    state, after, action = system
    state = {"twin": -state["x"], "still": np.ones(400)} | state
    graph = find(state, after, action, method, options, require=[("a", "y")], forbid=[("a", "x")])
    assert {("x", "x"), ("a", "y")} <= graph.edges
    assert not {("a", "x"), ("twin", "x"), ("still", "x")} & graph.edges
    statuses = [graph.marks[cause, "x"][0] for cause in ("twin", "still", "a")]
    assert statuses == ["cannot tell", "constant", "forbidden"]


@each_example
def test_ranks_that_share_the_effects_find_the_same_graph(find, system, method, options):
    first, second, whole = (find(*system, method, options, effects=share) for share in ([0], [1], None))
    assert np.array_equal(first.probability + second.probability, whole.probability)


def test_probabilities_are_kept_and_evidence_meets_the_prior(find, system):
    values, prior = np.array([0.2, 0.5, 0.9]), logit(DiscoverySettings().prior)
    plain, weighed = (find(*system, answering(values, evidence=flag)) for flag in (False, True))
    assert plain.probability[:, 0].tolist() == weighed.evidence[:, 0].tolist() == values.tolist()
    for graph in (plain, weighed):
        np.testing.assert_allclose(graph.probability, expit(prior + graph.evidence))


@pytest.mark.parametrize(
    ("answer", "name", "evidence", "message"),
    [
        ([True], "find_parents", False, r"Fixed.find_parents, for x, returned shape \(1,\); .* \(3,\)"),
        (np.ones((2, 3)), "find_edges", False, r"shape \(2, 3\); .* \(3, 2\), causes by effects"),
        (None, "find_edges", False, "NoneType"),
        (["x", "y", "a"], "find_parents", False, "not plain numbers"),
        (torch.ones(3, requires_grad=True), "find_parents", False, "not plain numbers"),
        ([0, np.nan, 0], "find_parents", False, "NaN"),
        ([0, np.inf, 0], "find_parents", True, "infinity"),
        ([0, 7.5, 0], "find_parents", False, "7.5, which is not a probability.*gives_evidence"),
        ([True, False, True], "find_parents", True, "booleans"),
        (None, "find_parent", False, "must override find_parents or find_edges"),
    ],
)
def test_a_malformed_answer_is_named(find, system, answer, name, evidence, message):
    with pytest.raises(InputError, match=message):
        find(*system, answering(answer, name, evidence))


def test_a_method_gets_named_read_only_arrays_and_keeps_its_own_defaults(find, system):
    _, after, action = system
    seen = {}

    class Looking(Discovery):
        def __init__(self, alpha=7):
            seen["alpha"] = alpha

        def find_parents(self, data, effect):
            seen[effect.name], seen["a"] = effect.values, data.causes["a"]
            with pytest.raises(ValueError, match="read-only"):
                data.causes.values[0] = 0
            return np.where(effect.candidates, 1, np.nan)

    assert len(find(*system, Looking, forbid=[("a", "x")]).edges) == 5
    assert seen["alpha"] == 7
    np.testing.assert_allclose(np.c_[seen["y"], seen["a"]], np.c_[after["y"], action["a"]], rtol=1e-6)


def test_a_method_may_use_gradients_and_the_global_generators(find, system):
    class Drawing(Discovery):
        def find_parents(self, data, effect):
            weights = torch.rand(3, requires_grad=True)
            (weights.square().sum() / 2).backward()
            return weights.grad.numpy() * np.random.random(3)  # noqa: NPY002

    with torch.inference_mode():
        whole, part = find(*system, Drawing), find(*system, Drawing, effects=[1])
    assert np.array_equal(whole.probability[:, 1], part.probability[:, 1])
    assert not np.array_equal(whole.probability, find(*system, Drawing, seed=1).probability)


def test_a_built_in_method_can_be_extended(find, system):
    class NoLoops(MDL):
        def find_edges(self, data):
            return np.where(np.eye(3, 2), -9.0, super().find_edges(data))

    assert find(*system, NoLoops).edges == EDGES - {("x", "x")}


def test_the_setting_holds_text_and_lists_the_built_in_methods():
    assert DiscoverySettings(method=MDL).method == "bayes"
    assert DiscoverySettings(options="{max_terms: 8}").build().max_terms == 8
    assert all(name in DiscoverySettings.model_fields["method"].description for name in METHODS.builtin)
    with pytest.raises(InputError, match="did you mean 'bayes'"):
        DiscoverySettings.parse({"method": "bays"})
    with pytest.raises(InputError, match="not a subclass"):
        DiscoverySettings(method="pathlib:Path").build()


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("bayes", "sample_rows", 256),
        ("bayes", "max_terms", 2),
        ("score", "bins", 2),
        ("score", "equivalent_sample_size", 10),
        ("gsq", "bins", 2),
        ("rcit", "sample_rows", 50),
    ],
)
def test_an_option_changes_the_evidence_and_a_bad_value_is_named(find, system, method, option, value):
    state, after, action = system
    after |= {"y": after["y"] + np.sin(3 * state["x"]), "event": state["x"] + action["a"] > 0}
    steps = state, after, action, method
    assert not np.array_equal(find(*steps).evidence, find(*steps, {option: value}).evidence)
    with pytest.raises(InputError, match=f"discovery.options.{option}"):
        find(*steps, {option: 0})
