"""The Trainer's options, SLURM's variables and files held open, all in this process."""

import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import MPSAccelerator
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.utilities import rank_zero_only
from torch.optim.optimizer import register_optimizer_step_pre_hook
from toys import Dial

import grader
from grader.cli import main
from grader.reports.folder import read_curves
from grader.training.bound import Bound
from grader.training.trainer import make_trainer

TINY = {"steps": 40, "loop": {"rounds": 2, "updates": 6, "samples": 8}, "evaluation.episodes": 0}
JOB = {"JOB_ID": 7, "JOB_NAME": "job.sh", "NNODES": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}


def train(**more):
    return grader.train(Dial, progress=False, **TINY | more)


def gradients(**trainer):
    """What the world model's optimizer is given at each update."""
    seen = []

    def record(optimizer, *_):
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        seen.append(torch.cat([weight.grad.flatten() for weight in weights if weight.grad is not None]))

    with register_optimizer_step_pre_hook(record):
        train(trainer=trainer, policy={"enabled": False})
    return seen


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    monkeypatch.delenv("MASTER_ADDR", raising=False)

    def enter(**variables):
        for name, value in (JOB | {"NODELIST": "127.0.0.1"} | variables).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return enter


def test_gradients_are_clipped_at_every_update():
    assert [float(each.norm()) for each in gradients(gradient_clip_val=0.01)] == pytest.approx(
        [0.01] * 6, rel=1e-3
    )
    by_value = gradients(gradient_clip_val=0.001, gradient_clip_algorithm="value")
    assert [float(each.abs().max()) for each in by_value] == pytest.approx([0.001] * 6)


def test_scaled_gradients_are_clipped_in_their_true_units():
    scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=4.0))
    first = gradients(gradient_clip_val=1e9, plugins=[scaled])[0]
    assert float(first.norm()) == pytest.approx(float(gradients()[0].norm()), rel=0.05)


def test_accumulation_averages_batches_and_keeps_the_number_of_updates(monkeypatch):
    sizes = []

    def loss(bound, size, *_):
        sizes.append(size)
        return len(sizes) * next(bound.agent.model.parameters()).sum()

    monkeypatch.setattr(Bound, "loss", loss)
    monkeypatch.setattr("grader.improvement.outcome_loss.OutcomeLoss.__call__", lambda *_: 0)
    assert [float(each[0]) for each in gradients(accumulate_grad_batches=2)] == [
        1.5,
        3.5,
        5.5,
        7.5,
        9.5,
        11.5,
    ]
    assert sizes == [128] * 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"precision": name}, "choose from 32-true") for name in ("64-true", 64, "bf16-true", "16-true")),
        ({"accelerator": "mps"}, "no float64"),
        ({"gradient_clip_val": -1}, "at least 0"),
        ({"gradient_clip_val": "much"}, "gradient_clip_val"),
        ({"gradient_clip_algorithm": "size"}, "gradient_clip_algorithm"),
        ({"accumulate_grad_batches": 0}, "a count"),
        ({"fast_dev_run": True}, "cannot be set"),
    ],
)
def test_options_with_no_meaning_here_are_refused_before_training(options, message, tmp_path):
    with pytest.raises(grader.InputError, match=message):
        train(trainer=options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_clipping_makes_another_run(tmp_path):
    train(out=tmp_path)
    with pytest.raises(grader.InputError, match="gradient_clip_val is None there"):
        train(out=tmp_path, trainer={"gradient_clip_val": 1})


def test_a_users_own_trainer_clips_and_refuses_alike():
    plain = {"max_epochs": 1, "accelerator": "cpu", "barebones": True}
    Trainer(gradient_clip_val=0.01, **plain).fit(learner := grader.learner(Dial, **TINY))
    expected = train(trainer={"gradient_clip_val": 0.01})
    torch.testing.assert_close(learner.agent.state_dict(), expected.state_dict(), rtol=0, atol=0)
    with pytest.raises(grader.InputError, match="choose from 32-true"):
        Trainer(precision="64-true", **plain).fit(grader.learner(Dial, **TINY))


def test_a_mac_trains_on_its_cpu(monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(MPSAccelerator, "parse_devices", staticmethod(lambda _: [0]))
    monkeypatch.setattr(MPSAccelerator, "get_parallel_devices", staticmethod(lambda _: [torch.device("mps")]))
    monkeypatch.setattr("lightning_fabric.utilities.device_parser._get_all_available_gpus", lambda **_: [0])
    monkeypatch.setattr("grader.training.trainer.CUDAAccelerator.is_available", lambda: False)
    assert make_trainer({"accelerator": "auto"}, None, []).strategy.root_device.type == "cpu"
    with pytest.raises(grader.InputError, match="no float64"):
        make_trainer({"accelerator": "gpu"}, None, [])


@pytest.mark.parametrize(
    "variables",
    [
        {"NTASKS": 8},
        {"NTASKS": 8, "NTASKS_PER_NODE": 4, "NNODES": 2},
        {"NTASKS": 8, "STEP_ID": 4294967290},
        {"NTASKS": 8, "STEP_ID": 0, "PTY_PORT": 1},
        {"NTASKS": 1, "STEP_ID": 0, "STEP_NUM_TASKS": 1},
    ],
)
def test_a_lone_process_in_a_job_trains_and_starts_its_own_ranks(variables, slurm):
    slurm(**variables)
    assert train().summary["env_steps"] == 40
    trainer = make_trainer({"devices": 2, "accelerator": "cpu"}, None, [])
    assert trainer.world_size == 2
    assert not trainer.strategy.cluster_environment.creates_processes_externally


def test_the_tasks_of_srun_are_ranks_only_where_devices_are_asked_for(slurm):
    slurm(NTASKS=4, STEP_ID=0, STEP_NUM_NODES=2, PROCID=3, LOCALID=1, NODEID=1)
    for options, expected in [({"devices": 2}, (3, 4)), ({"num_nodes": 2}, (3, 4)), ({}, (0, 1))]:
        trainer = make_trainer(options | {"accelerator": "cpu"}, None, [])
        assert (trainer.global_rank, trainer.world_size) == expected


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"STEP_ID": 0}, {"devices": 4}, "2 tasks were started"),
        ({"STEP_ID": 0}, {"devices": 2, "strategy": "ddp_spawn"}, "must be ddp"),
        ({"NNODES": 2}, {"num_nodes": 2}, "with srun or torchrun"),
    ],
)
def test_ranks_that_would_never_meet_are_refused(variables, options, message, slurm):
    slurm(NTASKS=2, **variables)
    with pytest.raises(grader.InputError, match=message):
        make_trainer(options | {"accelerator": "cpu"}, None, [])


def test_a_command_that_stops_early_fails(tmp_path, capsys):
    with pytest.raises(SystemExit, match="130"):
        main(["train", "chemistry", "--steps=400", "--trainer.max_time={seconds: 0}", f"--out={tmp_path}"])
    assert "the same command resumes" in capsys.readouterr().err
    assert not (tmp_path / "summary.json").exists()


@pytest.mark.posix
def test_sigterm_just_before_the_first_round_is_no_success():
    early = LambdaCallback(on_train_start=lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt, match="stopped"):
        train(callbacks=[early])


def test_a_table_held_open_as_on_windows_ends_nothing_and_loses_no_row(tmp_path, monkeypatch):
    replace, held = Path.replace, tmp_path / "metrics.csv"

    def refuse(source, target):
        if target == held and held.exists():
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.warns(UserWarning, match="open in another program"):
        train(out=tmp_path)
    assert (tmp_path / "summary.json").exists()
    assert pd.read_csv(tmp_path / "metrics.latest.csv")["env_steps"].tolist() == [20, 40]
    assert read_curves(tmp_path)["env_steps"][1].tolist() == [20, 40]
