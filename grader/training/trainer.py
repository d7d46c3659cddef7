"""Lightning's Trainer, set up for one run."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer, loggers
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.plugins.environments import ClusterEnvironment
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from grader.core.errors import InputError, import_extra, unknown
from grader.core.imports import import_named
from grader.training.cluster import check_launch, launch_defaults
from grader.training.stepping import Stepping

# The run's own schedule and checkpoint replace these.
OURS = {"max_epochs": 1, "enable_checkpointing": False, "enable_progress_bar": False, "log_every_n_steps": 1}
BUDGETS = ("max_steps", "min_steps", "min_epochs", "limit_train_batches", "overfit_batches", "fast_dev_run")
PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
NO_MPS = "Apple's MPS has no float64, which training needs; set trainer.accelerator to cpu"


def make_trainer(options: Mapping[str, Any], root: Path | None, callbacks: Sequence[Callback]) -> Trainer:
    """Build the Trainer of a run.

    Args:
        options: The user's `trainer` settings.
        root: The run's folder, where loggers write, or None.
        callbacks: Callbacks to add to any in `options`.

    Returns:
        The Trainer, checked against the way in which the processes were launched.
    """
    known = inspect.signature(Trainer.__init__).parameters
    for key in options:
        if key not in known:
            raise unknown("key", f"trainer.{key}", [f"trainer.{name}" for name in known])
        if key in OURS or key in BUDGETS:
            raise InputError(f"trainer.{key} cannot be set: --steps and the run folder take its place")
    sizes, cluster = launch_defaults(options)
    # Small models are fastest on a CPU, so a GPU is used only where devices are asked for.
    arguments: dict[str, Any] = {"accelerator": "auto" if "devices" in options else "cpu", "devices": 1}
    arguments |= {"enable_model_summary": False, "default_root_dir": root, **sizes, **OURS}
    arguments |= {key: _build(value) for key, value in options.items()}
    if arguments["accelerator"] == "mps":
        raise InputError(NO_MPS)
    if arguments["accelerator"] == "auto":  # Lightning would choose MPS on a Mac
        arguments["accelerator"] = "cuda" if CUDAAccelerator.is_available() else "cpu"
    plugins = _listed(arguments.get("plugins"))
    given = [*plugins, getattr(arguments.get("strategy"), "cluster_environment", None)]
    if cluster and not any(isinstance(plugin, ClusterEnvironment) for plugin in given):
        arguments["plugins"] = [*plugins, cluster]
    arguments["logger"] = [_logger(each, root) for each in _listed(arguments.get("logger"))] or False
    arguments["callbacks"] = [*_listed(arguments.get("callbacks")), *callbacks]
    if not all(isinstance(callback, Callback) for callback in arguments["callbacks"]):
        raise InputError("trainer.callbacks takes Lightning callbacks, or {class_path: ..., init_args: ...}")
    try:
        trainer = Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
        raise InputError(f"trainer: {error}") from error
    adapt(trainer)
    check_launch(trainer)
    # Lightning took it from SLURM_PROCID, which would silence a task that is a run of its own.
    rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
    return trainer


def adapt(trainer: Trainer) -> None:
    """Refuse a `trainer` that no learner can run under, and take over its clipping and accumulation."""
    if trainer.strategy.root_device.type == "mps":
        raise InputError(NO_MPS)
    if trainer.precision not in PRECISIONS:
        raise InputError(
            f"trainer.precision cannot be {trainer.precision}, since planning needs the weights in float32; "
            f"choose from {', '.join(PRECISIONS)}"
        )
    Stepping.take_from(trainer)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's advice on things that do not apply here."""
    logs = {log: log.level for log in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric"))}
    for log in logs:
        log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for advice in (
                "many workers",
                "GPU available but not used",
                "LeafSpec",
                "`srun` command is available",
            ):
                warnings.filterwarnings("ignore", f".*{advice}")
            yield
    finally:
        for log, level in logs.items():
            log.setLevel(level)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _build(value: Any) -> Any:
    """Objects from {class_path, init_args}, as in Lightning's own config files."""
    if isinstance(value, list):
        return list(map(_build, value))
    if isinstance(value, dict) and "class_path" in value:
        module, _, name = value["class_path"].rpartition(".")
        return import_named(f"{module}:{name}")(**value.get("init_args", {}))
    return value


def _logger(logger: Any, root: Path | None) -> Any:
    logger = "csv" if logger is True else logger
    if not isinstance(logger, str):
        return logger
    kinds = {"csv": loggers.CSVLogger, "tensorboard": loggers.TensorBoardLogger}
    if logger not in kinds:
        raise unknown("logger", logger, kinds)
    if logger == "tensorboard":
        import_extra("tensorboard", "tensorboard")
    return kinds[logger](root or ".", name=logger)
