"""What the user asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, TypeVar

from actuo.codec.statistics import Scaling
from actuo.errors import ActuoError, choices_hint
from actuo.models.chunk import NetworkKind
from actuo.training.sources import Source

Method = Literal["stages", "insulated", "joint", "flow", "fast"]
T = TypeVar("T")

_CHUNK, _VLA = ("regression", "diffusion", "flow"), ("rt2", "pi05")
HIGH_LEVEL_CHOICES = ("high_level", "high_level_steps", "closeup")
CAMERA_CHOICES = ("action_cameras", "subtask_cameras")
# The choices that only some families have.
_FAMILIES_WITH = (
    dict.fromkeys(("network", "vision_weights", "history", "instruction"), _CHUNK)
    | dict.fromkeys(("backbone", "text_image_size"), _VLA)
    | dict.fromkeys(("method", "first_stage_steps", "target", "fast"), ("pi05",))
    | dict.fromkeys(("subtasks", *CAMERA_CHOICES), ("pi05",))
    | dict.fromkeys(HIGH_LEVEL_CHOICES, _CHUNK)
)


def steps_for(
    sources: Sequence[Source], epochs: float, batch_size: int, least: int, most: int = 30_000
) -> int:
    """A round number that grows with the data, within bounds."""
    frames = sum(len(source.training) for source in sources)
    return int(min(max(round(epochs * frames / batch_size, -2), least), most))


@dataclass(frozen=True)
class Choices:
    """None leaves a value to the preset, or to the policy being fine-tuned."""

    preset: str | None = None
    network: NetworkKind | None = None
    vision_weights: str | None = None
    history: int | None = None
    horizon: int | None = None
    execute: int | None = None
    image_size: int | None = None
    scaling: Scaling | None = None
    instruction: bool | None = None
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int | None = None
    weights: tuple[float, ...] = ()
    lora: int | None = None
    freeze: tuple[str, ...] = ()
    backbone: str | None = None
    text_image_size: int | None = None
    method: Method | None = None
    first_stage_steps: int | None = None
    target: str | None = None
    fast: str | None = None
    subtasks: bool | None = None
    action_cameras: tuple[str, ...] = ()
    subtask_cameras: tuple[str, ...] = ()
    high_level: str | None = None
    high_level_steps: int | None = None
    closeup: str | None = None

    def check(self, family: str) -> None:
        for name, families in _FAMILIES_WITH.items():
            if getattr(self, name) in (None, ()) or (self.high_level and name in CAMERA_CHOICES):
                continue
            option = f"--{name.replace('_', '-')}"
            if family not in families:
                raise ActuoError(f"{option} is not for {family}: only for {', '.join(families)}.")
            if name in HIGH_LEVEL_CHOICES and not self.high_level:
                raise ActuoError(f"{option} needs --high-level: SigLIP's folder or id, or `scratch`.")

    def applied_to(self, settings: T) -> T:
        """A dataclass, with each field that was chosen replaced."""
        given = {field.name: getattr(self, field.name, None) for field in fields(settings)}  # type: ignore[arg-type]
        chosen = {name: value for name, value in given.items() if value not in (None, ())}
        return replace(settings, **chosen)  # type: ignore[type-var]


def camera_names(given: Sequence[str], sources: Sequence[Source]) -> tuple[str, ...]:
    """Each is given by its name or by its key."""
    cameras = [camera for source in sources for camera in source.embodiment.cameras]
    names = {camera.key: camera.name for camera in cameras} | {camera.name: camera.name for camera in cameras}
    for name in (name for name in given if name not in names):
        raise ActuoError(f"No robot has a camera {name!r}. {choices_hint(name, names)}")
    return tuple(names[name] for name in given)
