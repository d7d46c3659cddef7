import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import Generator

import grader
from grader.config.schema import ModelSettings
from grader.core.factors import Factors
from grader.exploration import BonusContext, ImaginedSteps
from grader.exploration.row_losses import RowLosses, surprise_and_gain
from grader.exploration.selection import gradient_scores, k_centres, select
from grader.exploration.uncertainty import Uncertainty
from grader.models.predictor import MaskedPredictor
from grader.models.world import WorldModel


def system(states=3, rows=24, **options):
    """An untrained model in which each state's parents are itself and the action, and rows for it."""
    generator = Generator().manual_seed(0)
    factors = Factors.from_spaces(spaces.Box(-9, 9, (states,)), spaces.Box(-1, 1, (1,)))
    model = WorldModel(factors, ModelSettings(width=8, **options), generator)
    model.set_graph(np.vstack([np.eye(states), np.ones(states)]) > 0)
    inputs, targets = (torch.randn(size, rows, generator=generator) for size in (states + 1, states))
    model.calibrate(inputs.T, targets.T)
    return MaskedPredictor(model, range(states)), (inputs, targets)


def one_by_one(losses, rows):
    gradients = [torch.autograd.grad(losses(*rows)[i], list(losses.parameters())) for i in range(24)]
    return torch.stack([torch.cat([part.flatten() for part in parts]) for parts in gradients])


@pytest.mark.parametrize("kind", ["mse", "nll"])
def test_gradient_scores_equal_the_sum_over_all_pairs(kind, monkeypatch):
    monkeypatch.setattr("grader.exploration.selection.GRADIENT_ENTRIES", 5000)  # several batches
    view, rows = system()
    losses = RowLosses(view, kind)
    gradients = one_by_one(losses, rows)
    pairs = torch.cosine_similarity(gradients[:, None], gradients, dim=2).fill_diagonal_(0)
    expected = torch.cosine_similarity(gradients, gradients.mean(0)[None]) - pairs.sum(1) / 23
    torch.testing.assert_close(gradient_scores(losses, rows), expected, atol=1e-5, rtol=1e-4)


def test_the_gain_is_the_fall_in_held_out_loss_after_a_step_on_that_row():
    view, rows = system()
    view.model.double()
    losses, rate = RowLosses(view), 1e-3
    fresh, held_out = ([part[:, own].double() for part in rows] for own in (slice(4), slice(4, None)))
    surprise, gain = surprise_and_gain(losses, fresh, held_out, rate)
    torch.testing.assert_close(surprise, losses(*fresh).detach())
    for row in range(4):
        slopes = torch.autograd.grad(losses(*fresh)[row], list(losses.parameters()))
        stepped = {n: w - rate * s for (n, w), s in zip(losses.weights.items(), slopes, strict=True)}
        fall = losses(*held_out).mean() - losses.at(stepped, *held_out).mean()
        assert gain[row].item() == pytest.approx(fall.item(), rel=0.1, abs=2e-4)


def test_k_centres_cover_every_cluster_and_repeat_no_row():
    points = torch.tensor([0.0] * 20 + [10, -10])[:, None]
    chosen = k_centres(points, 5).tolist()
    assert {20, 21} <= set(chosen) and len(set(chosen)) == 5


def test_the_hardest_rows_are_the_worst_predicted():
    view, (inputs, targets) = system()
    targets[0, [3, 17]] += 50
    assert select("hardest", 2, RowLosses(view), (inputs, targets), Generator()).tolist() == [3, 17]


def test_uncertainty_is_high_where_parents_are_new_and_blind_to_other_factors():
    view, (inputs, _) = system(rows=500)
    (states, actions), bonus = inputs.T.split([3, 1], 1), Uncertainty()
    bonus.update(
        BonusContext(
            states, actions, states, torch.arange(3), False, view.model, [0], Generator().manual_seed(0)
        )
    )
    states = torch.tensor([[0.0, 0, 0], [6, 0, 0], [0, 6, 0]])
    usual, new_parent, new_bystander = bonus(ImaginedSteps(states, torch.zeros(3, 1), states, torch.zeros(3)))
    assert new_parent > 10 * usual and new_bystander == usual


@pytest.mark.parametrize("states", [3, 130])  # a wide model fetches its parents instead of masking
@pytest.mark.parametrize("shared", [0, 1, 2])
def test_shared_layers_are_stored_once_and_still_obey_the_graph(shared, states):
    view, (inputs, _) = system(states, shared=shared)
    layers = view.model.mechanisms
    assert [len(w) for w in (layers.first, layers.second, layers.last)] == [1] * shared + [states] * (
        3 - shared
    )
    moved = inputs.clone()
    moved[1] += 1
    before, after = (view.bind()(rows).likeliest() for rows in (inputs, moved))
    assert (before != after).any(1).nonzero()[:, 0].tolist() == [1]
    masked = view.bind(view.model.mask[..., None].expand(-1, -1, 24))(inputs)
    torch.testing.assert_close(masked.likeliest(), before)


def test_under_mse_the_mean_follows_the_squared_error_whatever_the_noise():
    view, (inputs, targets) = system(loss="mse")
    prediction, seen = view.bind()(inputs), view.observed(targets)
    [slope] = torch.autograd.grad(prediction.objective(seen, "mse").sum(), prediction.numbers.offset)
    torch.testing.assert_close(slope, prediction.errors(seen))


@pytest.mark.parametrize("levels", [None, 3])
def test_learned_explorers_seek_their_reward(levels):
    """One-step episodes that pay for an action of the first state's sign."""
    from grader.control.situations import Situation
    from grader.data.replay import Replay
    from grader.exploration.learned import learned_explorer

    options = {"states": 2, "actions": 1, "action_levels": levels}
    agent = grader.learner("synthetic-linear", mode="explore", env_options=options).agent
    explorer, rng, generator = learned_explorer(agent), np.random.default_rng(0), Generator().manual_seed(0)
    replay, count = agent.replay, np.arange(200)
    for turn in range(8):
        states = rng.normal(size=(200, 2))
        actions = explorer.chooser(generator)([Situation(state, state[:0]) for state in states])
        rewards = np.sign(states[:, 0]) * (actions[:, 0] - bool(levels))
        if levels:
            actions = rng.integers(3, size=(200, 1))
        paid = np.sign(states[:, 0]) * (actions[:, 0] - bool(levels))
        ends = np.c_[states, 0 * count, 0 * count + 1]
        fresh = Replay(
            np.c_[states, actions],
            ends,
            states[:, :0],
            200 * turn + count,
            0 * count,
            count >= 0,
            states[:, :0] > 0,
        )
        explorer.learn(replay := Replay.join([replay, fresh]), paid, turn)
    assert rewards.mean() > 0.4
