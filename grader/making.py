"""From an id or a function to an environment, with plain errors on the way."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator, parse_env_id

from grader.errors import InputError, unknown


def find_spec(task: str, other_names: Iterable[str] = ()) -> EnvSpec:
    """Look up `id` or `module:id`. `other_names` are offered too if it is mistyped."""
    module, _, name = task.rpartition(":")
    if module:
        import_named(module)
    if name not in gymnasium.registry:
        try:
            namespace, stem, version = parse_env_id(name)
        except gymnasium.error.Error:
            version = 0
        if version is None and (latest := find_highest_version(namespace, stem)) is not None:
            name = f"{name}-v{latest}"
        else:
            error = unknown("preset or environment", name, [*other_names, *gymnasium.registry])
            raise (
                error
                if module
                else InputError(f"{error} (your own is MODULE:ID, where MODULE.py registers ID)")
            )
    return gymnasium.registry[name]


def import_named(path: str) -> Any:
    """Import `module` or `module:attribute`."""
    module, _, attribute = path.partition(":")
    try:
        found = import_module(module)
        return attrgetter(attribute)(found) if attribute else found
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]
        hint = "; run this in its folder, or add that folder to PYTHONPATH" if absent else ""
        raise InputError(f"cannot import {path}: {error}{hint}") from error


def name_of(function: Any) -> str | None:
    """The path that `import_named` would take."""
    return function and f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"


def import_function(path: str) -> Callable[..., Any]:
    if "<" in path:
        raise InputError(f"{path} cannot be imported; in Python, pass the function to grader.load")
    if not callable(function := import_named(path)):
        raise InputError(f"{path} is not a function; write module:function")
    return function


def describe_function(function: Any) -> str:
    """Its name and the plain values in it, which tell most lambdas and partials apart."""
    code, given = getattr(function, "__code__", None), getattr(function, "keywords", {})
    cells = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    parts = [*getattr(function, "args", ()), *given.values(), *cells]
    if code is not None and function.__name__ == "<lambda>":
        parts += [*code.co_names, *code.co_consts]
    shown = ", ".join(repr(part) for part in parts if isinstance(part, str | int | float))
    return f"{name_of(getattr(function, 'func', function))}({shown})"


def splits_of_spec(spec: EnvSpec) -> tuple[str, ...]:
    return tuple(getattr(_creator(spec), "splits", ()))


def _creator(spec: EnvSpec) -> Any:
    try:
        return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise InputError(f"{spec.id} needs a package that is not installed: {error}") from error


@dataclass(frozen=True)
class EnvMaker:
    """Makes the environments of one run. Only with a split do its two phases differ."""

    source: str | Callable[..., Any]
    options: Mapping[str, Any]
    split: str | None = None

    def __call__(self, phase: str = "train", render: bool = False) -> Any:
        options: dict[str, Any] = dict(self.options) | (
            {"split": self.split, "phase": phase} if self.split else {}
        )
        if callable(self.source):
            self._check(self.source, options)
            env = self.source(**options)
            if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
                raise InputError(f"the function returned {type(env).__name__}, not a Gymnasium environment")
            return env
        spec = find_spec(self.source)
        creator = _creator(spec)
        self._check(creator, options, also=["max_episode_steps"])
        if render and "rgb_array" in getattr(creator, "metadata", {}).get("render_modes", ()):
            options["render_mode"] = "rgb_array"
        try:
            return gymnasium.make(spec.id, disable_env_checker=True, **options)
        except InputError:
            raise
        except (gymnasium.error.Error, TypeError, ValueError, LookupError, AssertionError) as error:
            raise InputError(f"cannot make {spec.id}: {error!r}") from error

    def _check(
        self, creator: Callable[..., Any], options: Mapping[str, Any], also: Iterable[str] = ()
    ) -> None:
        parameters = inspect.signature(creator).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return
        for key in options.keys() - {*parameters, *also}:
            if key in ("split", "phase"):
                raise InputError(f"this environment has no splits, so it has no split {self.split!r}")
            raise unknown("key", f"env.{key}", [f"env.{name}" for name in parameters])
