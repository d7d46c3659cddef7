"""Finding and building the parts that a user may replace. The built-in ones are found in the same way."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator
from pydantic_core import to_jsonable_python

from grader.core.errors import InputError, unknown
from grader.core.imports import import_named

# Classes that this process was handed. One defined in a function or a notebook has no path to import.
_given: dict[str, type] = {}


def _as_stored(options: dict[str, Any]) -> dict[str, Any]:
    """A trained agent and a loaded one must get the same options, so both get them as a run stores them."""

    def as_list(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise ValueError(
                f"a run cannot store a {type(value).__name__}; use numbers, text, lists and dicts"
            )
        return value.tolist()

    return to_jsonable_python(options, fallback=as_list, inf_nan_mode="constants")


Options = Annotated[dict[str, Any], AfterValidator(_as_stored)]


@dataclass(frozen=True)
class PluginPoint:
    """A setting that takes a built-in name, `module:Class`, or a class.

    Attributes:
        key: The setting, such as `planner.name`. Its section's `options` go to the class's constructor.
        base: The class that every choice must derive from, as `module:Class`.
        builtin: The short names, each with its `module:Class`. None is imported until it is used.
    """

    key: str
    base: str
    builtin: Mapping[str, str]

    def name_of(self, choice: Any) -> Any:
        """The text that a run stores for `choice`. Nothing is imported."""
        if isinstance(choice, type):
            name = f"{choice.__module__}:{choice.__qualname__}"
            _given[name] = self._checked(name, choice)
            return next((short for short, path in self.builtin.items() if path == name), name)
        if choice is not None and not isinstance(choice, str):
            raise InputError(f"{self.key} takes a name or a class, not a {type(choice).__name__} object")
        if choice is not None and choice not in self.builtin and ":" not in choice:
            raise InputError(f"{unknown(self.key, choice, self.builtin)} (your own is MODULE:CLASS)")
        return choice

    def find(self, name: str) -> type:
        """The class that a stored `name` stands for."""
        path = self.builtin.get(name, name)
        if path in _given:
            return self._checked(name, _given[path])
        if "<locals>" in path:
            raise InputError(f"{self.key} {name} was defined inside a function; pass the class itself")
        try:
            found = import_named(path)
        except InputError as error:
            raise InputError(f"{self.key}: {error}") from error
        return self._checked(name, found)

    def keywords(self, name: str) -> list[str]:
        """The arguments that the constructor of the class with this `name` has."""
        return _keywords(self.find(name))[0]

    def build(self, name: str, options: Mapping[str, Any], *arguments: Any, **offered: Any) -> Any:
        """An instance of the named class.

        Args:
            name: A built-in name or `module:Class`.
            options: The user's keywords for the constructor. One that it does not take is an error.
            *arguments: What the constructor of every such class takes first.
            **offered: Settings that are passed only to a constructor that names them.
        """
        kind = self.find(name)
        if inspect.isabstract(kind):
            raise InputError(f"{self.key} {name} must override {min(kind.__abstractmethods__)}")  # type: ignore[attr-defined]
        named, takes_any = _keywords(kind)
        section = self.key.partition(".")[0]
        for option in () if takes_any else options.keys() - named:
            raise unknown(f"{section}.options key for {name}", option, named)
        keywords = {key: value for key, value in offered.items() if key in named} | dict(options)
        try:
            inspect.signature(kind).bind(*arguments, **keywords)
        except TypeError as error:
            raise InputError(f"{self.key} {name}: {error}; see {section}.options") from None
        try:
            return kind(*arguments, **keywords)
        except TypeError as error:  # it passed an option on to a base that does not take it
            for option in options.keys() - named if "unexpected keyword" in str(error) else ():
                raise unknown(f"{section}.options key for {name}", option, named) from None
            raise

    def _checked(self, name: str, found: Any) -> type:
        if not (isinstance(found, type) and issubclass(found, import_named(self.base))):
            raise InputError(f"{self.key} {name} is not a subclass of {self.base.replace(':', '.')}")
        return found


def _keywords(kind: type) -> tuple[list[str], bool]:
    """The keywords that a constructor names, with those it may pass on to its bases, and if any will do."""
    named: list[str] = []
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            named += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                return named, inspect.getfullargspec(kind).varkw is not None
    return named, inspect.getfullargspec(kind).varkw is not None
