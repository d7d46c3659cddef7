"""How defaults, methods, presets, files and overrides combine into a config."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from grader.config.methods import METHODS, MODE_SETTINGS, Method, current_name, mode_of
from grader.config.plugin_points import PLANNERS
from grader.config.schema import Config
from grader.core.errors import InputError, unknown
from grader.core.graph import Graph
from grader.core.seeds import derive
from grader.core.specs import find_spec, splits_of_spec
from grader.discovery.settings import DiscoverySettings


def presets() -> dict[str, Any]:
    """The YAML file of each preset, by its name."""
    found = files("grader.configs").iterdir()
    return {
        file.name.removesuffix(".yaml"): file
        for file in sorted(found, key=str)
        if file.name.endswith(".yaml")
    }


def resolve(env: str | Path | None, overrides: Mapping[str, Any]) -> Config:
    """Combine the defaults, the method, a preset or file, and the user's settings into a run's config.

    Args:
        env: A preset, a YAML file or a Gymnasium id. None if the run has none of these.
        overrides: Nested or dotted settings, which win over all the others.

    Returns:
        The validated config.
    """
    base = _read(str(env)) if env is not None else {}
    overrides = {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
    method = current_name(overrides.get("method", base.get("method")))
    mode = str(overrides.get("mode", base.get("mode", mode_of([method]))))
    methods = METHODS.get(mode, METHODS["train"])
    recipe, default = methods.get(str(method), Method()), next(iter(methods))
    implied = recipe.settings
    tuned = base.pop("tuned", {}).get(recipe.variant_of or str(method or default), {})
    # A file that names the method may refine it; one written for another method may not undo it.
    layers = (implied, base) if method == current_name(base.get("method")) else (base, implied)
    values: dict[str, Any] = {"mode": mode, "method": default}
    for layer in (MODE_SETTINGS.get(mode, {}), tuned, *layers, overrides):
        _merge(values, layer)
    config = Config.parse(_merge(_merge({}, _following_from(Config.parse(values))), values))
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


def _following_from(config: Config) -> dict[str, Any]:
    """The defaults that depend on other settings."""
    if config.graph.update == "gradient":  # at first every edge is doubtful, and plans would be slow
        return {"graph.samples": 0, "explore.doubt": 0.0}
    # Whoever names a discovery method wants to see its graph.
    named = config.mode == "train" and config.discovery.method != DiscoverySettings().method
    return {"graph.update": "search"} if named else {}


def with_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A finished `config` with some settings changed. The `overrides` may be nested or dotted."""
    return Config.parse(_merge(config.model_dump(), overrides)) if overrides else config


def refuse_other_run(folder: Path, config: Config) -> None:
    """Raise an `InputError` that lists the differences if `folder` holds a run with another `config`."""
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
    tuned = _checked_tuning(values.pop("tuned", None) or {}, env)
    if values.get("task") in list(presets()):
        base = _read(values.pop("task"))
        below = base.pop("tuned")
        tuned = below | {name: _merge(_merge({}, below.get(name, {})), own) for name, own in tuned.items()}
        values = _merge(base, values)
    return values | {"tuned": tuned}


def _checked_tuning(tuned: Any, source: str) -> dict[str, Any]:
    """The settings under a file's `tuned`, each of which reaches only one method and its variants."""
    if not isinstance(tuned, dict) or not all(isinstance(own, dict) for own in tuned.values()):
        raise InputError(f"in {source}, tuned should be like {{grader: {{model.width: 48}}}}")
    known = [name for own in METHODS.values() for name, method in own.items() if not method.variant_of]
    for name in tuned.keys() - known:
        raise unknown(f"method under tuned in {source}:", str(name), known)
    return tuned


def parse_yaml(text: str | bytes) -> Any:
    """The value that the YAML `text` holds. As in YAML 1.2, 1e-3 is a number."""
    return yaml.load(text, _Loader)


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _merge(into: dict[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    """Lay one set of settings over another. A planner that is replaced does not leave its options behind."""
    layer = _nest({}, layer, "")
    old, new = into.get("planner"), layer.get("planner")
    if isinstance(old, dict) and isinstance(new, dict) and "name" in new and "name" in old:
        same = _class_name(old["name"]) == _class_name(new["name"])
        into["planner"] = old if same else old | {"options": {}}
    return _nest(into, layer, "")


def _class_name(choice: Any) -> Any:
    """Without the module, since a class may have moved."""
    name = PLANNERS.name_of(choice)
    return name and name.rpartition(":")[2]


def _nest(into: dict[str, Any], layer: Mapping[str, Any], path: str) -> dict[str, Any]:
    """Keys nest, by dots or mappings, as deep as the schema does.

    Below that, values replace each other whole.
    """
    for key, value in layer.items():
        head, dot, rest = str(key).partition(".")
        if dot and path + head in _headings():
            key, value = head, {rest: value}
        if f"{path}{key}" in _headings() and (value is None or isinstance(value, Mapping)):
            if value is not None:  # or else it is a heading with nothing under it
                into[key] = _nest(
                    dict(own) if isinstance(own := into.get(key), dict) else {}, value, f"{path}{key}."
                )
        else:
            into[key] = value
    return into


@cache
def _headings() -> set[str]:
    """The dotted keys that have keys under them."""
    leaves = Config.leaves()
    return {key.partition(".")[0] for key in leaves if "." in key} | {
        key for key, field in leaves.items() if field.default == {}
    }
