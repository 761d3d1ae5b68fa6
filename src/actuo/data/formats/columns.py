"""What the readers do alike to columns: decode text, find the instruction, leave out what is no vector."""

import math
import re
from collections.abc import Iterable

import numpy as np

from actuo.data.dataset import PROMPT, Columns
from actuo.embodiment import MAX_PART_SIZE

# In order of preference.
INSTRUCTION_NAMES = (
    PROMPT,
    "language_instruction",
    "natural_language_instruction",
    "instruction",
    "language_raw",
    "language",
    "lang",
    "task",
)


def as_text(values: Iterable[object]) -> np.ndarray:
    """Strings or UTF-8 bytes as a text column. Equal texts share one string."""
    texts: dict[object, str] = {None: ""}
    column = []
    for value in values:
        if value not in texts:
            texts[value] = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        column.append(texts[value])
    return np.array(column, dtype=object)


def as_column(values: np.ndarray) -> np.ndarray:
    """An array from HDF5 or zarr, with its text decoded."""
    if values.dtype.kind in "SUTO" and all(isinstance(value, str | bytes) for value in values.ravel()[:1]):
        return as_text(values.ravel().tolist()).reshape(values.shape)
    return values


def too_wide(shape: tuple[int, ...]) -> str | None:
    """Why an array [frames, ...] is not loaded, if so: depth maps and point clouds would fill the memory."""
    width = math.prod(shape[1:])
    if width <= MAX_PART_SIZE:
        return None
    return f"it has {width:,} values a frame, and the limit for anything but RGB is {MAX_PART_SIZE:,}."


def add_prompt(columns: Columns, length: int, fallback: str = "") -> None:
    """Sets `prompt` from a column of instructions, or else from the episode's one instruction."""
    for name in INSTRUCTION_NAMES:
        for key, values in columns.items():
            if re.split("[./]", key)[-1] == name and values.size and isinstance(values.flat[0], str):
                columns[PROMPT] = values.reshape(len(values), -1)[:, 0]
                return
    if fallback:
        columns[PROMPT] = as_text([fallback] * length)
