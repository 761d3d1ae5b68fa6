"""Reads the JSON that describes a dataset, as editors and other tools really save it."""

import math
from pathlib import Path
from typing import Any, TypeVar

from actuo.errors import ActuoError
from actuo.files import parse_json, read_text

T = TypeVar("T")


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    # Not `splitlines`, which also splits at characters that JSON allows inside a string.
    lines = enumerate(read_text(path).split("\n"), 1)
    return [parse_json(line, f"{path}, line {number},") for number, line in lines if line.strip()]


def entry(entries: object, key: str, kind: type[T]) -> T | None:
    """`entries[key]` where that exists and is a `kind`: for metadata that a reader can do without."""
    value = entries.get(key) if isinstance(entries, dict) else None
    return value if isinstance(value, kind) else None


def number(value: object) -> float | None:
    """A finite number, also one written as text or wrapped in a list."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return result if math.isfinite(result) else None


def rate(value: object) -> float | None:
    result = number(value)
    return result if result and result > 0 else None


def whole_number(value: object, what: str) -> int:
    result = number(value)
    if result is None or result % 1 or not 0 <= result < 2**53:
        raise ActuoError(f"{what} must be a whole number from 0 up, not {value!r:.60}.")
    return int(result)
