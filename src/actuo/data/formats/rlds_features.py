"""TensorFlow Datasets' `features.json`, which says how the flat lists in a record become arrays."""

import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actuo.data.formats.columns import as_text
from actuo.data.formats.metadata import entry, number
from actuo.data.formats.tfrecord import BYTES, INTEGERS, Buffer, Feature
from actuo.files import read_json
from actuo.images import MAX_PIXELS

_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}  # bool, and every width of integer and float.


@dataclass(frozen=True)
class Spec:
    """One step's value as declared. What is stored wins wherever the two differ."""

    shape: tuple[int, ...] | None = None  # A free side is -1.
    dtype: str | None = None
    encoding: str = "none"  # Or each step is a string: `bytes`, `zlib` or `image`.

    @property
    def is_packed(self) -> bool:
        return self.encoding in ("bytes", "zlib") and self.dtype is not None

    def unpack(self, stored: bytes) -> np.ndarray:
        """One step of a `bytes` or `zlib` tensor."""
        if self.encoding == "zlib":
            shape = self.shape or ()
            limit = 3 * MAX_PIXELS if -1 in shape else min(8 * math.prod(shape), 3 * MAX_PIXELS)
            inflater = zlib.decompressobj()
            stored = inflater.decompress(stored, limit + 1)
            if not inflater.eof or len(stored) > limit:
                raise ValueError(f"a compressed value is cut short, or unpacks to over {limit:,} bytes")
        return self._shaped(np.frombuffer(stored, self.dtype), 1)[0]

    def column(self, feature: Feature, data: Buffer, length: int) -> np.ndarray:
        """[length, ...]. Raises ValueError where the values do not divide among the steps."""
        if feature.kind != BYTES:
            values = feature.numbers(data)
            if feature.kind == INTEGERS and self.dtype and np.array_equal(values.astype(self.dtype), values):
                values = values.astype(self.dtype)
        elif self.is_packed:
            values = np.stack([self.unpack(stored) for stored in feature.strings(data)]).ravel()
        else:
            values = as_text(feature.strings(data))
        return self._shaped(values, length)

    def _shaped(self, values: np.ndarray, length: int) -> np.ndarray:
        width, rest = divmod(len(values), length)
        if rest or not width:
            raise ValueError(f"its {len(values)} values do not divide among {length} steps")
        if self.shape is not None and -1 not in self.shape and math.prod(self.shape) == width:
            return values.reshape(length, *self.shape)
        return values if width == 1 else values.reshape(length, width)


def read_specs(path: Path) -> dict[str, Spec]:
    """By the names that records use, such as `steps/action/world_vector`. The file may be absent."""
    specs = {}
    pending: list[tuple[str, object]] = [("", read_json(path))] if path.is_file() else []
    while pending:
        name, node = pending.pop()
        if children := entry(entry(node, "featuresDict", dict), "features", dict):
            pending += [(f"{name}/{key}".lstrip("/"), child) for key, child in children.items()]
        elif wrapper := entry(node, "sequence", dict) or entry(node, "optional", dict):
            pending.append((name, wrapper.get("feature")))
        elif image := entry(node, "image", dict):
            specs[name] = _spec(image, "image")
        elif tensor := entry(node, "tensor", dict):
            specs[name] = _spec(tensor, (entry(tensor, "encoding", str) or "none").lower())
    return specs


def _spec(node: dict[str, object], encoding: str) -> Spec:
    sides = entry(node.get("shape"), "dimensions", list) or []
    dtype = entry(node, "dtype", str)
    shape = tuple(max(-1, int(number(side) or -1)) for side in sides)
    return Spec(shape, dtype if dtype in _DTYPES else None, encoding)
