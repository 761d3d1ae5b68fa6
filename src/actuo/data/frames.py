"""Frame sources for images stored as arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from actuo.data.dataset import FrameSource
from actuo.errors import ActuoError
from actuo.images import as_hwc, as_uint8, check_pixel_count

_BLOCK_VALUES = 1 << 23  # Bounds the memory of one read.


def looks_like_images(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is [frames, H, W, 3] or [frames, 3, H, W]."""
    return len(shape) == 4 and 3 in (shape[1], shape[3]) and sorted(shape[1:])[1] >= 8


class ArrayFrames(FrameSource):
    """Rows of an on-disk array of images (zarr, HDF5), from row `offset` on."""

    def __init__(self, array: Any, offset: int, location: str) -> None:
        self._array = array
        self._offset = offset
        self.location = location

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        _, height, width = sorted(self._array.shape[1:])
        check_pixel_count(height, width, self.location)
        block = max(1, _BLOCK_VALUES // (3 * height * width))
        for first in range(start, stop, block):
            last = min(first + block, stop)
            try:
                frames = self._array[self._offset + first : self._offset + last]
            except (OSError, RuntimeError, ValueError) as error:
                raise ActuoError(f"Cannot read {self.location}: {error}") from error
            if len(frames) != last - first:
                raise ActuoError(f"{self.location} ends at frame {first + len(frames)} of {stop}.")
            for frame in frames:
                yield as_uint8(as_hwc(frame, self.location), self.location)
