"""Who starts a run's processes: torchrun, srun, or Lightning itself."""

import os
from collections.abc import Mapping
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from grader.core.errors import InputError
from grader.training.relay import starts_children

FIRST_RESERVED_STEP = 0xFFFFFFF0  # from here on, SLURM numbers a batch script or the shell of salloc


class Srun(SLURMEnvironment):
    """Lightning's SLURM environment, sized by the job step that srun started and not by the whole job.

    Lightning's own checks look at the whole job, so they are switched off. `check_launch` replaces them.
    """

    def __init__(self) -> None:
        super().__init__(auto_requeue=False)  # running the command again resumes

    @staticmethod
    def _validate_srun_variables() -> None:
        pass

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass

    def world_size(self) -> int:
        return srun_tasks()


def srun_tasks() -> int:
    """How many copies of this command srun started; 1 in a batch script or a shell, whatever they reserve."""
    step = os.environ.get("SLURM_STEP_ID", os.environ.get("SLURM_STEPID", ""))
    in_step = int(step) < FIRST_RESERVED_STEP if step.isdecimal() else "SLURM_STEP_NUM_TASKS" in os.environ
    if not in_step or "SLURM_PTY_PORT" in os.environ:  # srun --pty runs its shell in one task
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", os.environ.get("SLURM_NTASKS", 1)))


def launch_defaults(options: Mapping[str, Any]) -> tuple[dict[str, int], ClusterEnvironment | None]:
    """Work out what the launcher implies for the Trainer.

    Args:
        options: The user's `trainer` settings.

    Returns:
        Defaults for `devices` and `num_nodes`, and a cluster environment if Lightning would choose a wrong
        one.
    """
    if TorchElasticEnvironment.detect():
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        return {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}, None
    if "SLURM_NTASKS" not in os.environ:
        return {}, None
    # Tasks that ask for no devices are separate runs, such as one for each seed.
    if srun_tasks() == 1 or not {"devices", "num_nodes"} & options.keys():
        return {}, LightningEnvironment()
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", os.environ.get("SLURM_NNODES", 1)))
    sizes = {"devices": max(1, srun_tasks() // nodes), "num_nodes": nodes}
    return ({}, LightningEnvironment()) if _alone(options) else (sizes, Srun())


def check_launch(trainer: Trainer) -> None:
    """Refuse a `trainer` whose sizes would leave a rank waiting for ever, or stopping too early."""
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    devices, nodes = trainer.num_devices, trainer.num_nodes
    if isinstance(cluster, Srun | TorchElasticEnvironment):
        if starts_children(trainer):
            raise InputError("srun or torchrun has started the processes, so trainer.strategy must be ddp")
        if cluster.world_size() != devices * nodes or cluster.local_rank() >= devices:
            raise InputError(
                f"{cluster.world_size()} tasks were started, but trainer.devices is {devices} and "
                f"trainer.num_nodes is {nodes}; start one task for each device, as many on every node"
            )
    elif isinstance(cluster, LightningEnvironment) and nodes > 1 and "MASTER_ADDR" not in os.environ:
        raise InputError(f"trainer.num_nodes is {nodes}, so start the command with srun or torchrun")


def _alone(options: Mapping[str, Any]) -> bool:
    return options.get("devices") == 1 and options.get("num_nodes", 1) == 1
