"""Every setting of a run with its default, and how presets, files and overrides combine."""

import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_serializer
from pydantic_core import to_jsonable_python

from grader.discovery.settings import DiscoverySettings
from grader.errors import InputError
from grader.graph import Graph
from grader.making import find_spec, splits_of_spec
from grader.seeds import derive
from grader.settings import Settings

Method = Literal["grader", "dense", "oracle", "score", "offline", "pets", "paper", "model-free", "random"]
Share = Annotated[float, Field(ge=0, le=1)]
MAX_STEPS = 100_000_000


class FactorSettings(Settings):
    state: dict[str, int | list[int]] = {}
    """Names for columns of the flat observation, such as {position: [0, 1], speed: 2}."""
    action: dict[str, int | list[int]] = {}
    """Names for columns of the flat action."""


class GraphSettings(Settings):
    file: str | None = None
    """A graph.json to train with."""
    fingerprint: str | None = None
    """Of that file's edges; filled in so that an edited graph makes another run."""
    fixed: bool = True
    """Keep that graph; if false, it is only the start."""
    require: list[tuple[str, str]] = []
    """Edges that are always present, as [[cause, effect], ...]."""
    forbid: list[tuple[str, str]] = []
    """Edges that are never present."""
    update: Literal["coordinate", "gradient"] = "coordinate"
    """How the posterior learns: in closed form from conditional evidence, or by gradient on the bound."""
    every: PositiveInt | None = None
    """Rounds between coordinate updates (default: whenever the data has grown by a third)."""


class ModelSettings(Settings):
    mechanism: Literal["mlp", "gru"] = "mlp"
    """Each factor's network: a perceptron, or a GRU over its parents."""
    width: Annotated[int, Field(gt=0, le=4096)] = 64
    """Hidden units in each factor's network."""
    ensemble: Annotated[int, Field(gt=0, le=64)] = 1
    """Copies of the model. Plans use their mean, and training seeks out their disagreement."""
    learning_rate: PositiveFloat = 0.01
    """Adam's rate at the start."""
    batch: Annotated[int, Field(gt=0, le=65_536)] = 128
    """Rows in each gradient step, all ranks together."""


class PlannerSettings(Settings):
    name: Literal["search", "cem", "mppi", "shooting"] | None = None
    """The planner (default: search if states and actions are categorical, else cem)."""
    samples: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    """Plans in each iteration; for search, model steps at each depth (default: 700; cem and mppi 128)."""
    iterations: PositiveInt = 3
    """Refits of cem and mppi."""
    horizon: Annotated[int, Field(gt=0, le=1000)] | None = None
    """Steps to look ahead (default: the time limit, up to 100 for search, 20 with a value, else 30)."""
    commit: PositiveInt | None = None
    """Most steps to follow a plan that keeps coming true (default: all for search, else horizon / 5)."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """Weight of each later step."""
    value: bool = True
    """Where there is no goal, learn a value in the model, so that plans see past their horizon."""


class PolicySettings(Settings):
    enabled: bool = True
    """Learn a policy, which can act alone."""
    proposals: NonNegativeInt = 8
    """Plans that the policy offers to cem and mppi."""
    width: Annotated[int, Field(gt=0, le=4096)] = 64
    """Hidden units in each action factor's network."""


class LoopSettings(Settings):
    envs: Annotated[int, Field(gt=0, le=1024)] | None = None
    """Environments, all ranks together (default: up to 16, if each can still run ten episodes)."""
    rounds: PositiveInt | None = None
    """Turns of collecting, updating the graph and updating the model (default: steps / 40, up to 40)."""
    updates: NonNegativeInt | None = None
    """Gradient steps in the whole run (default: 40 x the square root of the rows, at most 1.25 x rows)."""
    samples: PositiveInt | None = None
    """The planner's samples while collecting (default: planner.samples)."""
    random_actions: Share = 0.25
    """Share of training actions that are random, which separates causes from what the planner reacts to."""
    optimism: NonNegativeFloat = 1.0
    """Weight in training of the bonus for steps that the model knows little about."""
    replay: PositiveInt = 200_000
    """Most steps kept; the oldest go first."""


class EvaluationSettings(Settings):
    episodes: NonNegativeInt | None = None
    """Episodes of each phase for the final agent (default: 100, or as few as 10 if they are long)."""
    points: NonNegativeInt = 4
    """Earlier evaluations for the learning curves, each with a tenth of the episodes."""


class Config(Settings):
    task: str | None = None
    """A Gymnasium id; null if the environment came from a function, or there is none."""
    split: str | None = None
    """How the test phase differs from training: iid, spurious or composition."""
    method: Method = "grader"
    """What to train: the causal agent or one of its rivals."""
    seed: NonNegativeInt = 0
    """Every random choice follows from it."""
    steps: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 5000
    """Environment steps, all ranks and warm-up included, evaluation excluded."""
    env: dict[str, Any] = {}
    """Keyword arguments of the environment, such as --env.nodes 10."""
    reward: str | None = None
    """module:function, a batched reward(observation, action, next_observation) to plan for."""
    start: str | None = None
    """An earlier run, such as one from `grader fit`, whose graph and steps this one builds on."""
    function: str | None = None
    """The function that made the environment; filled in so that no other can resume its run."""
    log: str | None = None
    """A fingerprint of the data, which `grader fit` fills in so that no other log can resume its run."""
    factors: FactorSettings = FactorSettings()
    graph: GraphSettings = GraphSettings()
    discovery: DiscoverySettings = DiscoverySettings()
    model: ModelSettings = ModelSettings()
    planner: PlannerSettings = PlannerSettings()
    policy: PolicySettings = PolicySettings()
    loop: LoopSettings = LoopSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    threads: PositiveInt = 1
    """Torch threads in each process; small models run fastest on one."""
    trainer: dict[str, Any] = {}
    """Arguments of Lightning's Trainer, such as --trainer.devices 2."""

    @field_serializer("env", "trainer")
    def _as_plain(self, options: dict[str, Any]) -> Any:
        """From Python these may hold objects, such as a logger, of which only the type is recorded."""
        return to_jsonable_python(
            options, fallback=lambda x: x.tolist() if hasattr(x, "tolist") else type(x).__name__
        )

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """The settings that make two runs different. Where a run executes is not among them."""
        ours, theirs = (
            _flatten(c.model_dump(mode="json", exclude={"trainer", "threads"})) for c in (self, other)
        )
        return {k: (ours.get(k), theirs.get(k)) for k in ours | theirs if ours.get(k) != theirs.get(k)}

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


# What a method changes, besides where its graph comes from.
METHOD_SETTINGS: dict[str, dict[str, Any]] = {
    "score": {"discovery.method": "score"},
    "pets": {"model.ensemble": 5, "planner": {"name": "cem", "value": False}, "policy.enabled": False},
    "paper": {
        "model": {"mechanism": "gru", "width": 64, "learning_rate": 0.001, "batch": 256},
        "planner": {"name": "shooting", "samples": 700, "horizon": 5, "commit": 1, "value": False},
        "discovery": {"method": "chisq", "alpha": 0.01},
        "loop": {"envs": 1, "random_actions": 0.4, "optimism": 0.0},
        "graph.every": 10,
        "policy.enabled": False,
    },
}


def presets() -> dict[str, Any]:
    found = files("grader.configs").iterdir()
    return {
        file.name.removesuffix(".yaml"): file
        for file in sorted(found, key=str)
        if file.name.endswith(".yaml")
    }


def resolve(env: str | Path | None, overrides: Mapping[str, Any]) -> Config:
    """Defaults, then a preset, a YAML file or a Gymnasium id, then `overrides`, nested or dotted."""
    base = _read(str(env)) if env is not None else {}
    method = overrides.get("method", base.get("method"))
    implied = METHOD_SETTINGS.get(str(method), {})
    # A file that names the method may refine it; one written for another method may not undo it.
    layers = (implied, base) if method == base.get("method") else (base, implied)
    values: dict[str, Any] = {}
    for layer in (*layers, overrides):
        _merge(values, layer)
    config = Config.parse(values)
    if config.graph.file is not None:
        edges = f"{derive(repr(sorted(Graph.load(config.graph.file).edges))):08x}"
        config = config.model_copy(update={"graph": config.graph.model_copy(update={"fingerprint": edges})})
    if config.start is not None and not config.steps:
        raise InputError("start needs at least one step, since only the environment can show what to aim for")
    if reserved := {"split", "phase"} & set(config.env):
        raise InputError(f"env.{reserved.pop()} cannot be set: use --split, and training picks the phase")
    if config.task is not None:
        find_spec(config.task, presets())
        if config.split is None and (splits := splits_of(config)):
            config = config.model_copy(update={"split": splits[0]})
    return config


def splits_of(config: Config) -> tuple[str, ...]:
    """The splits that the config's environment offers."""
    return splits_of_spec(find_spec(config.task)) if config.task else ()


def _read(env: str) -> dict[str, Any]:
    if env not in presets() and not env.lower().endswith((".yaml", ".yml")):
        return {"task": env}
    try:
        values = parse_yaml(presets().get(env, Path(env)).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {env}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{env} is not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{env} should hold keys and values, such as `task: CartPole-v1`")
    if values.get("task") in list(presets()):
        base = _read(values.pop("task"))
        return _merge(base, values)
    return values


def parse_yaml(text: str | bytes) -> Any:
    """As YAML 1.2 does, read 1e-3 as a number."""
    return yaml.load(text, _Loader)


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _merge(into: dict[str, Any], layer: Mapping[str, Any], depth: int = 1) -> dict[str, Any]:
    """Keys nest, by dots or mappings, to `depth`. Below that, values replace each other whole."""
    for key, value in layer.items():
        head, dot, rest = str(key).partition(".")
        if depth and dot:
            key, value = head, {rest: value}
        if (
            depth
            and value is None
            and isinstance(getattr(Config.model_fields.get(key), "default", None), dict | Settings)
        ):
            continue  # a heading with nothing under it
        if depth and isinstance(value, Mapping):
            earlier = dict(into[key]) if isinstance(into.get(key), dict) else {}
            value = _merge(earlier, value, 1 if key == "factors" else 0)
        into[key] = value
    return into


def _flatten(values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
    return flat
