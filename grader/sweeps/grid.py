"""Which runs a sweep has: environments x splits x methods x seeds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field

from grader.config import Config, mode_of, parse_yaml, resolve, splits_of
from grader.core.errors import InputError, unknown
from grader.core.settings import Settings

MAX_RUNS = 10_000
USUAL_SPLITS = ("iid", "spurious", "composition")
AXES = {"task": "envs", "split": "splits", "method": "methods", "seed": "seeds"}


def _listed(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _labelled(value: Any) -> Any:
    """A list of names, or names with their own settings."""
    value = _listed(value)
    if isinstance(value, Mapping):
        return {label: settings or {} for label, settings in value.items()}
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return {name: {} for name in value}
    return value


Labelled = Annotated[dict[str, dict[str, Any]], BeforeValidator(_labelled), Field(min_length=1)]


class Grid(Settings):
    """The keys of a grid file."""

    envs: Labelled
    """Each is a preset, a YAML file or an id; or a label whose settings name one under `task`."""
    splits: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)] | None = None
    """Default: the split of each environment's own config."""
    methods: Labelled | None = None
    """Each is a method, or a label whose settings name one under `method`. It may have its own `seeds`."""
    seeds: Any = 1
    settings: dict[str, Any] = Field(default_factory=dict)
    """For every run; an environment's and a method's own settings come on top."""


@dataclass(frozen=True)
class Run:
    """One combination of a grid, with its config checked."""

    env: str  # labels, as tables show them
    method: str
    source: str  # with `overrides`, what `grader.train` takes
    overrides: dict[str, Any]
    config: Config

    @property
    def name(self) -> str:
        """The name of its folder."""
        parts = filter(None, [self.env, self.config.split, self.method, f"seed{self.config.seed}"])
        return "_".join(re.sub(r"[^\w.]+", "-", part).strip("-.") for part in parts)

    @property
    def labels(self) -> dict[str, Any]:
        """The cells that tell its row of `results.csv` from the others."""
        split, seed = self.config.split or "", self.config.seed
        return {"env": self.env, "split": split, "method": self.method, "seed": seed, "folder": self.name}


def make_grid(sources: Sequence[str], splits: str | None, methods: str | None, seeds: str | None) -> Grid:
    """Make a grid from the command line. Splits, methods and seeds, where given, replace a grid file's.

    Args:
        sources: Presets, YAML files or Gymnasium ids; or one grid file.
        splits: Names between commas.
        methods: Methods, or a grid file's labels, between commas.
        seeds: What `parse_seeds` takes.

    Returns:
        The grid.
    """
    names = [name for source in sources for name in ([source] if Path(source).is_file() else _listed(source))]
    files = list(filter(None, map(_read_grid_file, names)))
    if files and len(names) > 1:
        raise InputError("a grid file must be the only environment named; list the others inside it")
    values: dict[str, Any] = files[0].model_dump() if files else {"envs": names}
    if methods is not None:
        values["methods"] = {name: (values.get("methods") or {}).get(name) for name in _listed(methods)}
    grid = Grid.parse(values | {k: v for k, v in {"splits": splits, "seeds": seeds}.items() if v is not None})
    if seeds is not None:
        for settings in (grid.methods or {}).values():
            settings.pop("seeds", None)
    return grid


def expand(grid: Grid, overrides: Mapping[str, Any]) -> tuple[list[Run], list[str]]:
    """List a grid's runs, and check the config of each.

    Args:
        grid: What to go over.
        overrides: Settings for every run, which win over the grid's.

    Returns:
        The runs, and a note for each split that an environment lacks.
    """
    runs, notes, offered = [], [], set(USUAL_SPLITS)
    methods = [variant.get("method", label) for label, variant in (grid.methods or {}).items()]
    if mode_of(methods) == "explore":  # so `random` and `oracle` explore too
        overrides = {"mode": "explore", **overrides}
    for name, own in grid.envs.items():
        source = str(own.get("task", name))
        env = Path(name).stem if name.endswith((".yaml", ".yml")) else name
        offset = parse_seeds([own.get("seed_offset", 0)])[0]
        own = {key: value for key, value in own.items() if key not in ("task", "seed_offset")}
        base = resolve(source, _combine(grid.settings, own, overrides))
        offered |= set(known := splits_of(base))
        splits, skipped = _splits(env, grid.splits, known, base.split)
        notes += skipped
        for split, (label, variant) in product(splits, (grid.methods or {base.method: {}}).items()):
            changes = {key: value for key, value in variant.items() if key not in ("method", "seeds")}
            settings = _combine(grid.settings, own, changes, overrides)
            settings |= {"split": split, "method": variant.get("method", label)}
            for seed in parse_seeds(variant.get("seeds", grid.seeds)):
                chosen = settings | {"seed": seed + offset}
                runs.append(Run(env, label, source, chosen, resolve(source, chosen)))
                if len(runs) > MAX_RUNS:
                    raise InputError(f"a sweep may have at most {MAX_RUNS:,} runs")
    for split in grid.splits or ():
        if split not in offered:
            raise unknown("split", split, sorted(offered))
    if not runs:
        raise InputError(f"there is nothing to run: {notes[0]}")
    _check_runs(runs)
    return runs, notes


def _splits(
    env: str, wanted: list[str] | None, known: Sequence[str], default: str | None
) -> tuple[Sequence[str | None], list[str]]:
    """The splits to run, and notes on those that the environment lacks."""
    if not wanted:
        return [default], []
    if not known:
        return [default], [f"{env} has no splits, so it runs as it is"]
    notes = [f"{env} has no {split} split, so that is skipped" for split in wanted if split not in known]
    return [split for split in dict.fromkeys(wanted) if split in known], notes


def parse_seeds(seeds: Any) -> list[int]:
    """Read a count, a list or a range of seeds.

    Args:
        seeds: 5 means 0 to 4. Lists and ranges name the seeds themselves: "3,", "0,2,7", "10-14" or [3].

    Returns:
        Each seed once, in the given order.
    """
    text = ",".join(map(str, [*seeds, ""])) if isinstance(seeds, list) else str(seeds).strip()
    items = [re.fullmatch(r"(\d+)(?:(?:-|\.\.)(\d+))?", item) for item in _listed(text)]
    spans = [(int(item[1]), int(item[2] or item[1])) for item in items if item]
    if text.isdecimal():
        spans = [(0, int(text) - 1)]
    if not spans or not all(items) or not all(0 <= last - first < MAX_RUNS for first, last in spans):
        raise InputError(
            f"seeds must be a count up to {MAX_RUNS:,} (5), a list (0,3,7) or a range (10-14), got {seeds!r}"
        )
    return list(dict.fromkeys(seed for first, last in spans for seed in range(first, last + 1)))


def _read_grid_file(name: str) -> Grid | None:
    """A YAML file with the key `envs` is a grid; any other is the config of one environment."""
    if not name.lower().endswith((".yaml", ".yml")):
        return None
    try:
        values = parse_yaml(text := Path(name).read_bytes())
        _refuse_repeats(yaml.compose(text, yaml.SafeLoader), name, set())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from error
    return Grid.parse(values) if isinstance(values, dict) and "envs" in values else None


def _refuse_repeats(node: yaml.Node | None, name: str, seen: set[int]) -> None:
    """YAML keeps the last of two equal keys, so a variant or an environment would vanish."""
    if isinstance(node, yaml.MappingNode) and id(node) not in seen:
        seen.add(id(node))
        keys = [key.value for key, _ in node.value]
        for at, (key, value) in enumerate(node.value):
            if key.value in keys[:at] and key.value != "<<":
                raise InputError(f"{name}, line {key.start_mark.line + 1}: {key.value!r} is there twice")
            _refuse_repeats(value, name, seen)


def _combine(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Under dotted keys, so that a later `model: {width: 8}` keeps an earlier `model: {batch: 32}`."""
    combined: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if key in AXES:
                raise InputError(
                    f"a sweep takes no setting {key!r}: it goes over the {AXES[key]} that you list"
                )
            combined |= (
                {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, Mapping) else {key: value}
            )
    return combined


def _check_runs(runs: list[Run]) -> None:
    folders: dict[str, Run] = {}
    for run in runs:
        if (other := folders.setdefault(run.name.casefold(), run)) is not run:
            raise InputError(
                f"{other.source} and {run.source} would share the folder {run.name}; label them apart"
            )
        if any(run.config.trainer.get(key, 1) != 1 for key in ("devices", "num_nodes")):
            raise InputError("each run of a sweep takes one device; --workers sets how many run at once")
