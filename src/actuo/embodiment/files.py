"""Embodiments as TOML: the built-in ones, and users' files."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from actuo.embodiment.description import Camera, Embodiment
from actuo.embodiment.parts import Part
from actuo.errors import ActuoError
from actuo.files import read_toml
from actuo.schema import from_plain

_BUILT_IN = Path(__file__).parents[1] / "embodiments"


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_embodiment(source: str | Path) -> Embodiment:
    """A built-in embodiment by name, or a TOML file."""
    path = _BUILT_IN / f"{source}.toml" if source in built_in_names() else Path(source).expanduser()
    if not path.is_file():
        raise ActuoError(f"{str(source)!r} is neither a file nor one of {', '.join(built_in_names())}.")
    entries = read_toml(path)
    try:
        return from_plain(Embodiment, entries | {"name": entries.get("name") or path.stem}, "embodiment")
    except ActuoError as error:
        raise ActuoError(f"{path}: {error}") from error


def embodiment_toml(embodiment: Embodiment) -> str:
    """The shortest text that reads back as the same one. `widths` is left out, as the data fills it in."""
    tables = ("cameras", "state", "action", "labels")
    blocks = [_entries(embodiment, {*tables, "view", "conventions", "settings", "widths"})]
    if embodiment.settings:
        blocks.append(
            "[settings]\n" + "".join(f"{_value(k)} = {_value(v)}\n" for k, v in embodiment.settings.items())
        )
    for name in ("view", "conventions"):
        if entries := getattr(embodiment, name):
            blocks.append(f"[{name}]\n{_entries(entries, set())}")
    for table in tables:
        blocks += [f"[[{table}]]\n{_entries(item, _implied(item))}" for item in getattr(embodiment, table)]
    return "\n".join(blocks)


def _implied(item: Camera | Part) -> set[str]:
    implied = {"name"} if item.name == item.key else set()
    if isinstance(item, Part) and item.dimensions == Part(item.key, item.name, size=item.size).dimensions:
        implied.add("dimensions")
    return implied


def _entries(item: Any, left_out: set[str]) -> str:
    stated = (f.name for f in fields(item) if f.name not in left_out and getattr(item, f.name) != f.default)
    return "".join(f"{name} = {_value(getattr(item, name))}\n" for name in stated)


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str):
        return f'"{"".join(map(_character, value))}"'
    return str(value).lower()


def _character(character: str) -> str:
    """Escapes what TOML forbids, and what would not survive being copied from a terminal."""
    if character in '"\\':
        return "\\" + character
    if "\ud800" <= character <= "\udfff":  # From a folder's name that is not UTF-8. TOML cannot hold it.
        return "\ufffd"
    return character if character.isprintable() else f"\\U{ord(character):08X}"
