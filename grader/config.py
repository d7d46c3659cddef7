"""Every setting of a run with its default, and how presets, files and overrides combine."""

import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    model_validator,
)
from pydantic_core import to_jsonable_python

from grader.discovery.settings import DiscoverySettings
from grader.errors import InputError
from grader.graph import Graph
from grader.making import find_spec, splits_of_spec
from grader.seeds import derive
from grader.settings import Settings

Training = Literal["grader", "dense", "oracle", "score", "offline", "pets", "paper", "model-free", "random"]
Exploring = Literal["causal", "random", "curiosity", "plan2explore", "cid", "asr", "cdl", "oracle"]
Method = Literal[Training, Exploring]
METHODS = {"train": get_args(Training), "explore": get_args(Exploring)}  # each mode's default comes first
DENSE = ("dense", "pets", "random", "curiosity", "plan2explore")  # these keep the full graph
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
    """Rounds between coordinate updates (default: as the data grows by a third; in exploring, fourfold)."""


class ModelSettings(Settings):
    mechanism: Literal["mlp", "gru"] = "mlp"
    """Each factor's network: a perceptron, or a GRU over its parents."""
    width: Annotated[int, Field(gt=0, le=4096)] = 64
    """Hidden units in each factor's network."""
    shared: Annotated[int, Field(ge=0, le=2)] = 0
    """Hidden layers, from the first on, whose weights all factors share."""
    loss: Literal["nll", "mse"] = "nll"
    """For continuous columns: the Gaussian negative log-likelihood, or half the squared error."""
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


class ExploreSettings(Settings):
    explorer: Literal["planner", "learned", "random"] = "planner"
    """Plans towards what the model is unsure of; Double DQN or PPO on the intrinsic reward; or chance."""
    horizon: Annotated[int, Field(gt=0, le=1000)] = 5
    """Steps in the planner's plans, unless it is the search."""
    eta: NonNegativeFloat = 0.1
    """Weight in the intrinsic reward of a step's prediction error."""
    beta: NonNegativeFloat = 3.0
    """Weight in the intrinsic reward of what a step teaches about held-out steps."""
    surprise: Literal["mse", "nll"] = "mse"
    """The loss in both terms of the intrinsic reward."""
    selection: Literal["none", "gradient", "uniform", "k-centre", "hardest"] | None = None
    """How discovery's rows are chosen (default: gradient for the kci test, else none, which is all rows)."""
    rows: PositiveFloat = 350
    """How many rows are chosen; below 1, a share."""
    threshold: PositiveFloat = 0.02
    """The conditional mutual information, in nats, above which cid and cdl keep an edge."""
    forget: bool = True
    """When new steps contradict a mechanism, stop learning it from the old ones."""


class EvaluationSettings(Settings):
    episodes: NonNegativeInt | None = None
    """Episodes of each phase for the final agent (default: 100, or as few as 10 if they are long)."""
    points: NonNegativeInt = 4
    """Earlier evaluations for the learning curves, each with a tenth of the episodes."""
    rows: Annotated[int, Field(ge=100, le=1_000_000)] = 2000
    """Steps in the fixed set on which an exploration's prediction error is measured."""


class Config(Settings):
    task: str | None = None
    """A Gymnasium id; null if the environment came from a function, or there is none."""
    split: str | None = None
    """How the test phase differs from training: iid, spurious or composition."""
    mode: Literal["train", "explore"] = "train"
    """Learn the task, or explore with no reward. The command or the method usually decides."""
    method: Method = "grader"
    """grader, dense, oracle, score, offline, pets, paper, model-free or random; in exploring, causal,
    oracle, random, curiosity, plan2explore, cid, asr or cdl."""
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
    inside: str | None = None
    """An earlier run whose world model stands in for the environment in training. Evaluation stays real."""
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
    explore: ExploreSettings = ExploreSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    threads: PositiveInt = 1
    """Torch threads in each process; small models run fastest on one."""
    trainer: dict[str, Any] = {}
    """Arguments of Lightning's Trainer, such as --trainer.devices 2."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.method not in METHODS[self.mode]:
            raise ValueError(
                f"{self.mode} has no method {self.method}; choose from {', '.join(METHODS[self.mode])}"
            )
        if self.model.shared and self.model.mechanism == "gru":
            raise ValueError("model.shared needs model.mechanism mlp")
        if self.mode == "explore" and (self.policy.enabled or self.planner.value):
            raise ValueError("exploring has no task, so it learns no policy and no value; see --inside")
        return self

    @field_serializer("env", "trainer")
    def _as_plain(self, options: dict[str, Any]) -> Any:
        """From Python these may hold objects, such as a logger, of which only the type is recorded."""
        return to_jsonable_python(
            options, fallback=lambda x: x.tolist() if hasattr(x, "tolist") else type(x).__name__
        )

    @property
    def learns(self) -> bool:
        """Random exploration still fits a model; a random agent fits nothing."""
        return (self.mode, self.method) != ("train", "random")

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
    "curiosity": {"explore": {"explorer": "learned", "beta": 0.0}},
    "plan2explore": {"model.ensemble": 5},
    "cid": {"explore.explorer": "random"},
    "asr": {"explore.explorer": "random", "graph.update": "gradient"},
    "cdl": {"explore.explorer": "learned"},
}
MODE_SETTINGS: dict[str, dict[str, Any]] = {
    "explore": {"policy.enabled": False, "planner.value": False, "discovery.sceptical": False}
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
    overrides = {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
    method = overrides.get("method", base.get("method"))
    mode = str(overrides.get("mode", base.get("mode", mode_of([method]))))
    implied = METHOD_SETTINGS.get(str(method), {})
    if (mode, method) == ("explore", "random"):
        implied = {"explore.explorer": "random"}
    # A file that names the method may refine it; one written for another method may not undo it.
    layers = (implied, base) if method == base.get("method") else (base, implied)
    values: dict[str, Any] = {"mode": mode, "method": METHODS.get(mode, METHODS["train"])[0]}
    for layer in (MODE_SETTINGS.get(mode, {}), *layers, overrides):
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


def refuse_other_run(folder: Path, config: Config) -> None:
    """If the folder holds a run, it must be this one."""
    if not (stored := folder / "config.yaml").exists():
        return
    try:
        differences = Config.parse(yaml.safe_load(stored.read_bytes())).differences(config)
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{stored} is not a run's config: {error}") from error
    if listed := "; ".join(
        f"{key} is {old!r} there, {new!r} here" for key, (old, new) in differences.items()
    ):
        raise InputError(f"{folder} holds another run ({listed}); choose another --out")


def mode_of(methods: Iterable[Any]) -> str:
    """The one mode that has all these methods; "train" if both do or neither does."""
    named = [method for method in methods if method is not None]
    having = [mode for mode, own in METHODS.items() if all(method in own for method in named)]
    return having[0] if having else "train"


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
