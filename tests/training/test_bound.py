"""The bound's terms, the gradient posterior and the policy."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from toys import QUICK, Corridor

import grader
from grader.models.predictor import MaskedPredictor
from grader.training.bound import Bound
from grader.training.posterior import divergence, sample_masks
from grader.training.train import run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    learner = grader.learner(Corridor, steps=400, **{key: QUICK[key] for key in QUICK.keys() - {"progress"}})
    run(learner, folder, [], progress=False)
    return learner, folder


def test_the_bound_equals_an_exact_sum_over_graphs_and_lies_below_the_evidence(trained):
    learner, prior = trained[0], 0.1
    agent, replay, factors = learner.agent, learner.agent.replay.take(slice(20)), learner.agent.task.factors
    learned, q = agent.graph, np.random.default_rng(0).uniform(0.2, 0.9, (3, 2))
    inputs, targets = torch.tensor(replay.inputs).float().T, torch.tensor(replay.targets).float().T
    view = MaskedPredictor(agent.model, agent.effects, np.ones(agent.model.mask.shape, dtype=bool))
    log_q, log_prior, likelihood = [], [], []
    for edges in itertools.product([0.0, 1.0], repeat=q.size):
        edges = np.reshape(edges, q.shape)
        mask = torch.tensor(replace(learned, probability=edges).over(factors).probability).float()
        likelihood.append(
            view.bind(mask[..., None])(inputs).log_likelihood(view.observed(targets)).sum().item()
        )
        log_q.append(np.log(np.where(edges, q, 1 - q)).sum())
        log_prior.append(np.log(np.where(edges, prior, 1 - prior)).sum())
    weights, joint = np.exp(log_q), np.add(likelihood, log_prior)

    agent.graph = replace(learned, probability=q)
    terms = Bound(agent, learner.posterior, replay).terms(torch.Generator(), samples=100_000)
    agent.graph = learned
    assert terms["kl"] * 20 == pytest.approx(weights @ np.subtract(log_q, log_prior), rel=1e-4)
    terms["bound"] = terms["log_likelihood"] - terms["kl"]
    assert terms["bound"] * 20 == pytest.approx(weights @ (joint - log_q), rel=0.02)
    assert terms["bound"] * 20 < np.logaddexp.reduce(joint)


def test_the_three_terms_and_their_sum_are_logged(trained):
    last = pd.read_csv(trained[1] / "metrics.csv").iloc[-1]
    assert last.bound == pytest.approx(last.log_likelihood + last.log_policy - last.kl)
    assert last.kl > 0 > last.log_policy


def test_relaxed_edges_are_exact_draws_with_a_gradient():
    probability = torch.tensor([[0.0, 0.3, 1.0]], requires_grad=True)
    masks = sample_masks(probability, 5000, torch.Generator())
    assert set(masks.unique().tolist()) == {0, 1}
    assert masks.mean(2)[0].tolist() == pytest.approx([0, 0.3, 1], abs=0.02)
    assert torch.autograd.grad(masks.sum(), probability)[0][0, 1] > 0
    assert divergence(torch.tensor([0.1]), 0.1) == pytest.approx(0, abs=1e-6)


def test_the_gradient_posterior_keeps_causes_and_drops_bystanders():
    agent = grader.train(Corridor, steps=600, graph={"update": "gradient"}, **QUICK)
    assert {cause for cause, effect in agent.graph.edges if effect == "cell"} == {"cell", "a0"}
    assert agent.summary["success"] == 1


def test_the_policy_reads_only_what_can_affect_the_goal_and_exports(trained, tmp_path):
    agent = trained[0].agent
    rows = torch.tensor(
        [[cell, 0, cell, goal] for cell in range(7) for goal in range(7) if cell != goal]
    ).float()
    lit = rows + torch.tensor([0, 1, 0, 0])
    assert torch.equal(*(agent.policy.encoder(*own.split([3, 1], 1)) for own in (rows, lit)))
    agent.export(tmp_path / "policy.pt2")
    moves = torch.export.load(tmp_path / "policy.pt2").module()(rows)[:, 0] - 1
    assert torch.equal(moves, (rows[:, 3] - rows[:, 0]).sign())


def test_the_policy_can_be_switched_off():
    agent = grader.train(Corridor, steps=40, policy={"enabled": False}, **QUICK)
    with pytest.raises(grader.InputError, match="no policy"):
        agent.act(Corridor().reset(seed=0)[0], plan=False)
