"""The base of every group of settings: typed, frozen, and strict about keys."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from grader.core.errors import InputError, unknown


class Settings(BaseModel):
    """A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate nested `values`; the first fault becomes a one-line `InputError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
        key, fields = ".".join(map(str, fault["loc"])), cls.leaves()
        if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
            raise cause
        if fault["type"] == "extra_forbidden":
            raise unknown("key", key, fields)
        if fault["type"] == "literal_error" and key in fields:
            raise unknown(key, fault["input"], re.findall("'(.*?)'", fault["ctx"]["expected"]))
        reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
        raise InputError(f"{key}: {reason}, got {fault['input']!r}" if key else reason)

    @classmethod
    def leaves(cls) -> dict[str, Any]:
        """Every field under its dotted key."""
        found: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                found |= {f"{name}.{key}": leaf for key, leaf in field.annotation.leaves().items()}
            else:
                found[name] = field
        return found
