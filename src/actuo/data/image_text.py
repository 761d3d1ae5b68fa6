"""Pictures with captions, questions or boxes, as JSON Lines. docs/datasets.md gives the layout."""

import json
import math
import os
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image, ImageOps

from actuo.data.frames import decode_image
from actuo.data.stored import file_digest, key_of, reading, stamp_of
from actuo.errors import ActuoError, choices_hint
from actuo.files import atomic_write
from actuo.images import fit_image
from actuo.parallel import map_on_cores

SUFFIXES = (".jsonl", ".ndjson")
MAX_LINE_BYTES = 64 << 10
MAX_IMAGE_BYTES = 256 << 20
_ENTRIES = ("image", "prompt", "answer", "boxes")
_ROUNDING = 0.01  # Labelling tools let a box overhang the picture by a hair.


class Box(NamedTuple):
    """Edges as fractions of the picture's width and height, from its top left corner."""

    label: str
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Example:
    image: Path
    prompt: str
    answer: str = ""  # May be empty where there are boxes.
    boxes: tuple[Box, ...] = ()
    # For each box, if any has one: the degrees by which the thing's label is turned clockwise from upright.
    turns: tuple[float | None, ...] = ()


class FittedPicture(NamedTuple):
    pixels: np.ndarray  # uint8 [size, size, 3]
    height: int  # Of the picture that was fitted.
    width: int

    @staticmethod
    def read(path: Path, size: int) -> "FittedPicture":
        picture = read_picture(path, size)
        return FittedPicture(fit_image(picture, size), *picture.shape[:2])


class ImageTextFile:
    """Checks every line when it opens, then keeps 16 bytes an example and each picture's path.

    Safe to share between threads.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._stamp = stamp_of(self.path)
        self._offsets, self._line_numbers = array("q"), array("q")
        pictures: dict[str, None] = {}  # In the order of their first use.
        for offset, number, example in self._read_through():
            picture = str(example.image)
            if not (picture in pictures or os.path.isfile(picture)):  # noqa: PTH113 (pathlib raises on a long name)
                raise ActuoError(
                    f"{self.path}, line {number}: there is no picture {picture:.300}. "
                    "Give its path from the folder that holds this file."
                )
            pictures[picture] = None
            self._offsets.append(offset)
            self._line_numbers.append(number)
        self._pictures = list(pictures)
        if not self._offsets:
            raise ActuoError(f"{self.path} holds no examples. Write one JSON object on each line.")

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Example]:
        return (example for _, _, example in self._read_through())

    def __getitem__(self, index: int) -> Example:
        offset = self._offsets[index]
        with reading(self.path), self.path.open("rb") as file:
            file.seek(offset)
            line = file.readline(MAX_LINE_BYTES + 1)
        self._check_unchanged()
        return cast(Example, self._parse(line, self._line_numbers[index]))

    def where(self, index: int) -> str:
        """Names an example in a message."""
        return f"{self.path}, line {self._line_numbers[index]}"

    def load(
        self, index: int, size: int, read: Callable[[Path, int], FittedPicture] = FittedPicture.read
    ) -> tuple[np.ndarray, Example]:
        """The picture as a model sees it, uint8 [size, size, 3], and the example with its boxes on that."""
        example = self[index]
        try:
            pixels, height, width = read(example.image, size)
        except ActuoError as error:
            raise ActuoError(f"{self.where(index)}: {error}") from None
        return pixels, replace(example, boxes=fit_boxes(example.boxes, height, width))

    def fingerprint(self) -> str:
        """A hash of the file, but not of its pictures."""
        return file_digest(self.path)

    @cached_property
    def pictures_fingerprint(self) -> str:
        return key_of(*map_on_cores(file_digest, map(Path, self._pictures)))

    def _read_through(self) -> Iterator[tuple[int, int, Example]]:
        """Each example, after its offset and its line's number."""
        self._check_unchanged()
        offset = 0
        with reading(self.path), self.path.open("rb") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
                if example := self._parse(line, number):
                    yield offset, number, example
                offset += len(line)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if stamp_of(self.path) != self._stamp:
            raise ActuoError(f"{self.path} changed while it was in use. Start again, or edit a copy.")

    def _parse(self, line: bytes, number: int) -> Example | None:
        """None for a blank line."""
        try:
            entries = _entries(line)
            return None if entries is None else _example(entries, self.path.parent)
        except ActuoError as error:
            raise ActuoError(f"{self.path}, line {number}: {error}") from None


def is_image_text(path: str | Path) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def write_image_text(path: Path, examples: Iterable[Example]) -> int:
    """Writes the lines, all or none, and counts them. The caller saves the pictures."""
    count = 0
    with atomic_write(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
        for example in examples:
            image = Path(os.path.relpath(example.image, path.parent)).as_posix()
            entries: dict[str, Any] = {"image": image, "prompt": example.prompt}
            if example.answer:
                entries["answer"] = example.answer
            if example.boxes:
                entries["boxes"] = [
                    {"label": label, "box": [round(float(edge), 5) for edge in edges]}
                    for label, *edges in example.boxes
                ]
                for box, turn in zip(entries["boxes"], example.turns, strict=False):
                    box |= {} if turn is None else {"turn": round(float(turn), 1)}
            _example(entries, path.parent)  # What cannot be read back is not written.
            file.write(json.dumps(entries, ensure_ascii=False) + "\n")
            count += 1
    return count


def read_picture(path: Path, size: int | None = None) -> np.ndarray:
    """uint8 [H, W, 3], the way up that a viewer shows it.

    Give `size` if its longer side will be scaled to that. A large JPEG is then decoded at a fraction of its
    own size, which is several times quicker, but no smaller than twice `size`.
    """

    def reduce_and_turn(image: Image.Image) -> None:
        if size:
            share = 2 * size / max(image.size)
            image.draft(None, (math.ceil(share * image.width), math.ceil(share * image.height)))
        if image.format != "PNG":  # The tag for which way is up comes from cameras, which write no PNG.
            ImageOps.exif_transpose(image, in_place=True)

    if stamp_of(path).size > MAX_IMAGE_BYTES:
        raise ActuoError(f"{path} is over the limit of {MAX_IMAGE_BYTES >> 20} MiB. Scale it down.")
    with reading(path):
        return decode_image(path.read_bytes(), str(path), reduce_and_turn)


def fit_boxes(boxes: Iterable[Box], height: int, width: int) -> tuple[Box, ...]:
    """Boxes on a picture, moved onto the square that `fit_image` makes of it."""
    side = max(height, width)
    return _stretch(boxes, width / side, height / side)


def unfit_boxes(boxes: Iterable[Box], height: int, width: int) -> tuple[Box, ...]:
    """The inverse of `fit_boxes`. What lies on the square's padding is cut off."""
    side = max(height, width)
    return _stretch(boxes, side / width, side / height)


def _stretch(boxes: Iterable[Box], across: float, down: float) -> tuple[Box, ...]:
    factors = (across, down, across, down)
    return tuple(
        Box(label, *(_clip(0.5 + (edge - 0.5) * factor) for edge, factor in zip(edges, factors, strict=True)))
        for label, *edges in boxes
    )


def _clip(edge: float) -> float:
    return min(max(float(edge), 0.0), 1.0)


def _entries(line: bytes) -> dict[str, Any] | None:
    if len(line) > MAX_LINE_BYTES:
        raise ActuoError(f"it is over the limit of {MAX_LINE_BYTES >> 10} KiB. Write one example a line.")
    try:
        text = line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ActuoError("it is not UTF-8 text. Save the file as UTF-8.") from None
    if not text.strip():
        return None
    try:
        entries = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise ActuoError(f"it is not valid JSON ({reason}). Write one whole object on each line.") from None
    if not isinstance(entries, dict):
        raise ActuoError("it must hold one JSON object, in braces.")
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for name, value in pairs:
        if name in entries:
            raise ActuoError(f"it gives {name!r} twice. Write a line for each example.")
        entries[name] = value
    return entries


def _example(entries: dict[str, Any], folder: Path) -> Example:
    # Users keep ids and sources in other entries. But a misspelt "boxes" would be lost without a word.
    for name in entries.keys() - _ENTRIES:
        for meant in _resembled(name) - entries.keys():
            raise ActuoError(f"it has {name!r} but no {meant!r}. Rename it.")
    image = folder / _text(entries, "image").replace("\\", "/")
    prompt, answer = _text(entries, "prompt"), _text(entries, "answer", required=False)
    listed = [] if entries.get("boxes") is None else entries["boxes"]
    if not isinstance(listed, list):
        raise ActuoError(f"'boxes' must be a list, not {listed!r:.60}.")
    if not (answer or listed):
        raise ActuoError(f"it needs an 'answer', 'boxes' or both. {choices_hint('answer', entries)}")
    boxes, turns = tuple(map(_box, listed)), tuple(map(_turn, listed))
    return Example(image, prompt, answer, boxes, turns if any(turn is not None for turn in turns) else ())


@lru_cache(maxsize=256)
def _resembled(name: str) -> set[str]:
    """The cutoff takes "bbox" for "boxes", but not "notes"."""
    return set(get_close_matches(name.lower(), _ENTRIES, cutoff=0.65))


def _text(entries: dict[str, Any], name: str, required: bool = True) -> str:
    value = "" if entries.get(name) is None else entries[name]
    if type(value) not in (str, int):  # A count is a natural answer.
        raise ActuoError(f"{name!r} must be text in quotes, not {value!r:.60}.")
    text = str(value).strip()
    if required and not text:
        raise ActuoError(f"it needs some text as its {name!r}. It has: {', '.join(entries):.200}.")
    return text


def _turn(box: dict[str, Any]) -> float | None:
    turn = box.get("turn")
    if turn is not None and not (type(turn) in (int, float) and -360 <= turn <= 360):
        raise ActuoError(f"a box's 'turn' is a number of degrees from -360 to 360, not {turn!r:.60}.")
    return turn


def _box(entries: object) -> Box:
    edges = entries.get("box") if isinstance(entries, dict) else None
    if not (isinstance(edges, list) and len(edges) == 4 and all(type(e) in (int, float) for e in edges)):
        raise ActuoError(
            f'write each box as {{"label": "cup", "box": [left, top, right, bottom]}}, not {entries!r:.100}.'
        )
    if not all(-_ROUNDING <= edge <= 1 + _ROUNDING for edge in edges):
        raise ActuoError(
            f"the box {edges!r:.100} is not in fractions from 0 to 1. "
            "Divide pixels by the picture's width and height."
        )
    left, top, right, bottom = map(_clip, edges)
    if left > right or top > bottom:
        raise ActuoError(f"the box {edges} is inside out. Give left, top, right, bottom, not a size.")
    return Box(_text(cast(dict[str, Any], entries), "label"), left, top, right, bottom)
