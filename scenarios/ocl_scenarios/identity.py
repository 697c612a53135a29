"""The one rule that lets a method, a scenario or the protocol gain a setting and keep its ids.

A setting that was added after a release stays out of every hash while it has its default.
"""

from functools import cache
from typing import Any

from pydantic import BaseModel, Field

_ADDED: dict[str, Any] = {"added after its release": True}


def added(default: Any, **constraints: Any) -> Any:
    """Declare such a setting. Its `default` must be the earlier behaviour."""
    return Field(default, json_schema_extra=_ADDED, **constraints)


@cache
def added_defaults(model: type[BaseModel]) -> dict[str, Any]:
    fields = model.model_fields.items()
    return {name: field.default for name, field in fields if field.json_schema_extra == _ADDED}


def identifying_values(model: BaseModel, values: dict[str, Any] | None = None) -> dict[str, Any]:
    """The model's JSON `values`, less the added settings that have their defaults, at any depth."""
    kept = model.model_dump(mode="json") if values is None else dict(values)
    defaults = added_defaults(type(model))
    for name, value in model:
        if name in defaults and value == defaults[name]:
            del kept[name]
        elif isinstance(value, BaseModel) and isinstance(kept.get(name), dict):
            kept[name] = identifying_values(value, kept[name])
    return kept
