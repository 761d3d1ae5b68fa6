"""RLDS, the format of Open X-Embodiment: TFRecord shards with one episode in each record."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from mmap import ACCESS_READ, mmap
from pathlib import Path

import numpy as np

from actuo.data.dataset import Columns, Dataset, Episode, FrameSource
from actuo.data.formats import tfrecord
from actuo.data.formats.columns import INSTRUCTION_NAMES, add_prompt, as_text, too_wide
from actuo.data.formats.metadata import entry, number
from actuo.data.formats.rlds_features import Spec, read_specs
from actuo.data.formats.tfrecord import BYTES, Buffer, Feature
from actuo.data.frames import EncodedFrames, decode_image, looks_encoded, looks_like_images
from actuo.data.stored import file_digest, key_of, once, reading
from actuo.errors import ActuoError
from actuo.files import read_json

_STEPS = "steps/"
_INSTRUCTIONS = tuple(f"episode_metadata/{name}" for name in INSTRUCTION_NAMES)
_ONE_PER_STEP = ("is_first", "is_last", "is_terminal", "reward", "discount")
_SHARD = re.compile(r"(?:.*-)?(?P<split>[^-]+)\.tfrecords?-(?P<number>\d+)-of-(?P<total>\d+)")

logger = logging.getLogger(__name__)


def read_rlds(path: Path, shards: list[Path]) -> Dataset:
    folder = shards[0].parent
    specs = read_specs(folder / "features.json")
    info = read_json(folder / "dataset_info.json") if (folder / "dataset_info.json").is_file() else {}
    episodes: list[Episode] = []
    declared: dict[str, None] = {}
    for shard in sorted(shards, key=lambda shard: _split(shard) != "train"):
        with _mapped(shard) as data:
            spans = list(tfrecord.records(data, str(shard)))
            _check_count(shard, len(spans), info)
            for start, stop in spans:
                record = _Record(shard, start, stop, len(episodes), specs, data)
                declared |= dict.fromkeys(record.declared_cameras)
                if record.length:
                    episode = Episode(
                        len(episodes), record.length, record.columns, record.cameras, _split(shard)
                    )
                    episodes.append(episode)
    expected = {
        (name["split"], int(name["total"])) for shard in shards if (name := _SHARD.fullmatch(shard.name))
    }
    if path.is_dir() and (total := sum(count for _, count in expected)) > len(shards):
        logger.warning("%s has %d of its %d shards. Only those are read.", path, len(shards), total)
    missing = tuple(key for key in sorted(declared) if not any(key in e.cameras for e in episodes))
    return Dataset(path, "rlds", episodes, missing_cameras=missing)


class _Record:
    """One episode. It keeps no bytes, and its checksum is verified before any value is given out."""

    def __init__(
        self, shard: Path, start: int, stop: int, index: int, specs: dict[str, Spec], data: Buffer
    ) -> None:
        self._shard, self._start, self._stop, self._specs = shard, start, stop, specs
        self._location = f"episode {index} of {shard}"
        self._verify = once(self._check)
        steps = self._steps(tfrecord.features(data, start, stop))
        self.length = self._count_steps(steps, data)
        self.declared_cameras = [key for key in sorted(steps) if self._is_camera(key, steps[key], data)]
        self.cameras: dict[str, FrameSource] = {
            key: self._camera(key, steps[key])
            for key in self.declared_cameras
            if not self._is_placeholder(key, steps[key], data)
        }

    def columns(self) -> Columns:
        self._verify()
        columns = Columns(self._shard)
        with _mapped(self._shard) as data:
            features = tfrecord.features(data, self._start, self._stop)
            for key, feature in sorted(self._steps(features).items()):
                if key not in self.declared_cameras:
                    try:
                        columns[key] = self._column(key, feature, data)
                    except ValueError as error:
                        columns.left_out[key] = f"{error} ({self._shard})."
            columns.unread = {
                repr(key) for key in features if not key.startswith(_STEPS) and key not in _INSTRUCTIONS
            }
            whole = map(features.get, _INSTRUCTIONS)
            texts = [text for f in whole if f and f.kind == BYTES for text in as_text(f.strings(data))]
        add_prompt(columns, self.length, texts[0] if texts else "")
        return columns

    def _column(self, key: str, feature: Feature, data: Buffer) -> np.ndarray:
        if self._spec(key).encoding == "image" or _starts_with_image(feature, data):
            raise ValueError("it holds depth or other images that are not RGB")
        if problem := too_wide((self.length, *(abs(side) for side in self._spec(key).shape or ()))):
            raise ValueError(problem.rstrip("."))
        values = self._spec(key).column(feature, data, self.length)
        if key.endswith("/instruction") and values.ndim == 2 and values.dtype.kind in "iu":
            # Language Table stores UTF-8 bytes as padded integers.
            return as_text(row.astype(np.uint8).tobytes().rstrip(b"\0") for row in values)
        if "embedding" in key and (values == values[0]).all():  # Repeated, it would outweigh all the rest.
            return np.broadcast_to(values[:1].copy(), values.shape)
        return values

    def _steps(self, features: dict[str, Feature]) -> dict[str, Feature]:
        steps = {name.removeprefix(_STEPS): f for name, f in features.items() if name.startswith(_STEPS)}
        if not steps:
            raise ActuoError(
                f"{self._shard} is not RLDS: a record has no `steps`, only {list(features)[:8]}."
            )
        return steps

    def _spec(self, key: str) -> Spec:
        return self._specs.get(_STEPS + key, Spec())

    def _count_steps(self, steps: dict[str, Feature], data: Buffer) -> int:
        for key in (*_ONE_PER_STEP, *(key for key, feature in steps.items() if feature.kind == BYTES)):
            if key in steps:
                return steps[key].count(data)
        for key, feature in steps.items():
            if (shape := self._spec(key).shape) is not None and -1 not in shape:
                return feature.count(data) // int(np.prod(shape))
        raise ActuoError(f"Nothing tells the number of steps in {self._location}. Add its features.json.")

    def _is_camera(self, key: str, feature: Feature, data: Buffer) -> bool:
        spec = self._spec(key)
        if "depth" in key.lower():
            return False
        if spec.encoding != "image" and looks_like_images((self.length, *(spec.shape or ()))):
            return spec.dtype == "uint8"
        if spec.encoding == "image":
            return feature.kind == BYTES and spec.dtype in ("uint8", None)
        return not spec.is_packed and _starts_with_image(feature, data)

    def _is_placeholder(self, key: str, feature: Feature, data: Buffer) -> bool:
        """Every episode has every key, so an absent camera is stored as one blank image, repeated."""
        if feature.kind != BYTES or self._spec(key).is_packed:
            return False
        spans = feature.spans(data)
        first = data[slice(*next(spans, (0, 0)))]
        return all(data[start:stop] == first for start, stop in spans) and _is_blank(first)

    def _camera(self, key: str, feature: Feature) -> FrameSource:
        spec, location = self._spec(key), f"{key!r} in {self._location}"

        @once
        def spans() -> np.ndarray:
            with _mapped(self._shard) as data:
                found = np.array(list(feature.spans(data)))
            if len(found) != self.length:
                raise ActuoError(f"{location} has {len(found)} images for {self.length} steps.")
            return found

        def fetch(start: int, stop: int) -> Iterator[bytes | np.ndarray]:
            self._verify()
            if feature.kind != BYTES:
                with _mapped(self._shard) as data:
                    yield from spec.column(feature, data, self.length)[start:stop]
                return
            with self._shard.open("rb") as file:
                for first, last in spans()[start:stop].tolist():
                    file.seek(first)
                    stored = file.read(last - first)
                    yield spec.unpack(stored) if spec.is_packed else stored

        return EncodedFrames(fetch, self.length, location, partial(self._key, key))

    def _key(self, key: str) -> str:
        return key_of(file_digest(self._shard), self._start, key, repr(self._spec(key)))

    def _check(self) -> None:
        with _mapped(self._shard) as data:
            tfrecord.check_record(data, self._start, self._stop, f"The record of {self._location}")


@contextmanager
def _mapped(shard: Path) -> Iterator[Buffer]:
    with reading(shard), shard.open("rb") as file:
        if shard.stat().st_size == 0:  # Which cannot be mapped.
            yield b""
        else:
            with mmap(file.fileno(), 0, access=ACCESS_READ) as data:
                yield data


def _starts_with_image(feature: Feature, data: Buffer) -> bool:
    start, stop = next(feature.spans(data), (0, 0))
    return feature.kind == BYTES and looks_encoded(data[start : min(start + 4, stop)])


@lru_cache(maxsize=8)
def _is_blank(stored: bytes) -> bool:
    try:
        pixels = decode_image(stored, "") if stored else np.zeros((1, 1, 3))
    except ActuoError:  # Reading the frame reports it, with its place.
        return False
    return bool((pixels == pixels[0, 0]).all())


def _split(shard: Path) -> str:
    name = _SHARD.fullmatch(shard.name)
    return name["split"] if name else "train"


def _check_count(shard: Path, count: int, info: dict[str, object]) -> None:
    """A file cut exactly between two records looks whole."""
    name = _SHARD.fullmatch(shard.name)
    for split in entry(info, "splits", list) or ():
        lengths = entry(split, "shardLengths", list) or []
        if name and entry(split, "name", str) == name["split"] and len(lengths) == int(name["total"]):
            listed = number(lengths[int(name["number"]) % len(lengths)]) if lengths else None
            if listed and count < listed:
                raise ActuoError(
                    f"{shard} holds {count} episodes, but dataset_info.json lists {listed:g}. Copy it again."
                )
