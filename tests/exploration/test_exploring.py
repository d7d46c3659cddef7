import json
from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from pytorch_lightning import Callback
from toys import QUICK, Corridor, Dial, Point, dial_reward

import grader
from grader import InputError
from grader.cli import main
from grader.config.methods import METHODS
from grader.core.rounds import Round
from grader.rollout.collector import Collector

TINY = {"steps": 400, "loop": {"rounds": 8, "updates": 40}, "progress": False, "evaluation.rows": 100}


def same_weights(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    run = tmp_path_factory.mktemp("explored") / "run"
    main(["explore", "synthetic-nonlinear", "--steps", "1000", "--out", str(run)])
    return run


@pytest.fixture(scope="module")
def dials():
    return grader.explore(Dial, steps=600, progress=False)


def test_the_graph_is_found_and_halves_the_error_of_a_dense_model(explored):
    summary = json.loads((explored / "summary.json").read_text())
    dense = grader.explore("synthetic-nonlinear", method="random", steps=1000, progress=False).summary
    assert (summary["mode"], summary["method"], summary["env_steps"]) == ("explore", "causal", 1000)
    assert summary["graph"]["f1"] >= 0.95
    floor = gymnasium.make("grader/Synthetic-v0", kind="nonlinear").unwrapped.noise_floor
    assert summary["noise_floor"] == floor
    assert 0 < summary["prediction_error"] - floor < (dense["prediction_error"] - floor) / 2


def test_the_run_reloads_with_its_last_graph_in_the_model_and_reports_its_history(explored, capsys):
    agent, history = grader.load(explored), json.loads((explored / "graph_history.json").read_text())
    assert {tuple(edge) for edge in history[-1]["edges"]} == agent.graph.edges
    assert np.array_equal(agent.model.mask[:, :10], agent.graph.matrix)
    assert len(history) > 1 and "The graph over time" in (explored / "report.html").read_text("utf-8")
    main(["evaluate", str(explored), "--json"])
    assert json.loads(capsys.readouterr().out)["prediction_error"] == agent.summary["prediction_error"]


class Misleading(gymnasium.Wrapper):
    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, float("nan"), terminated, truncated, {"is_success": True}

    def compute_reward(self, achieved, desired, info):
        return np.zeros(np.shape(achieved)[:-1])


@pytest.mark.parametrize("make", [Point, Dial])
def test_no_reward_success_or_test_set_reaches_the_learning(make):
    settings = TINY | {"evaluation.episodes": 0}
    honest = grader.explore(make, **settings)
    same_weights(honest, grader.explore(lambda: Misleading(make()), **settings | {"evaluation.rows": 150}))
    assert "reward" not in honest.graph.effects


class StopAfter(Callback):
    def on_train_batch_end(self, trainer, learner, *_):
        trainer.should_stop |= len(learner.history) == 5


@pytest.mark.parametrize(
    ("method", "more"),
    [
        *((method, {}) for method in METHODS["explore"]),
        ("causal", {"env.change_at": 60}),
        ("causal", {"explore.explorer": "learned", "env.action_levels": None, "model.shared": 2}),
        ("causal", {"explore.explorer": "learned", "explore.selection": "gradient", "explore.rows": 0.5}),
    ],
)
def test_every_method_keeps_its_budget_and_resumes_exactly(method, more, tmp_path, monkeypatch):
    monkeypatch.setattr("grader.reports.run.write_run_report", lambda *_: None)
    steps, collect = [], Collector.collect
    monkeypatch.setattr(Collector, "collect", lambda *a: steps.append(a[1]) or collect(*a))
    explore = partial(grader.explore, "synthetic-linear", method=method, **TINY, **more)
    whole = explore()
    assert sum(steps) == 400 + 100 * (
        1 + ("env.change_at" in more)
    )  # held-out steps are among the 400; the test set is not
    assert not explore(out=tmp_path, callbacks=[StopAfter()]).summary
    same_weights(whole, explore(out=tmp_path))
    mask = whole.graph.probability == 1
    assert mask.all() == (method in ("random", "curiosity", "disagreement"))
    assert mask[:10].all() == (mask.all() or method == "action-cmi")


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS["explore"])
def test_every_method_explores_on_a_gpu(method):
    settings = {"trainer": {"accelerator": "cuda", "devices": 1}, "explore.selection": "gradient"}
    summary = grader.explore("synthetic-linear", method=method, **settings, **TINY).summary
    assert summary["noise_floor"] < summary["prediction_error"] < 1


def test_held_out_steps_are_not_learned_from_while_they_judge_rewards():
    class Watch(Callback):
        def on_train_batch_end(self, trainer, learner, *_):
            now = Round(len(learner.history) - 1, learner.schedule, 0, learner.ranks, learner.device)
            sizes.append(
                len(learner.learner.behaviour.training_steps(now)) / learner.history[-1]["env_steps"]
            )
            gains.append(learner.history[-1].get("reward_gain"))

    sizes, gains = [], []
    grader.explore("synthetic-linear", explore={"explorer": "learned"}, callbacks=[Watch()], **TINY)
    assert sizes == [0.9] * 6 + [1] * 2 and all(gains[1:])


def test_the_papers_discovery_is_one_switch_away():
    options = {"env_options": {"states": 3, "density": 0.3}, "explore.rows": 120}
    agent = grader.explore("synthetic-linear", discovery={"method": "kci"}, **TINY, **options)
    assert (agent.graph.info["method"], agent.graph.info["rows"]) == ("kci", 120)
    assert agent.summary["graph"]["f1"] >= 0.6


def test_a_wrong_first_graph_is_overturned(tmp_path):
    env = gymnasium.make("grader/Synthetic-v0").unwrapped
    grader.Graph.certain(env.factors, ~env.true_graph.mask).save(tmp_path / "wrong.json")
    graph = {"file": str(tmp_path / "wrong.json"), "fixed": False}
    grader.explore("synthetic-linear", graph=graph, out=tmp_path / "run", **TINY)
    scores = pd.read_csv(tmp_path / "run/metrics.csv").f1
    assert scores.iloc[0] == 0 and scores.iloc[-1] >= 0.9


def test_old_steps_lose_their_weight_after_a_change_and_only_then(explored):
    assert not pd.read_csv(explored / "metrics.csv").changed_columns.any()
    settings = {"steps": 1200, "env.change_at": 600, "loop": {"envs": 1, "updates": 600}, "progress": False}
    quick, stuck = (
        grader.explore("synthetic-nonlinear", explore={"forget": forget}, **settings).summary
        for forget in (True, False)
    )
    assert quick["changed_at"] and "changed_at" not in stuck
    assert quick["graph"]["f1"] >= 0.9 > stuck["graph"]["f1"]
    assert quick["prediction_error"] < stuck["prediction_error"] / 2


def test_new_ground_with_harder_laws_is_no_change():
    class Room(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-99, 99, (3,))
        action_space = gymnasium.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = np.zeros(3, np.float32)
            return self.x, {}

        def step(self, action):
            x, noise = self.x, 0.01 * self.np_random.normal(size=2)
            x[1:] = 0.5 * x[1:] + 0.3 * action + noise + (x[0] > 8) * np.sin(7 * x[:0:-1])
            x[0] += 0.01
            return x, 0, False, False, {}

    agent = grader.explore(Room, steps=1000, loop={"rounds": 20, "updates": 600}, progress=False)
    assert "changed_at" not in agent.summary


def test_one_changed_mechanism_costs_the_others_no_data():
    class Drifting(gymnasium.Wrapper):
        def step(self, action):
            observation, *rest = super().step(action)
            observation[0] += 3 * (self.unwrapped.total_steps > 600)
            return observation, *rest

    def make():
        return Drifting(gymnasium.make("grader/Synthetic-v0", max_steps=1))

    class Note(Callback):
        def on_train_end(self, trainer, learner):
            since.extend(learner.learner.experience.since)

    since = []
    grader.explore(make, steps=1000, loop={"envs": 1, "updates": 400}, callbacks=[Note()], progress=False)
    assert 600 <= since[0] <= 700 and not any(since[1:])


@pytest.mark.parametrize("method", ["action-cmi", "cmi", "cdl"])
def test_masking_methods_take_endings_beside_continuous_states(method):
    assert "terminated" in grader.explore("CartPole-v1", method=method, **TINY).graph.effects


def test_a_slippery_table_is_solved_zero_shot_and_its_holes_end_imagined_episodes():
    agent = grader.explore("FrozenLake-v1", steps=4000, loop={"rounds": 10, "updates": 1000}, progress=False)
    result = grader.evaluate(agent, 60, reward=lambda _, __, after: after == 15)
    assert result["measures"]["given_return"] == result["return"] > 0.15  # the likeliest path gets 0.03
    env, landed = grader.imagine(agent), set()
    env.reset(seed=0)
    for step in range(500):
        cell, _, ended, *_ = env.step(step % 4)
        landed.add((int(cell), ended))
        if ended:
            env.reset()
    assert {cell for cell, ended in landed if ended} and all(
        ended == (cell in (5, 7, 11, 12, 15)) for cell, ended in landed
    )


def test_attributes_that_only_share_a_name_with_ours_are_left_alone():
    class Levels(Dial):
        measures, stages = ("height", "width"), {"easy": {"a": 1}, "hard": {"a": 2}}

    summary = grader.explore(Levels, reward=dial_reward, **TINY | {"evaluation.episodes": 1}).summary
    assert set(summary["measures"]) == {"given_return"}


def test_unlock_is_solved_zero_shot(tmp_path):
    agent = grader.explore("unlock", split="spurious", out=tmp_path, **QUICK)
    assert agent.summary["success"] >= 0.9
    assert grader.evaluate(tmp_path, 40, seed=7)["success"] >= 0.95


def test_a_reward_or_a_stated_goal_is_sought_zero_shot(dials):
    assert grader.evaluate(dials, 10, env=Dial, reward=dial_reward)["return"] > -4  # chance gets -10
    assert dials.aimless
    env = Dial()
    observation = env.reset(seed=0)[0]
    with pytest.raises(InputError, match="pass goal="):
        dials.act(observation)
    for _ in range(10):
        observation = env.step(dials.act(observation, goal={"s0": 0.7}))[0]
    assert observation[0].item() == pytest.approx(0.7, abs=0.15)


@pytest.mark.filterwarnings("ignore:.*(Box|render|spec)")
def test_the_model_is_a_gymnasium_environment_that_moves_as_the_real_one(dials):
    env = grader.imagine(dials, reward=dial_reward)
    check_env(env)
    assert (env.observation_space, env.action_space) == (Dial().observation_space, Dial().action_space)
    (first, second), _ = env.reset(seed=0)
    after, reward, *_ = env.step({"which": 6, "turn": np.float32([0.4])})
    assert np.ravel(after) == pytest.approx([first.item(), second.item() + 0.4], abs=0.1)
    assert reward == pytest.approx(-np.abs(after).sum(), abs=1e-5)
    aimed = grader.imagine(dials, goal={"s1": 2.0})
    paid = [aimed.reset(seed=0) and aimed.step({"which": 6, "turn": [turn]})[1] for turn in (-0.5, 0.5)]
    assert paid[0] < paid[1] < 0


def test_imagined_steps_have_the_systems_noise(explored):
    env = grader.imagine(explored)
    start, steps = env.reset(seed=0)[0], []
    for _ in range(20):
        steps += [(start, start := env.step([2, 2])[0]) for _ in range(10)]
    misses = [after - env.agent.predict(before, [2, 2]) for before, after in steps]
    assert np.mean(np.square(misses)) == pytest.approx(env.agent.summary["noise_floor"], rel=0.3)


@pytest.mark.parametrize("method", ["model-free", "grader"])
def test_a_policy_trained_inside_the_model_works_outside_it(method, tmp_path, monkeypatch):
    grader.explore(Corridor, steps=400, out=tmp_path, **QUICK)
    with monkeypatch.context() as patch:
        patch.setattr(Corridor, "step", None)
        settings = {"evaluation.episodes": 0, "progress": False, "loop.updates": 1000}
        agent = grader.train(Corridor, method=method, inside=str(tmp_path), steps=1000, **settings)
    assert grader.evaluate(agent, 30, env=Corridor, plan=False)["success"] >= 0.9


def test_a_sweep_of_explorations_has_their_errors_and_floor(tmp_path, capsys):
    words = "sweep synthetic-linear --methods causal,random --steps 80 --workers 1 --out"
    main([*words.split(), str(tmp_path)])
    rows = pd.read_csv(tmp_path / "results.csv")
    assert len(rows) == 2 and (rows.prediction_error > rows.noise_floor).all()
    assert "noise floor" in capsys.readouterr().out


def test_traffic_is_explored_in_sumo_and_scored_by_its_own_measures():
    agent = grader.explore("traffic", env_options={"max_steps": 30}, **TINY | {"steps": 160})
    measures = agent.summary["measures"]
    assert set(measures) == {"reward", "travel_time", "queue_length", "throughput", "given_return"}
    assert measures["given_return"] == pytest.approx(agent.summary["return"], rel=1e-4)
    assert measures["reward"] * 30 == pytest.approx(agent.summary["return"])


@pytest.mark.parametrize(
    ("task", "name"), [("Hopper-v5", "hopper"), ("Walker2d-v5", "walker"), ("HalfCheetah-v5", "half_cheetah")]
)
def test_the_locomotion_rewards_follow_the_real_ones(task, name):
    from grader.environments import locomotion

    env, pairs = gymnasium.make(task), []
    before, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(300):
        after, reward, ended, *_ = env.step(action := env.action_space.sample())
        pairs += [] if ended else [(reward, getattr(locomotion, name)(before, action, after))]
        before = env.reset()[0] if ended else after
    real, ours = np.transpose(pairs)
    assert np.abs(real - ours).mean() < 0.25 * real.std()


def test_humanoid_with_its_constant_columns_is_explored():
    loop = {"rounds": 2, "updates": 4, "samples": 4}
    agent = grader.explore("Humanoid-v5", **TINY | {"steps": 40, "loop": loop, "model.width": 4})
    assert np.isfinite(agent.summary["prediction_error"]) and agent.graph.info["constants"]


@pytest.mark.parametrize(
    ("call", "settings", "message"),
    [
        (grader.explore, {"method": "pets"}, "explore has no method pets"),
        (grader.explore, {"policy.enabled": True}, "learns no policy"),
        (grader.explore, {"model": {"shared": 1, "mechanism": "gru"}}, "needs model.mechanism mlp"),
        (grader.explore, {"method": "curiosity"}, "all continuous or all categorical"),
        (grader.train, {"inside": "nowhere"}, "no run at nowhere"),
    ],
)
def test_what_cannot_work_is_refused(call, settings, message):
    with pytest.raises(InputError, match=message):
        call(Dial, steps=80, progress=False, **settings)


def test_training_inside_a_model_needs_its_spaces_and_a_reward(explored):
    with pytest.raises(InputError, match="other spaces"):
        grader.train(Dial, inside=explored)
    with pytest.raises(InputError, match="give one to train for"):
        grader.train("synthetic-nonlinear", inside=str(explored))
