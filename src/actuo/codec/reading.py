"""Checks a caller's observation and brings it to the form in which training reads its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from actuo import rotations
from actuo.batch import Shapes
from actuo.codec.resizing import pixel_type, resize
from actuo.embodiment import Camera, Embodiment, join_parts, split_parts
from actuo.errors import ActuoError, choices_hint
from actuo.images import as_hwc, as_uint8


@dataclass(frozen=True)
class Readings:
    """What one robot senses, in its own units, for a batch of moments."""

    state: np.ndarray  # float32 [B, T, state size]
    images: np.ndarray  # uint8 [B, T, the robot's cameras, P, P, 3]
    has_camera: np.ndarray  # bool [B, the robot's cameras]
    prompts: list[str]


def read_observation(observation: Mapping[str, Any], embodiment: Embodiment, shapes: Shapes) -> Readings:
    """A batch of one."""
    observation, framing = _flattened(observation, embodiment), shapes.frame
    size = 1, shapes.history, len(embodiment.cameras), *framing.size, 3
    images: np.ndarray = np.zeros(size, pixel_type(framing))
    present = [_has_camera(observation, camera, embodiment) for camera in embodiment.cameras]
    keys = {slot: camera.key for slot, camera in enumerate(embodiment.cameras) if present[slot]}
    cameras = {slot: _read_frames(observation, key, shapes.history) for slot, key in keys.items()}
    state = _read_state(observation, embodiment, shapes.history)
    prompt = read_text(observation, "prompt") if shapes.instruction else ""
    # The pixels come last, as a policy of many robots tries each one on the observation.
    for slot, frames in cameras.items():
        for moment, frame in enumerate(frames):
            images[0, moment, slot] = resize(as_uint8(frame, repr(keys[slot])), framing)
    return Readings(state[None], images, np.array([present], dtype=bool), [prompt])


def _flattened(observation: Mapping[str, Any], embodiment: Embodiment) -> Mapping[str, Any]:
    """A key such as `images/top` may come in a dict of its own, as from openpi's ALOHA client."""
    groups = {key.partition("/")[0] for key in embodiment.observation_keys if "/" in key}
    nested = {group: observation[group] for group in groups if isinstance(observation.get(group), Mapping)}
    inner = {f"{group}/{key}": value for group in nested for key, value in nested[group].items()}
    return inner | dict(observation) if inner else observation


def read_array(observation: Mapping[str, Any], key: str) -> np.ndarray:
    if key not in observation:
        raise ActuoError(f"The observation has no {key!r}. {choices_hint(key, observation)}")
    try:
        # Lists are numbers or nothing: in an array of text, one long string sets the size of every entry.
        given = observation[key]
        values = np.asarray(given, float if isinstance(given, list | tuple) else None)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ActuoError(f"{key!r} must hold numbers, in an array: {error}") from error
    if values.dtype.kind not in "biuf":
        raise ActuoError(f"{key!r} must hold numbers, not {type(observation[key]).__name__} {values.dtype}.")
    return values


def _history_hint(history: int) -> str:
    if history == 1:
        return "This policy sees one frame."
    return f"This policy sees {history} frames: stack the last {history} on a leading axis, oldest first."


def _has_camera(observation: Mapping[str, Any], camera: Camera, embodiment: Embodiment) -> bool:
    if not camera.optional or observation.get(camera.key) is not None:
        return True
    unused = [str(key) for key in observation if key not in embodiment.observation_keys]
    for key in get_close_matches(camera.key, unused, n=1, cutoff=0.93):
        raise ActuoError(f"The observation has {key!r} but not the camera {camera.key!r}. Rename or drop it.")
    return False


def _read_frames(observation: Mapping[str, Any], key: str, history: int) -> np.ndarray:
    given = read_array(observation, key)
    frames = given[None] if given.ndim == 3 else given
    if frames.ndim != 4 or len(frames) != history:
        wanted = "[H, W, 3]" if history == 1 else f"[{history}, H, W, 3]"
        raise ActuoError(f"{key!r} has shape {list(given.shape)}; send {wanted}. {_history_hint(history)}")
    return as_hwc(frames, repr(key))


def _read_state(observation: Mapping[str, Any], embodiment: Embodiment, history: int) -> np.ndarray:
    if not embodiment.state:
        return np.zeros((history, 0), dtype=np.float32)
    keys = dict.fromkeys(part.key for part in embodiment.state)
    state = join_parts(
        embodiment.state, {k: _read_vectors(observation, k, embodiment, history) for k in keys}
    )
    for part, values in split_parts(embodiment.state, state):
        for frame, column in np.argwhere(~np.isfinite(values))[:1]:
            raise ActuoError(f"{part.key!r} has {values[frame, column]} for {part.dimensions[column]}.")
        if part.rotation and not rotations.is_valid(values, part.rotation).all():
            raise ActuoError(f"{part.key!r}: {part.name} is no {part.rotation} rotation: {values[-1]}.")
    return state


def _read_vectors(
    observation: Mapping[str, Any], key: str, embodiment: Embodiment, history: int
) -> np.ndarray:
    """float32 [history, width]. Where only the key's first columns are used, those alone will do."""
    given = read_array(observation, key)
    parts = [part for part in embodiment.state if part.key == key]
    used = parts[-1].columns.stop
    whole = embodiment.widths.get(key, used)
    widths = {whole, used} if used == sum(part.size for part in parts) else {whole}
    shapes: set[tuple[int, ...]] = {(history, width) for width in widths}
    if history == 1:
        shapes |= {(width,) for width in widths}
    # A key may also be stored with no axis for a lone number, or with several, as keypoints are.
    leading = () if history == 1 else (history,)
    stored = given.size == history * whole and given.shape[: len(leading)] == leading
    if given.shape not in shapes and not (stored and (whole == 1 or given.shape[-1] not in widths)):
        wanted = [*leading, min(widths)]
        raise ActuoError(f"{key!r} has shape {list(given.shape)}; send {wanted}. {_history_hint(history)}")
    with np.errstate(over="ignore"):  # Too large a value turns infinite, which the caller refuses.
        return given.reshape(history, -1).astype(np.float32)


def read_text(observation: Mapping[str, Any], key: str) -> str:
    """Empty where there is none."""
    text = observation.get(key)
    if isinstance(text, np.ndarray) and text.size == 1:
        text = text.item()
    if isinstance(text, bytes):  # As TensorFlow's datasets hold them, and openpi takes them.
        text = text.decode(errors="replace")
    if not isinstance(text, str | None):
        raise ActuoError(f"{key!r} must be one string, not {type(text).__name__}.")
    return text or ""
