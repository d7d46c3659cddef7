"""`--slurm KEY=VALUE`, with the types that submitit expects."""

import re
from collections.abc import Sequence
from math import ceil
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from grader.core.errors import InputError
from grader.core.settings import Settings

TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")


def _structure(text: str) -> Any:
    """A list or a mapping in YAML's brackets, whose values stay text; else a list of this one item."""
    try:
        return yaml.load(text, yaml.BaseLoader) if re.fullmatch(r"\[\S.*\]|\{.*\}", text) else [text]
    except yaml.YAMLError as error:
        raise ValueError("should be a list or a mapping, as in YAML") from error


Lines = Annotated[list[str], BeforeValidator(_structure)]


class SlurmOptions(Settings):
    """Those that are not text. Any other, such as `account=007`, goes to submitit as it was typed."""

    model_config = ConfigDict(extra="allow")

    timeout_min: PositiveInt | None = None
    mem_gb: PositiveFloat | None = None
    cpus_per_task: PositiveInt | None = None
    cpus_per_gpu: PositiveInt | None = None
    gpus_per_node: NonNegativeInt | None = None
    gpus_per_task: NonNegativeInt | None = None
    num_gpus: NonNegativeInt | None = None
    nodes: PositiveInt | None = None
    tasks_per_node: PositiveInt | None = None
    ntasks_per_node: PositiveInt | None = None
    array_parallelism: PositiveInt | None = None
    signal_delay_s: NonNegativeInt | None = None
    max_num_timeout: NonNegativeInt | None = None
    stderr_to_stdout: bool | None = None
    use_srun: bool | None = None
    exclusive: Annotated[bool | Literal["user", "mcs", "topo"] | None, Field(union_mode="left_to_right")] = (
        None
    )
    setup: Lines | None = None
    teardown: Lines | None = None
    srun_args: Lines | None = None
    additional_parameters: Annotated[dict[str, str], BeforeValidator(_structure)] | None = None


def parse_options(items: Sequence[str]) -> dict[str, Any]:
    """Read submitit's options from the command line.

    Args:
        items: Words such as `partition=cpu`, `mem_gb=0.5` or `time=02:00:00`.

    Returns:
        The options without a `slurm_` prefix. A `time` becomes `timeout_min`, as submitit needs a number.
    """
    given: dict[str, Any] = {}
    for item in items:
        key, _, value = item.partition("=")
        if not value:
            raise InputError(f"--slurm takes options like partition=cpu, got {item!r}")
        given[key.replace("-", "_").removeprefix("slurm_")] = value
    if "time" in given:
        if "timeout_min" in given:
            raise InputError("--slurm takes time or timeout_min, not both")
        given["timeout_min"] = _minutes(given.pop("time"))
    options = SlurmOptions.parse(given).model_dump(exclude_none=True)
    if any(options.get(key, 1) > 1 for key in ("nodes", "tasks_per_node", "ntasks_per_node")):
        raise InputError("each run of a sweep is one task on one node; --workers sets how many run at once")
    if options.get("exclusive") is False:  # submitit would write --exclusive=False
        del options["exclusive"]
    return options


def _minutes(time: str) -> int:
    """SLURM's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S, and it rounds up."""
    if not (match := TIME.fullmatch(time)):
        raise InputError(f"--slurm time should be minutes, H:M:S or D-H:M:S, got {time!r}")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return int(match[1] or 0) * 24 * 60 + ceil(seconds / 60)
