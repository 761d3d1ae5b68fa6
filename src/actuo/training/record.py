"""A run's record of all that decides its result, and what a record from an earlier version means.

A setting that a record lacks did not exist when the run began. Its default is the behaviour of that time.
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass, replace
from typing import Any

from actuo.schema import to_plain
from actuo.training.plan import Plan, Stage

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Configuration:
    plan: Plan
    data: list[dict[str, Any]]
    parent: str | None  # The digest of the weights that it starts from.
    inputs: dict[str, str]  # Digests of all else that it reads, by name. Only those recorded are compared.

    def plain(self) -> dict[str, Any]:
        return to_plain(self.plan) | {"data": to_plain(self.data), "from": self.parent, "inputs": self.inputs}

    def digest(self) -> str:
        return hashlib.blake2b(json.dumps(self.plain()).encode(), digest_size=8).hexdigest()

    def changes_from(self, record: dict[str, Any]) -> list[str]:
        """The preset's name is left out, since what it sets is compared."""
        plan = {name: value for name, value in record.items() if name not in ("data", "from", "inputs")}
        recorded = record.get("inputs", {})
        return [
            *_differences(plan | {"preset": self.plan.preset}, self.plan, ""),
            *_differences(record.get("data"), self.data, "data"),
            *_differences(record.get("from"), self.parent, "from"),
            *(
                f"other {name}"
                for name, digest in self.inputs.items()
                if recorded.get(name, digest) != digest
            ),
        ]


def as_recorded(stage: Stage, record: dict[str, Any] | None) -> Stage:
    """Without what the presets and the built-in embodiments have gained since the run began.

    The plan's own fields are the user's options, so they stay as given, to be refused if they differ.
    """
    plan, sources = stage.plan, list(stage.sources)
    if record is None or record.get("family") != plan.family:
        return stage
    for number, source in enumerate(stage.sources):
        with suppress(LookupError, TypeError):  # Other data is refused later.
            view = _with_defaults(source.embodiment.view, record["data"][number]["embodiment"]["view"])
            sources[number] = replace(source, embodiment=replace(source.embodiment, view=view))
    given = {name: getattr(plan, name) for name in vars(plan).keys() & record.keys()}
    plan = replace(plan, **{name: _with_defaults(value, record[name]) for name, value in given.items()})
    return replace(stage, plan=plan, sources=sources)


def _differences(recorded: Any, wanted: Any, name: str) -> Iterator[str]:
    """Between plain data, and the same with dataclasses still in it."""
    if is_dataclass(wanted) and isinstance(recorded, dict):
        recorded = {field.name: _default(field, None) for field in fields(wanted)} | recorded
    before, now = _entries(recorded), _entries(wanted)
    if before is None and now is None:
        if recorded != wanted:
            yield f"{name} was {recorded}, now {wanted}"
        return
    before, now = before or {}, now or {}
    for key in before | now:
        yield from _differences(before.get(key), now.get(key), f"{name}.{key}" if name else str(key))


def _with_defaults(value: Any, recorded: Any) -> Any:
    if not (is_dataclass(value) and not isinstance(value, type) and isinstance(recorded, dict)):
        return value
    settings = {}
    for field in fields(value):
        given = getattr(value, field.name)
        if field.name in recorded:
            settings[field.name] = _with_defaults(given, recorded[field.name])
        elif (default := _default(field, given)) != given:
            logger.info("The run is older than the setting %s, and goes on with %s.", field.name, default)
            settings[field.name] = default
    return replace(value, **settings)


def _default(field: Field[Any], otherwise: Any) -> Any:
    if field.default_factory is not MISSING:
        return field.default_factory()
    return otherwise if field.default is MISSING else field.default


def _entries(value: Any) -> dict[Any, Any] | None:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None
