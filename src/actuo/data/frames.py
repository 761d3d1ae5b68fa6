"""Frame sources for images stored as arrays, or one by one as JPEG or PNG."""

import hashlib
import io
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
from PIL import Image

from actuo.data.dataset import FrameSource
from actuo.data.pool import RecentArrays
from actuo.data.stored import key_of, reading
from actuo.errors import ActuoError
from actuo.images import as_hwc, as_uint8, check_pixel_count

_READ_BYTES = 8 << 20  # Bounds the memory of one read, unless a single block is larger.
_BLOCK_BYTES = 96 << 20  # 100 frames of 640 × 480 fit.
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")

recent_blocks = RecentArrays(max_count=64, max_bytes=8 * _BLOCK_BYTES)  # Eight cameras can be read in turn.


class ChunkedArray(Protocol):
    """An array in a file, where reading one row unpacks the `chunk_rows` that are stored with it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def chunk_rows(self) -> int: ...

    def __getitem__(self, rows: slice) -> np.ndarray: ...

    def version(self, rows: range, /) -> Hashable:
        """Identifies the array, and the files that hold these rows as they are now."""


def read_rows(array: ChunkedArray, start: int, stop: int) -> Iterator[np.ndarray]:
    """Views of the rows, or of fewer if the array ends early.

    Rows are unpacked in blocks: those of one chunk, or a share of them if they are too many to keep. A block
    is kept once a second read wants a part of it. Until then only the part is taken, which costs less.
    """
    row_bytes, chunk_rows = math.prod(array.shape[1:]) * array.dtype.itemsize, array.chunk_rows
    while start < stop:
        block = _block_around(start, chunk_rows, max(1, _BLOCK_BYTES // row_bytes), array.shape[0])
        if start == block.start and block.stop <= stop:
            whole_chunks = min(stop - start, _READ_BYTES // row_bytes) // chunk_rows
            end, kept = max(block.stop, start + whole_chunks * chunk_rows), None
        else:
            end = min(block.stop, stop)
            unpack = partial(array.__getitem__, slice(block.start, block.stop))
            kept = recent_blocks.get((array.version(block), block), len(block) * row_bytes, unpack)
        rows = array[start:end] if kept is None else kept[start - block.start : end - block.start]
        yield from rows
        if len(rows) < end - start:
            return
        start = end


def _block_around(row: int, chunk_rows: int, max_rows: int, length: int) -> range:
    chunk_start = row - row % chunk_rows
    start = row - (row - chunk_start) % max_rows
    return range(start, min(start + max_rows, chunk_start + chunk_rows, length))


def looks_like_images(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is [frames, H, W, 3] or [frames, 3, H, W]."""
    return len(shape) == 4 and 3 in (shape[1], shape[3]) and sorted(shape[1:])[1] >= 8


def looks_encoded(data: bytes) -> bool:
    """Whether these are the first bytes of a JPEG or a PNG."""
    return data.startswith((b"\xff\xd8\xff", b"\x89PNG"))


def decode_image(
    data: bytes, location: str, adjust: Callable[[Image.Image], None] | None = None
) -> np.ndarray:
    """uint8 [H, W, 3]. The size is checked before any pixel is decoded, and then `adjust` gets the image."""
    with reading(location):
        try:
            image = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
        except Image.UnidentifiedImageError:
            raise ActuoError(f"{location} is damaged, or none of {', '.join(_IMAGE_FORMATS)}.") from None
        check_pixel_count(image.height, image.width, location)
        if image.mode.startswith(("I", "F")):
            raise ActuoError(f"{location} holds depth or other wide values, not colours. Use another camera.")
        if adjust:
            adjust(image)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


class ArrayFrames(FrameSource):
    """`length` rows of an array of images (zarr, HDF5, NumPy), from row `offset` on.

    `stored_key` identifies the array's stored bytes. Without it, the content key hashes the pixels.
    """

    def __init__(
        self,
        array: ChunkedArray | np.ndarray,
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
        array, first, last = self._array, self._offset + start, self._offset + stop
        frames = iter(array[first:last]) if isinstance(array, np.ndarray) else read_rows(array, first, last)
        for row in range(start, stop):
            with reading(self.location):
                frame = next(frames, None)
            if frame is None:
                raise ActuoError(f"{self.location} ends at frame {row} of {stop}.")
            # A view would share its pixels with later reads, and keep its whole block in memory.
            yield as_uint8(as_hwc(frame.copy(), self.location), self.location)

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
