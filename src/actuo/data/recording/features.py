"""What a recording holds under each key, and the check of each frame against that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from actuo.embodiment import Embodiment
from actuo.errors import ActuoError, choices_hint
from actuo.images import check_pixel_count

VIDEO, TEXT = "video", "string"
SUBTASKS = "language_persistent"  # LeRobot's column for annotations that hold until the next one.
BOOKKEEPING = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}
RESERVED = (*BOOKKEEPING, "task", SUBTASKS, "language_events")  # LeRobot gives these its own meaning.
MAX_KEY_BYTES = 200
MAX_AXES = 5  # The most that LeRobot reads.
MAX_VALUES = 1 << 22  # Per key and frame, for anything but a camera.
MAX_TEXT_CHARACTERS = 1 << 16
MAX_SIDE = 16_384  # The most that H.264 encodes.


@dataclass(frozen=True)
class Feature:
    dtype: str  # VIDEO, TEXT or a NumPy name.
    shape: tuple[int, ...]  # A single number is (1,), as in LeRobot.

    @classmethod
    def of(cls, key: str, value: object) -> "Feature":
        """The feature that holds `value` and others like it."""
        _check_key(key)
        if isinstance(value, str):
            return cls(TEXT, (1,))
        array = _numbers(key, value)
        if array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3:
            check_pixel_count(array.shape[0], array.shape[1], repr(key))
            if max(array.shape) > MAX_SIDE:
                raise ActuoError(f"{key!r} has shape {array.shape}; a side may have {MAX_SIDE} pixels.")
            return cls(VIDEO, array.shape)
        if "image" in key and array.ndim == 3 and 3 in (array.shape[0], array.shape[2]):
            raise ActuoError(f"{key!r} is {array.dtype} {array.shape}. Give images as uint8 [H, W, 3].")
        if array.ndim > MAX_AXES or array.size > MAX_VALUES:
            raise ActuoError(
                f"{key!r} has shape {array.shape}; the limits are {MAX_AXES} axes and {MAX_VALUES:,} values."
            )
        return cls("float32" if array.dtype == np.float16 else array.dtype.name, array.shape or (1,))

    def copy(self, key: str, value: object, allow_nan: bool) -> np.ndarray | str:
        """A private copy of `value` in this feature's type, unless that would change it."""
        if self.dtype == TEXT:
            return checked_text(key, value)
        given = _numbers(key, value)
        dtype = np.dtype("uint8" if self.dtype == VIDEO else self.dtype)
        if (given.shape or (1,)) != self.shape:
            raise ActuoError(f"{key!r} has shape {given.shape}, but this recording holds {self.shape}.")
        if given.dtype == dtype:
            copy = given.copy()
        else:
            with np.errstate(all="ignore"):
                copy = given.astype(dtype, order="C")
            if self.dtype == VIDEO or (dtype.kind != "f" and not np.array_equal(copy, given)):
                raise ActuoError(
                    f"{key!r} is {given.dtype}, but this recording holds {dtype}, as its first frame did."
                )
        if dtype.kind == "f" and not allow_nan and not np.isfinite(copy).all():
            raise ActuoError(f"{key!r} holds NaN or an infinite value. Give finite numbers.")
        return copy.reshape(self.shape)


def checked_values(
    features: Mapping[str, Feature], frame: Mapping[str, object], allow_nan: bool
) -> dict[str, np.ndarray | str]:
    if missing := [key for key in features if key not in frame]:
        raise ActuoError(f"The frame lacks {missing[0]!r}. {choices_hint(missing[0], frame)}")
    if extra := [key for key in frame if key not in features]:
        raise ActuoError(
            f"This recording has no {extra[0]!r}: its first frame fixed the keys {', '.join(features)}. "
            "Leave it out, or record to another folder."
        )
    return {key: feature.copy(key, frame[key], allow_nan) for key, feature in features.items()}


def checked_text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise ActuoError(f"{key!r} must be text, not {type(value).__name__}.")
    if len(value) > MAX_TEXT_CHARACTERS:
        raise ActuoError(f"{key!r} has {len(value):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise ActuoError(f"{key!r} is not valid Unicode: {error.reason}.") from error
    return str(value)


def check_embodiment(features: Mapping[str, Feature], embodiment: Embodiment) -> None:
    """Refuses features that the embodiment stored beside them would not describe."""
    where = f"Embodiment {embodiment.name!r}"
    cameras = [key for key, feature in features.items() if feature.dtype == VIDEO]
    for camera in embodiment.cameras:
        if camera.key not in cameras and (camera.key in features or not camera.optional):
            hint = choices_hint(camera.key, cameras)
            raise ActuoError(f"{where} needs {camera.key!r} in each frame, as uint8 [H, W, 3]. {hint}")
    numbers = {key: math.prod(f.shape) for key, f in features.items() if f.dtype not in (VIDEO, TEXT)}
    for part in embodiment.parts:
        if part.key not in numbers:
            raise ActuoError(f"{where} needs {part.key!r} in each frame. {choices_hint(part.key, numbers)}")
        width, declared = numbers[part.key], embodiment.widths.get(part.key)
        if width < part.columns.stop or declared not in (None, width):
            raise ActuoError(
                f"{where} needs {declared or part.columns.stop} values in {part.key!r}, not {width}."
            )


def dimension_names(key: str, width: int, embodiment: Embodiment | None) -> list[str] | None:
    """The embodiment's names for the columns of `key`; those that it leaves out are numbered."""
    parts = [part for part in (embodiment.parts if embodiment else ()) if part.key == key]
    if not parts:
        return None
    names = [f"{key}_{i}" for i in range(width)]
    for part in parts:
        names[part.columns] = part.dimensions
    return names


def _numbers(key: str, value: object) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ActuoError(f"{key!r} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8 or array.size == 0:
        raise ActuoError(f"{key!r} holds {array.dtype} {array.shape}. Give a number or an array of numbers.")
    return array


def _check_key(key: str) -> None:
    if key in RESERVED:
        mend = "Give the instruction as 'prompt'" if key == "task" else "Leave it out, or use another key"
        raise ActuoError(f"The recorder fills in {key!r} itself. {mend}.")
    # A camera's key names a folder.
    plain = isinstance(key, str) and key.isprintable() and key.strip(".") and not set(key) & set("/\\")
    if not plain or len(key.encode()) > MAX_KEY_BYTES:
        raise ActuoError(
            f"{key!r:.80} cannot be a key. Use up to {MAX_KEY_BYTES} bytes of printable text without a "
            "slash, such as 'observation.state'."
        )
