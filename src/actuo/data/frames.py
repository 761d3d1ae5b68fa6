"""Frame sources for images stored as arrays, or one by one as JPEG or PNG."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from actuo.data.dataset import FrameSource
from actuo.data.stored import key_of, reading
from actuo.errors import ActuoError
from actuo.images import as_hwc, as_uint8, check_pixel_count

_BLOCK_VALUES = 1 << 23  # Bounds the memory of one read.
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")


def looks_like_images(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is [frames, H, W, 3] or [frames, 3, H, W]."""
    return len(shape) == 4 and 3 in (shape[1], shape[3]) and sorted(shape[1:])[1] >= 8


def looks_encoded(data: bytes) -> bool:
    """Whether these are the first bytes of a JPEG or a PNG."""
    return data.startswith((b"\xff\xd8\xff", b"\x89PNG"))


def decode_image(data: bytes, location: str) -> np.ndarray:
    """uint8 [H, W, 3]. The size is checked before any pixel is decoded."""
    with reading(location):
        try:
            image = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
        except Image.UnidentifiedImageError:
            raise ActuoError(f"{location} is damaged, or none of {', '.join(_IMAGE_FORMATS)}.") from None
        check_pixel_count(image.height, image.width, location)
        if image.mode.startswith(("I", "F")):
            raise ActuoError(f"{location} holds depth or other wide values, not colours. Use another camera.")
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


class ArrayFrames(FrameSource):
    """`length` rows of an array of images (zarr, HDF5, NumPy), from row `offset` on.

    `stored_key` identifies the array's stored bytes. Without it, the content key hashes the pixels.
    """

    def __init__(
        self,
        array: Any,
        offset: int,
        location: str,
        length: int | None = None,
        stored_key: Callable[[], str] | None = None,
    ) -> None:
        self._array = array
        self._offset = offset
        self.location = location
        self._length = array.shape[0] - offset if length is None else length
        self._stored_key = stored_key or self._hash_pixels

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        self.check_range(start, stop, self._length)
        _, height, width = sorted(self._array.shape[1:])
        check_pixel_count(height, width, self.location)
        block = max(1, _BLOCK_VALUES // (3 * height * width))
        for first in range(start, stop, block):
            last = min(first + block, stop)
            with reading(self.location):
                frames = self._array[self._offset + first : self._offset + last]
            if len(frames) != last - first:
                raise ActuoError(f"{self.location} ends at frame {first + len(frames)} of {stop}.")
            for frame in frames:
                yield as_uint8(as_hwc(frame, self.location), self.location)

    def content_key(self) -> str:
        return key_of(self._stored_key(), self._offset, self._length)

    def _hash_pixels(self) -> str:
        digest = hashlib.sha256(repr(self._array.shape[1:]).encode())
        for frame in self.read(0, self._length):
            digest.update(frame.tobytes())
        return digest.hexdigest()


class EncodedFrames(FrameSource):
    """Images stored one by one. `fetch(start, stop)` gives each one's bytes, or its pixels."""

    def __init__(
        self,
        fetch: Callable[[int, int], Iterable[bytes | np.ndarray]],
        length: int,
        location: str,
        stored_key: Callable[[], str],
        swap_red_and_blue: bool = False,
    ) -> None:
        self._fetch = fetch
        self._length = length
        self.location = location
        self._stored_key = stored_key
        self._swap = swap_red_and_blue

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        self.check_range(start, stop, self._length)
        with reading(self.location):
            for row, stored in zip(range(start, stop), self._fetch(start, stop), strict=True):
                where = f"frame {row} of {self.location}"
                frame = decode_image(stored, where) if isinstance(stored, bytes) else as_hwc(stored, where)
                yield np.ascontiguousarray(as_uint8(frame[..., ::-1] if self._swap else frame, where))

    def content_key(self) -> str:
        return key_of(self._stored_key(), self._length, self._swap)
