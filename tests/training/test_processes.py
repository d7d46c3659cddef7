"""Real processes: signals, kills, two ranks, and two nodes on 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import grader
from grader.runs import checkpoint

ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(Path(__file__).parents[1]),
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
}
SETTINGS = {"steps": 1200, "loop.updates": 400, "evaluation.episodes": 11, "evaluation.points": 0}
TRAIN = [
    "-m",
    "grader",
    "train",
    "toys:toys/Corridor-v0",
    *(f"--{key}={value}" for key, value in SETTINGS.items()),
]
RANKS = """
import os, sys, torch, grader, toys
from pytorch_lightning import Callback
from grader.training.scoring import score

class Record(Callback):
    def on_train_end(self, trainer, learner):
        agent, name = learner.agent, learner.config.method
        episodes = agent.aimless or score(agent, learner.make, "test", 7, 0, ranks=learner.ranks)["episodes"]
        torch.save(learner.snapshot() | {"episodes": episodes}, f"{sys.argv[1]}/{name}{learner.ranks.rank}")

length = 11 if int(os.environ["RANK"]) else 3
out = f"{sys.argv[1]}/run"
grader.train(lambda: toys.Clock([length]), steps=161, out=out, callbacks=[Record()], **toys.QUICK)
for method in ("causal", "cdl", "asr"):
    small = {"steps": 200, "loop": {"rounds": 8, "updates": 30}}
    grader.explore("synthetic-linear", method=method, callbacks=[Record()], **small)
"""


def start(*words):
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


def finish(process):
    try:
        errors = process.communicate(timeout=240)[1]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return process.returncode, errors


def rounds(folder):
    return len(checkpoint.read(folder)["progress"]["history"]) if (folder / "last.ckpt").exists() else 0


def interrupt(folder, number, *more):
    """Send a signal once the run has saved a further round."""
    before, process = rounds(folder), start(*TRAIN, "--out", folder, *more)
    while rounds(folder) == before:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.send_signal(number)
    return finish(process)


def test_after_signals_and_a_kill_the_same_command_ends_as_an_unbroken_run(tmp_path):
    for number in (signal.SIGINT, signal.SIGTERM):
        code, errors = interrupt(tmp_path, number)
        assert code == 130
        assert "the same command resumes" in errors
        assert "Traceback" not in errors
    assert interrupt(tmp_path, signal.SIGKILL)[0] == -signal.SIGKILL
    assert not (tmp_path / "summary.json").exists()
    resumed, whole = (grader.train(TRAIN[3], out=out, progress=False, **SETTINGS) for out in (tmp_path, None))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_run_moves_between_one_rank_and_two(tmp_path):
    two = ("--trainer.devices", 2, "--trainer.accelerator", "cpu")
    assert interrupt(tmp_path, signal.SIGTERM, *two)[0] == 130
    assert interrupt(tmp_path, signal.SIGTERM)[0] == 130
    code, errors = finish(start(*TRAIN, "--out", tmp_path, *two))
    assert code == 0, errors
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["env_steps"], summary["success"]) == (1200, 1)
    assert len(checkpoint.read(tmp_path)["replay"]["inputs"]) == 1200


def test_two_nodes_with_unequal_episodes_share_everything_but_their_environments(tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        "--local-addr=127.0.0.1",
    ]
    nodes = [start(*launch, f"--node-rank={node}", tmp_path / "ranks.py", tmp_path) for node in range(2)]
    for code, errors in map(finish, nodes):
        assert code == 0, errors
    for method in ("causal", "cdl", "asr", "grader"):
        first, second = (torch.load(tmp_path / f"{method}{rank}") for rank in range(2))
        torch.testing.assert_close(first["agent"]["weights"], second["agent"]["weights"], rtol=0, atol=0)
        torch.testing.assert_close(first["replay"], second["replay"], rtol=0, atol=0)
        ours, theirs = (grader.Graph.unpack(rank["agent"]["graph"]).to_plain() for rank in (first, second))
        assert ours == theirs
    assert first["episodes"] == second["episodes"] == 7
    rank, times = first["replay"]["episodes"] % 2, first["replay"]["targets"][:, 0]
    assert (len(times), times[rank == 0].max(), times[rank == 1].max()) == (161, 3, 11)


@pytest.mark.gpu
def test_a_plan_never_waits_for_the_host():
    agent = grader.train("chemistry", steps=80, progress=False, evaluation={"episodes": 0}).cuda()
    controller = agent.chooser(0)
    states = torch.zeros(4, 10, device="cuda")
    problem = controller.pose(states, states[:, :5] + 1)
    controller.solve(problem, states[:, :5])  # fills the caches
    torch.cuda.set_sync_debug_mode("error")
    try:
        plan = controller.solve(problem, states[:, :5])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert plan.value.isfinite().all()
