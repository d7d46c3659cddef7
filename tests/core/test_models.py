import itertools

import numpy as np
import pytest
import torch

from grader.config.schema import ModelSettings
from grader.core.factors import Factor, Factors
from grader.models.dynamics import Dynamics
from grader.models.outputs import GaussianOutput, Observed, Units
from grader.models.predictor import MaskedPredictor
from grader.models.world import WorldModel

BODIES = [Factor(name, (5 + 2 * i, 6 + 2 * i), (0, 0)) for i, name in enumerate("pqr")]
MIXED = Factors(
    (Factor("cell", (0, 2), (3, 4)), Factor("heat", (1,), (0,)), Factor("both", (3, 4), (2, 0)), *BODIES),
    (Factor("push", (0,), (0,)), Factor("pick", (1,), (3,))),
)


def random_model(factors, seed, mechanism="mlp", members=2):
    generator = torch.Generator().manual_seed(seed)
    model = WorldModel(factors, ModelSettings(mechanism=mechanism, width=24, ensemble=members), generator)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.5, generator=generator)
    model.set_graph(np.random.default_rng(seed).random(model.mask.shape) < 0.5)
    return model


def random_inputs(factors, rng, rows=64):
    columns = [rng.integers(k, size=rows) if k else rng.normal(size=rows) for k in factors.causes.levels]
    return torch.tensor(np.array(columns)).float()


@pytest.mark.parametrize(("mechanism", "seed"), list(itertools.product(["mlp", "gru"], range(4))))
def test_a_prediction_changes_with_its_parents_and_not_by_a_bit_with_anything_else(mechanism, seed):
    model, rng = random_model(MIXED, seed, mechanism), np.random.default_rng(seed)
    view = MaskedPredictor(model, range(len(MIXED.state)))
    inputs, targets = random_inputs(MIXED, rng), random_inputs(MIXED, rng)
    owners = MIXED.effects.owner[view.columns]

    def outputs(rows):
        prediction = view.bind()(rows)
        return torch.cat([prediction.likeliest()[None], prediction.log_likelihood(view.observed(targets))])

    for cause, columns in enumerate(MIXED.causes.columns):
        changed = inputs.clone()
        changed[columns] = random_inputs(MIXED, rng)[columns]
        moved = (outputs(changed) != outputs(inputs)).any(2).any(0).numpy()
        assert [moved[owners == effect].any() for effect in range(len(MIXED.state))] == (
            model.mask[cause] > 0
        ).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_tables_forecast_what_the_networks_do(seed, monkeypatch):
    factors = Factors(
        (Factor("cell", (0, 1), (3, 4)), Factor("lamp", (2,), (2,)), Factor("dial", (3,), (5,))),
        (Factor("move", (0,), (4,)),),
    )
    model, inputs = random_model(factors, seed), random_inputs(factors, np.random.default_rng(seed))
    forecasts = []
    for limit in (2**18, 20, 0):  # all tables, some, none
        monkeypatch.setattr("grader.models.dynamics.MAX_TABLE_ROWS", limit)
        dynamics = Dynamics(model, [0, 1, 2], watched=[3, 0])
        assert dynamics.tabulated == (limit > 20) or limit == 20
        forecast = dynamics(inputs, inputs[[3, 0]].long().roll(1, 1))
        forecasts.append(
            torch.cat([forecast.values[dynamics.columns.argsort()], forecast.stay, forecast.hit])
        )
    for other in forecasts[1:]:
        torch.testing.assert_close(other, forecasts[0], atol=1e-4, rtol=1e-3)


def test_a_change_that_the_model_holds_all_but_impossible_still_teaches_it():
    factors = Factors((Factor("door", (0,), (2,)),), ())
    model = WorldModel(factors, ModelSettings(width=8), torch.Generator())
    model.set_graph(np.ones((1, 1)))
    model.mechanisms.last_bias.data[0, 0, 0] = 40  # the logit of staying
    view = MaskedPredictor(model, [0])
    view.bind()(torch.zeros(1, 1)).objective(view.observed(torch.ones(1, 1)), "nll").sum().backward()
    assert model.mechanisms.last_bias.grad[0, 0, 0] == pytest.approx(-1)


def test_a_wild_noise_does_not_swamp_the_gradient():
    raw_noise, one = torch.tensor([[[0.0, 40.0]]], requires_grad=True), torch.ones(1, 1)
    output = GaussianOutput(torch.zeros(1, 1, 2), raw_noise, 0 * one, Units.of(one), None)
    output.objective(Observed(torch.ones(1, 2), None), squared=False).sum().backward()
    assert -3 < raw_noise.grad[0, 0, 1] < 0
