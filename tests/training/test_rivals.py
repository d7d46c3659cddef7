"""A rival differs from the default only in what its name says."""

import numpy as np
import pytest
import torch
from toys import QUICK

import grader
from grader.config import resolve
from grader.control.choosers import simulator_for
from grader.control.particles import averaged, particles_of
from grader.core.graph import Graph
from grader.planners import Actions, Problem, Step
from grader.training.bound import Bound


@pytest.mark.parametrize("preset", ["unlock", "stack", "chemistry", "crash"])
def test_a_presets_tuning_reaches_grader_and_its_variants_alone(preset):
    tuned = resolve(preset, {})
    assert tuned.differences(resolve(tuned.task, {"steps": tuned.steps}))
    for method in ("oracle", "offline"):
        assert tuned.differences(resolve(preset, {"method": method})).keys() == {"method"}
    for method, own in {"score": "discovery.method", "dense": "model.local_graphs"}.items():
        assert tuned.differences(resolve(preset, {"method": method})).keys() == {"method", own}
    for method in ("pets", "paper", "model-free", "causal"):
        plain = resolve(tuned.task, {"method": method, "steps": tuned.steps})
        assert resolve(preset, {"method": method}) == plain


def test_a_file_tunes_one_method_on_top_of_a_preset(tmp_path):
    (file := tmp_path / "mine.yaml").write_text(
        "task: crash\nmodel.batch: 32\ntuned: {grader: {model.width: 8}, pets: {planner.horizon: 7}}"
    )
    ours, pets = (resolve(file, {"method": method}) for method in ("grader", "pets"))
    assert (ours.model.width, ours.model.batch, ours.loop.envs, ours.planner.horizon) == (8, 32, 32, 20)
    assert (pets.model.width, pets.model.batch, pets.loop.envs, pets.planner.horizon) == (64, 32, None, 7)


@pytest.mark.parametrize(
    ("tuned", "message"),
    [("{gradr: {}}", "did you mean 'grader'"), ("[grader]", "like"), ("{pets: 3}", "like")],
)
def test_a_mistake_under_tuned_is_named(tmp_path, tuned, message):
    (file := tmp_path / "mine.yaml").write_text(f"task: crash\ntuned: {tuned}")
    with pytest.raises(grader.InputError, match=message):
        resolve(file, {})


@pytest.mark.parametrize(
    ("former", "name"), [("plan2explore", "disagreement"), ("cid", "action-cmi"), ("asr", "gradient-mask")]
)
def test_a_former_name_gives_the_same_run(former, name):
    assert resolve("synthetic-linear", {"method": former}) == resolve("synthetic-linear", {"method": name})


def test_dense_has_the_network_that_the_discovered_graph_would_give(monkeypatch):
    truth = grader.learner("crash").monitor.truth
    monkeypatch.setattr(
        "grader.training.posterior.find_graph_by_class",
        lambda data, *_, **__: Graph.over(truth, data.factors),
    )
    small = {"steps": 64, "loop": {"rounds": 1, "updates": 2}, "policy.enabled": False, "progress": False}
    dense, oracle = (
        grader.train("crash", method=method, evaluation={"episodes": 0}, **small)
        for method in ("dense", "oracle")
    )
    assert (
        dense.graph.mask.all() and dense.model.mask[:, : len(dense.effects)].sum() == dense.graph.mask.sum()
    )
    shapes = [{name: weight.shape for name, weight in own.state_dict().items()} for own in (dense, oracle)]
    assert dense.model.sharing.all() and shapes[0] == shapes[1]


def test_pets_resamples_its_steps_and_draws_each_particle_from_one_member():
    learner = grader.learner("Pendulum-v1", method="pets")
    agent = grader.train(
        "Pendulum-v1", method="pets", steps=200, **QUICK | {"loop.rounds": 1, "evaluation.episodes": 0}
    )
    counts = Bound(agent, learner.posterior, agent.replay).bootstrap
    assert (counts == 0).float().mean() == pytest.approx(np.exp(-1), abs=0.05) and counts.max() >= 3

    state, action = torch.tensor([1.0, 0, 0]).expand(1, 500, 3), torch.zeros(1, 500, 1)
    with torch.no_grad():
        agent.model.mechanisms.last_bias[2, :, 0] += 50 * torch.arange(5.0)[:, None]
        particles = particles_of(agent, simulator_for(agent), torch.Generator())
        speeds = torch.stack([own.step(state, action).state[0, :, 2] for own, _ in particles])
    assert (speeds.mean(1).diff() > 10 * speeds.std(1).max()).all() and speeds.std(1).min() > 0


def test_particles_that_end_early_count_for_their_own_steps_alone():
    def problem(reward, survival):
        def step(state, action):
            return Step(state + 1, *(torch.full(state.shape[:2], value) for value in (reward, survival)))

        actions = Actions((0,), torch.zeros(1), torch.ones(1))
        return Problem(torch.zeros(1, 1), step, actions, 3, 0.9, tail=lambda state: reward * state[..., 0])

    problems = [problem(1.0, 0.0), problem(2.0, 0.5), problem(-1.0, 1.0)]
    shares, plans = [0.2, 0.3, 0.5], torch.zeros(3, 1, 1, 1)
    alone = [float(own.returns(plans)) for own in problems]
    assert float(averaged(problems, shares).returns(plans)) == pytest.approx(np.dot(alone, shares))


def test_cdl_finds_the_graph_with_the_one_model_that_it_predicts_with():
    settings = {"env.states": 3, "explore.threshold": 0.05, "loop": {"rounds": 4, "updates": 400}}
    agent = grader.explore("synthetic-linear", method="cdl", steps=1000, progress=False, **settings)
    truth = grader.learner("synthetic-linear", **settings).monitor.truth
    assert agent.graph.edges == truth.edges | {(name, name) for name in truth.effects}
    assert agent.summary["prediction_error"] < 1.5 * agent.summary["noise_floor"]
