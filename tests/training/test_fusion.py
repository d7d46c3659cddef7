import pytest
import torch
from pytorch_lightning.strategies import SingleDeviceStrategy
from simulated_gpu import DEVICE, simulated_gpu
from torch._dynamo.testing import CompileCounter
from toys import Corridor, Dial, Point, dial_reward

import grader
from grader.cli import check, main
from grader.core import fusion

SHORT = {"steps": 80, "progress": False, "loop.rounds": 2, "loop.updates": 12, "policy.bfloat16": False}
SHORT |= {"evaluation.episodes": 1, "evaluation.points": 0}
STEPS = {
    "GradientSteps._step",
    "ActorCritic.improve.<locals>.step",
    "Imagination._policy_step",
    "Controller.decide",
}


def on_the_second_device(env, replays=True, **settings):
    grader.train, grader.evaluate  # noqa: B018  # their modules must be loaded to be patched
    with simulated_gpu(replays) as (graphs, waited):
        agent = grader.train(env, trainer={"strategy": SingleDeviceStrategy(DEVICE)}, **SHORT | settings)
    return agent, {name for name, own in graphs.items() if any(graph.replays > 1 for graph in own)}, waited


@pytest.mark.parametrize(
    ("env", "steps"), [(Dial, STEPS), (Point, STEPS), (Corridor, STEPS - {"Controller.decide"})]
)
def test_every_step_is_captured_whole_and_its_replays_learn_what_its_calls_do(env, steps):
    replayed, captured, waited = on_the_second_device(env)
    called, none, _ = on_the_second_device(env, replays=False)
    assert captured == steps and not none and not waited
    torch.testing.assert_close(replayed.state_dict(), called.state_dict(), rtol=0, atol=0)
    assert replayed.summary["return"] == called.summary["return"]


def test_a_step_that_waits_for_the_host_is_left_as_it_is():
    def reward(observation, action, after):
        return dial_reward(observation, action, after) * float(after[0].abs().max() >= 0)

    _, captured, waited = on_the_second_device(Dial, reward=reward)
    assert captured == STEPS - {"Imagination._policy_step", "Controller.decide"}
    assert ("Controller.decide", "__float__") in waited


@pytest.mark.parametrize("env", ["unlock", Point])
def test_the_fused_update_is_compiled_once_whatever_the_graph_does(env, monkeypatch):
    counter, graphs, real = CompileCounter(), set(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda step, options, **given: real(step, backend=counter, **given))
    set_graph = grader.Agent.set_graph

    def changing(agent, graph):
        graphs.add(len(graphs))
        set_graph(agent, grader.Graph.certain(agent.task.declared, True) if len(graphs) % 3 else graph)

    monkeypatch.setattr(grader.Agent, "set_graph", changing)
    settings = SHORT | {"steps": 400, "loop.rounds": 4, "evaluation.episodes": 0, "graph.update": "search"}
    fused = grader.train(env, fuse=True, **settings)
    assert counter.frame_count == 1 and len(graphs) > 3
    graphs.clear()
    torch.testing.assert_close(
        fused.state_dict(), grader.train(env, fuse=False, **settings).state_dict(), atol=1e-4, rtol=0
    )


def test_without_a_compiler_training_goes_on_unfused(monkeypatch):
    def broken(*_):
        raise OSError("no compiler")

    real, weight = torch.compile, torch.ones(2, requires_grad=True)
    monkeypatch.setattr(torch, "compile", lambda step, options, **given: real(step, backend=broken, **given))
    with pytest.warns(UserWarning, match="unfused"):
        fusion.FusedLoss(lambda own: own.square().sum(), True).backward(weight)
    assert weight.grad.tolist() == [2, 2]


@pytest.mark.gpu
@pytest.mark.parametrize("env", [Dial, Point, Corridor])
def test_cuda_graphs_are_replayed(env, monkeypatch):
    captures, real = [], fusion.capture
    monkeypatch.setattr(fusion, "capture", lambda *given: captures.append(given) or real(*given))
    agent = grader.train(env, trainer={"accelerator": "cuda"}, **SHORT)
    assert len(captures) >= 6 and all(weight.isfinite().all() for weight in agent.parameters())


def test_check_compares_each_setup_with_one_thread(monkeypatch, capsys):
    results = iter([(10.0, -150.0), (5.0, -160.0), (10.0, -150.0), (5.0, -900.0)])
    monkeypatch.setattr(check, "_train", lambda *_: next(results))
    main(command := ["check", "--accelerator", "cpu", "--tasks", "Pendulum"])
    assert "2.0 x   return -160\n" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert "LEARNED LESS" in capsys.readouterr().out
