"""It learns, repeats under a seed, and reloads."""

import json

import gymnasium
import numpy as np
import pytest
import pytorch_lightning as lightning
import torch
from toys import QUICK, Corridor, Dial, dial_reward

import grader
from grader.runs import checkpoint

TINY = {"steps": 120, "loop.updates": 60, **QUICK}


def same_weights(first, second):
    return all(
        torch.equal(a, b)
        for a, b in zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    )


def episode(agent, env, **options):
    (observation, _), actions, over = env.reset(seed=5), [], False
    agent.reset()
    while not over:
        action = agent.act(observation, **options)
        observation, _, terminated, truncated, _ = env.step(action)
        actions.append(gymnasium.spaces.flatten(env.action_space, action).tolist())
        over = terminated or truncated
    return actions


def test_the_learned_graph_survives_a_broken_correlation_and_the_full_one_does_not():
    common = {
        "split": "spurious",
        "steps": 4000,
        "seed": 11,
        "policy.enabled": False,
        **QUICK,
        "evaluation.episodes": 40,
    }
    causal, dense = (
        grader.train("unlock", method=method, **common).summary for method in ("grader", "dense")
    )
    assert causal["graph"]["shd"] == 0
    assert causal["success"] >= 0.95
    assert dense["success"] < 0.7 < dense["success_train"]


def test_chemistry_is_solved_in_400_steps():
    summary = grader.train("chemistry", steps=400, seed=11, env_options={"graph": "jungle"}, **QUICK).summary
    assert summary["success"] >= 0.9
    assert summary["graph"]["f1"] >= 0.9


def test_a_slippery_table_is_solved_by_weighing_every_outcome():
    settings = QUICK | {"evaluation": {"episodes": 100, "points": 0}, "policy.enabled": False}
    agent = grader.train("FrozenLake-v1", steps=3000, seed=11, **settings)
    assert agent.summary["return"] > 0.3  # random actions get 0.014


@pytest.mark.parametrize("make", [Corridor, Dial])
def test_it_repeats_under_a_seed_and_reloads(tmp_path, make):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    agent = grader.train(make, out=tmp_path, **TINY)
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])  # noqa: NPY002
    assert same_weights(agent, grader.train(make, **TINY | {"evaluation": {"episodes": 3, "points": 2}}))
    assert not same_weights(agent, grader.train(make, seed=1, **TINY))
    loaded = grader.load(tmp_path)
    assert loaded.graph.edges == agent.graph.edges
    assert loaded.summary == json.loads((tmp_path / "summary.json").read_text())
    for plan in (True, False):
        assert episode(loaded, make(), plan=plan) == episode(agent, make(), plan=plan)


@pytest.mark.parametrize("mode", ["train", "explore"])
def test_neither_a_false_true_graph_nor_the_test_phase_can_reach_the_learning(mode):
    def honest(split, phase):
        env = Corridor()
        env.true_graph = {("cell", "cell"), ("a0", "cell")}
        return env

    def misleading(split, phase):
        env = Corridor(limit=12 if phase == "train" else 3)
        env.true_graph = {("lamp", "cell"), ("cell", "lamp")}
        return env

    watched = TINY | {"split": "iid", "mode": mode, "steps": 200, "evaluation": {"episodes": 10, "points": 3}}
    first, second = grader.train(honest, **watched), grader.train(misleading, **watched)
    assert same_weights(first, second)
    assert first.summary["graph"]["shd"] < second.summary["graph"]["shd"]
    assert first.summary["success"] > second.summary["success"]


@pytest.mark.parametrize(
    ("method", "edges"),
    [("dense", 30), ("pets", 30), ("oracle", 14), ("score", None), ("offline", None), ("paper", None)],
)
def test_each_method_keeps_the_budget_and_its_own_graph(tmp_path, method, edges):
    agent = grader.train(
        "chemistry", method=method, out=tmp_path, **TINY | {"loop.updates": 12, "evaluation.episodes": 2}
    )
    assert (agent.summary["method"], agent.summary["env_steps"]) == (method, 120)
    assert same_weights(agent, grader.load(tmp_path))
    if edges:
        assert len(agent.graph.edges) == edges
    else:
        assert agent.graph.info["method"] == {"score": "score", "offline": "bayes", "paper": "chisq"}[method]


def test_the_offline_graph_comes_from_random_steps_alone(tmp_path):
    agent = grader.train("toys:toys/Corridor-v0", method="offline", out=tmp_path, **TINY | {"steps": 320})
    planned = checkpoint.read(tmp_path)["replay"]["planned"]
    assert agent.graph.info["rows"] == 80
    assert not planned[:80].any()
    assert planned[80:].any()


def test_the_random_method_learns_nothing(tmp_path):
    agent = grader.train("chemistry", method="random", out=tmp_path, **TINY)
    assert (agent.summary["success"], agent.fitted, (tmp_path / "graph.json").exists()) == (0, False, False)


@pytest.mark.parametrize("fixed", [True, False])
def test_a_given_graph_is_kept_or_overturned(tmp_path, fixed):
    (tmp_path / "g.json").write_text('{"edges": [{"cause": "lamp", "effect": "cell"}]}')
    graph = {"file": str(tmp_path / "g.json"), "fixed": fixed}
    edges = grader.train(Corridor, graph=graph, **TINY).graph.edges
    assert edges == ({("lamp", "cell")} if fixed else {("cell", "cell"), ("a0", "cell")})


def test_a_forbidden_cause_cannot_move_a_prediction():
    agent = grader.train(Dial, graph={"forbid": [["turn", "s0"]], "require": [["s0", "s1"]]}, **TINY)
    state = np.float32([0.3]), np.float32([0.1])
    first, second = (agent.predict(state, {"which": 5, "turn": [turn]}) for turn in (-0.5, 0.5))
    assert first[0] == second[0]
    assert ("s0", "s1") in agent.graph.edges


def test_a_reward_function_is_code_and_so_must_be_given_again(tmp_path):
    agent = grader.train(Dial, reward="toys:dial_reward", out=tmp_path, **TINY)
    assert episode(grader.load(tmp_path, reward=dial_reward), Dial()) == episode(agent, Dial())
    with pytest.raises(grader.InputError, match="reward="):
        episode(grader.load(tmp_path), Dial())


def test_evaluating_keeps_the_value_learned_for_a_lambda(monkeypatch):
    agent = grader.train(Dial, steps=40, reward=lambda *step: dial_reward(*step), **QUICK)
    monkeypatch.setattr(
        "grader.evaluation.evaluate.score", lambda own, *_, **__: {"kept": own.values_this_reward}
    )
    assert grader.evaluate(agent, env=Dial)["kept"]


def test_it_runs_under_a_users_own_trainer(tmp_path):
    settings = {key: value for key, value in TINY.items() if key != "progress"}
    trainer = lightning.Trainer(
        default_root_dir=tmp_path, max_epochs=1, accelerator="cpu", enable_progress_bar=False
    )
    trainer.fit(grader.learner(Corridor, **settings))
    assert trainer.callback_metrics["env_steps"] == 120
    assert same_weights(
        grader.load(trainer.checkpoint_callback.best_model_path), grader.train(Corridor, **TINY)
    )


@pytest.mark.parametrize(
    "trainer",
    [
        {"precision": "bf16-mixed"},
        pytest.param({"accelerator": "cuda"}, marks=pytest.mark.gpu),
        pytest.param({"accelerator": "cuda", "precision": "16-mixed"}, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize(("make", "least"), [(Corridor, 0.9), (Dial, -5)])
def test_it_learns_in_mixed_precision_and_on_a_gpu(trainer, make, least):
    assert (
        grader.train(make, steps=300, trainer=trainer, loop={"samples": 32}, **QUICK).summary["return"]
        >= least
    )


def test_crash_trains_alike_on_iid_and_composition():
    """The benchmarks count on this to train once for both."""
    settings = {"steps": 200, "loop.updates": 8, "loop.envs": 4, **QUICK, "evaluation.episodes": 0}
    assert same_weights(*(grader.train("crash", split=split, **settings) for split in ("iid", "composition")))
