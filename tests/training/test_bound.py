"""The bound, the two ways of climbing it, the use of q's doubt, and the policy."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from toys import QUICK, Corridor

import grader
from grader.control.choosers import controller_for, simulator_for
from grader.control.particles import averaged, particles_of
from grader.control.simulators import ImaginedSteps
from grader.control.situations import Situation
from grader.core.ranks import Ranks
from grader.discovery import Discovery
from grader.exploration.doubt import with_doubt
from grader.models.predictor import MaskedPredictor
from grader.training.likelihood import Likelihood, divergence
from grader.training.train import run

ON_A_LOG = {"progress": False, "one_episode": True, "model.width": 16, "model.local_graphs": False}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = {key: QUICK[key] for key in QUICK.keys() - {"progress"}}
    # With more updates the first round would learn all that there is, and leave the bound nothing to gain.
    learner = grader.learner(Corridor, steps=400, **settings, **{"loop.updates": 150})
    run(learner, folder, [], progress=False)
    return learner, folder


class Everything(Discovery):
    def find_parents(self, data, effect):
        return effect.candidates * 0.99


class Forgetful(Discovery):
    """Proposes every edge at first, and none once there are 150 steps."""

    def find_parents(self, data, effect):
        return effect.candidates * (0.99 if len(data) < 150 else 0.01)


def graded_log(rows=400):
    """The first state follows the actions with ever smaller weights. The second is noise."""
    random = np.random.default_rng(0)
    states, actions, after = (random.normal(size=(rows, width)) for width in (2, 4, 2))
    after[:, 0] += actions @ [2, 0.6, 0.3, 0]
    return states, actions, after


def summed_over_graphs(agent, steps, q, prior=0.1):
    """The bound and the log-evidence, by listing every graph that q allows."""
    inputs, targets = agent.as_tensor(steps.inputs.T), agent.as_tensor(steps.targets.T)
    predictor = MaskedPredictor(agent.model, agent.effects, np.ones(agent.model.mask.shape, dtype=bool))
    log_q, joint = [], []
    for edges in itertools.product(*([0, 1] if 0 < chance < 1 else [chance] for chance in q.ravel())):
        edges = np.reshape(edges, q.shape)
        mask = torch.tensor(replace(agent.graph, probability=edges).over(agent.task.factors).probability)
        fit = predictor.bind(mask.float()[..., None])(inputs).log_likelihood(predictor.observed(targets))
        log_q.append(np.log(np.where(edges, q, 1 - q)).sum())
        joint.append(fit.sum().item() + np.log(np.where(edges, prior, 1 - prior)).sum())
    return np.exp(log_q) @ np.subtract(joint, log_q), np.logaddexp.reduce(joint)


def test_the_bound_equals_an_exact_sum_over_graphs_and_lies_below_the_evidence(trained):
    agent = trained[0].agent
    steps, q = agent.replay.take(slice(20)), np.random.default_rng(0).uniform(0.2, 0.9, (3, 2))
    q[0, 1] = 1
    whole = replace(agent.graph, probability=q).over(agent.task.factors).probability
    bound = Likelihood(agent, steps, agent.effects, Ranks()).expected(whole).sum() - divergence(q, 0.1).sum()
    exact, evidence = summed_over_graphs(agent, steps, q)
    assert bound == pytest.approx(exact, rel=1e-4) and bound < evidence


def test_the_edges_gradient_is_that_of_the_exact_bound(trained):
    agent = trained[0].agent
    likelihood = Likelihood(agent, agent.replay.take(np.arange(4000) % 400), agent.effects, Ranks())
    q = replace(agent.graph, probability=np.full((3, 2), 0.7)).over(agent.task.factors).probability
    gains = likelihood.gains(q, q > 0)
    for edge in map(tuple, np.argwhere(q)):
        nudged = q.copy()
        nudged[edge] += 0.1
        slope = (likelihood.expected(nudged) - likelihood.expected(q)).sum() / 0.1
        assert gains[edge] == pytest.approx(slope, rel=0.1, abs=0.01 * abs(gains).max())


@pytest.mark.parametrize("model", [{}, {"shared": 1}])
def test_no_alternation_lowers_the_bound_on_fixed_data(model):
    class Watch(Callback):
        def on_train_batch_end(self, trainer, learner, *_):
            agent = learner.agent
            exact.append(
                summed_over_graphs(agent, agent.replay, agent.graph.probability)[0] / len(agent.replay)
            )
            logged.append(learner.history[-1]["bound"])

    # At this rate and batch the gradient steps alone go down about as often as up.
    exact, logged, rough = [], [], {"learning_rate": 0.1, "batch": 8} | model
    settings = {"loop": {"rounds": 15, "updates": 150}, "graph.update": "coordinate"} | ON_A_LOG
    grader.fit(*graded_log(), callbacks=[Watch()], model=rough, **settings)
    assert logged == pytest.approx(exact, abs=1e-4)
    assert np.diff(exact).min() > -1e-5 and exact[-1] > exact[0] + 0.05


def test_a_stronger_prior_gives_a_sparser_graph_from_the_same_proposal():
    def edges(prior):
        settings = {"discovery": {"method": Everything, "prior": prior}, "graph.update": "coordinate"}
        return grader.fit(*graded_log(), loop={"updates": 100}, **settings, **ON_A_LOG).graph.edges

    weak, usual, strong = map(edges, (0.9, 1e-3, 1e-30))
    assert weak > usual > strong > set()


def test_the_bound_overrules_discovery_both_ways():
    def parents(**settings):
        settings |= QUICK | {"policy.enabled": False, "discovery.method": Forgetful}
        return {
            c for c, effect in grader.train(Corridor, steps=400, **settings).graph.edges if effect == "cell"
        }

    assert parents(graph={"update": "coordinate"}) == {"cell", "a0"}
    assert parents() == set()  # a method that is named has the last word


def test_the_terms_are_logged_and_the_bound_on_fixed_steps_rises(trained):
    rows = pd.read_csv(trained[1] / "metrics.csv")
    last = rows.iloc[-1]
    assert last.bound == pytest.approx(last.log_likelihood + last.log_policy - last.kl)
    assert last.kl > 0 > last.log_policy
    assert (rows.bound_rise[1:] >= 0).all() and last.fixed_bound > rows.fixed_bound[0] + 0.03


def test_the_gradient_posterior_drops_a_stand_in_for_a_true_parent():
    """The key lies in the door's row, so either tells where the door opens."""
    settings = {"graph.update": "gradient", "policy.enabled": False, "loop.random_actions": 1, "env.size": 5}
    settings |= {"loop.optimism": 0, "model.local_graphs": False, "planner.samples": 16}
    agent = grader.train(
        "unlock", split="spurious", steps=2000, progress=False, evaluation={"episodes": 0}, **settings
    )
    assert agent.summary["graph"]["shd"] == 0


@pytest.fixture
def in_doubt(trained):
    """The agent, with a chance of a half that its action moves it."""
    agent, learned = trained[0].agent, trained[0].agent.graph
    edge = np.outer(np.equal(learned.causes, "a0"), np.equal(learned.effects, "cell"))
    agent.graph = replace(learned, probability=np.where(edge, 0.500001, learned.mask))
    yield agent
    agent.graph = learned


@torch.no_grad()
def test_plans_are_scored_by_their_mean_over_graphs_drawn_from_q(in_doubt):
    agent, generator = in_doubt, torch.Generator()
    controller = controller_for(agent, simulator_for(agent), generator)
    versions, shares = zip(*controller.particles, strict=True)
    start, goal, plans = torch.tensor([[0.0, 0, 0]]), torch.tensor([[3.0]]), torch.full((3, 1, 1, 1), 2.0)
    problems = [replace(controller, simulator=own).pose(start, goal) for own in versions]
    without, present = (float(problem.returns(plans)) for problem in problems)
    assert (
        shares == (0.5, 0.5) and present == float(controller.pose(start, goal).returns(plans)) > without + 0.3
    )
    assert float(averaged(problems, shares).returns(plans)) == pytest.approx((present + without) / 2)
    assert controller([Situation(np.zeros(3), np.array([3.0]))]).tolist() == [[2]]
    agent.graph = replace(agent.graph, probability=agent.graph.mask * 1.0)
    assert not particles_of(agent, simulator_for(agent), generator)


def test_the_steps_that_would_settle_a_doubtful_edge_are_paid(in_doubt):
    states, actions = torch.tensor([[3.0, 0, 3]] * 3), torch.arange(3.0)[:, None]
    steps = ImaginedSteps(states, actions, states, torch.zeros(3))
    assert with_doubt(lambda steps: steps.model_doubt, in_doubt)(steps).max() > 0.3
    in_doubt.graph = replace(in_doubt.graph, probability=in_doubt.graph.mask * 1.0)
    assert not with_doubt(lambda steps: steps.model_doubt, in_doubt)(steps).any()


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
