"""`--dotted.key value` on the command line, for any setting."""

import argparse
from typing import Any

import yaml

from grader.config import Config, parse_yaml
from grader.core.errors import InputError, unknown

FREE_FORM = ("env.", "trainer.", "factors.state.", "factors.action.")
OPTIONS = ("planner.options.", "model.options.", "discovery.options.", "explore.options.")
FILLED_IN = ("task", "function", "log", "graph.fingerprint")


def parse_with_settings(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse a command's own options, and any `--dotted.key value` settings.

    Args:
        parser: The command's parser. If it has the default `section`, only the settings that begin with that
            are offered.
        words: The command line after the command's name.

    Returns:
        The command's options, with the settings by their dotted keys in `settings`.
    """
    own, section = parser._option_string_actions, parser.get_default("section") or ""
    fields = {
        key: field
        for key, field in Config.leaves().items()
        if f"--{key}" not in own and key not in FILLED_IN and key.startswith(section)
    }
    group = parser.add_argument_group("settings")
    for key, field in fields.items():
        free = f"{key}." in FREE_FORM
        default = "" if field.default in (None, {}, []) else f" Default: {field.default}."
        text = (field.description + default).replace("%", "%%")
        group.add_argument(f"--{key}" + ".KEY" * free, metavar="X", help=text, default=argparse.SUPPRESS)
    settings: dict[str, Any] = {}
    rest, remaining = [], iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        key = flag[2:].replace("-", "_")
        if not flag.startswith("--") or flag in {action for action in own if action[2:] not in fields}:
            rest.append(word)
        elif key not in fields and not key.startswith(FREE_FORM + OPTIONS):
            raise unknown(
                "key", key, [*fields, *(flag[2:] for flag in own if flag[:2] == "--" and "KEY" not in flag)]
            )
        elif not equals and (value := next(remaining, "--")).startswith("--"):
            raise InputError(f"{flag} needs a value")
        else:
            is_text = (
                key in fields
                and fields[key].annotation == str | None
                and key not in ("planner.name", "explore.bonus")
            )
            settings[key] = value if is_text else _typed(flag, value)
    arguments = parser.parse_args(rest)
    arguments.settings = settings
    return arguments


def _typed(flag: str, value: str) -> Any:
    try:
        return parse_yaml(value)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot read the value {value!r} of {flag}") from error
