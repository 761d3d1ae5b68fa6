"""Reads the JSON that describes a dataset, as editors and other tools really save it."""

import json
import math
from pathlib import Path
from typing import Any, TypeVar

from actuo.data.stored import reading, stamp_of
from actuo.errors import ActuoError

T = TypeVar("T")

MAX_METADATA_BYTES = 256 << 20


def read_json(path: Path) -> dict[str, Any]:
    return _parse(_text(path), str(path))


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    # Not `splitlines`, which also splits at characters that JSON allows inside a string.
    lines = enumerate(_text(path).split("\n"), 1)
    return [_parse(line, f"{path}, line {number},") for number, line in lines if line.strip()]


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


def _text(path: Path) -> str:
    if stamp_of(path).size > MAX_METADATA_BYTES:
        raise ActuoError(f"{path} is too large for metadata: the limit is {MAX_METADATA_BYTES >> 20} MiB.")
    with reading(path):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ActuoError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def _parse(text: str, where: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ActuoError(f"{where} is not valid JSON: {error}. Correct it, or copy it again.") from error
    if not isinstance(value, dict):
        raise ActuoError(f"{where} must hold a JSON object, in braces.")
    return value
