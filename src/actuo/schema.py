"""Builds frozen dataclasses from parsed JSON or TOML, naming the entry that does not fit."""

import dataclasses
import math
import types
import typing
from typing import Any, Literal, TypeVar

from actuo.errors import ActuoError, choices_hint

T = TypeVar("T")

_WORDS = {int: "a whole number", float: "a finite number", str: "text in quotes", bool: "true or false"}


def from_plain(kind: type[T], value: object, where: str) -> T:
    """The inverse of `to_plain`. `where` names the value in errors."""
    return typing.cast(T, _convert(kind, value, where))


def to_plain(value: Any) -> Any:
    """Dicts, lists and scalars only, as JSON and msgpack give them back."""
    if dataclasses.is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    return value


def _convert(kind: Any, value: object, where: str) -> object:
    if kind is Any:
        return value
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # Only `X | None` is used.
        return None if value is None else _convert(arguments[0], value, where)
    if origin is Literal:
        if value not in arguments:
            raise ActuoError(f"{where} must be one of {', '.join(map(repr, arguments))}, not {value!r}.")
        return value
    if origin is tuple:
        if not isinstance(value, list):
            raise ActuoError(f"{where} must be a list, not {value!r}.")
        return tuple(_convert(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is dict or dataclasses.is_dataclass(kind):
        if not isinstance(value, dict):
            raise ActuoError(f"{where} must be a table of names and values, not {value!r}.")
        if origin is dict:
            return {key: _convert(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
        return _build(kind, value, where)
    if kind is float and type(value) is int and abs(value) < 1e308:
        return float(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        raise ActuoError(f"{where} must be {_WORDS[kind]}, not {value!r}.")
    return value


def _build(kind: Any, entries: dict[str, object], where: str) -> object:
    hints = typing.get_type_hints(kind)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in entries.keys() - fields.keys():
        raise ActuoError(f"{where} has the unknown entry {name!r}. Known entries: {', '.join(fields)}.")
    for name, field in fields.items():
        required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        if required and name not in entries:
            raise ActuoError(f"{where} needs the entry {name!r}. {choices_hint(name, entries)}")
    return kind(**{name: _convert(hints[name], item, f"{where}.{name}") for name, item in entries.items()})
