"""Reads settings with errors that name the file, and writes so that a crash leaves the old or the new."""

import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from actuo.errors import ActuoError

PARTIAL_SUFFIX = ".partial"
MAX_TEXT_BYTES = 256 << 20
MAX_SETTINGS_BYTES = 1 << 20  # For a file that a person writes.


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise ActuoError(f"{path} is too large: the limit is {max_bytes >> 20} MiB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ActuoError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except (OSError, ValueError) as error:
        raise damaged(path, getattr(error, "strerror", error)) from error


def read_json(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    return parse_json(read_text(path, max_bytes), str(path))


def parse_json(text: str, where: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ActuoError(f"{where} is not valid JSON: {error}. Correct it, or copy it again.") from error
    if not isinstance(value, dict):
        raise ActuoError(f"{where} must hold a JSON object, in braces.")
    return value


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_SETTINGS_BYTES))
    except (ValueError, RecursionError) as error:
        raise ActuoError(f"{path} is not valid UTF-8 TOML: {error}") from error


def damaged(path: Path, reason: object) -> ActuoError:
    return ActuoError(f"{path} is missing or damaged ({reason!s:.200}). Copy or download it again.")


def check_outside(path: Path, dataset: Path, mend: str) -> None:
    """For whatever is about to be written."""
    if path.resolve().is_relative_to(dataset.resolve()):
        raise ActuoError(f"{path} is inside the dataset {dataset}, which is never written to. {mend}")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` once it is on disk. One writer at a time per path."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)  # A link left there would be written through.
        try:
            yield partial
            sync(partial)
            partial.replace(path)
            sync(path.parent)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ActuoError(f"Cannot write {path}: {error.strerror or error}.") from error


def sync(path: Path) -> None:
    """Waits until a file's content, or a folder's list of names, is on disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8")
