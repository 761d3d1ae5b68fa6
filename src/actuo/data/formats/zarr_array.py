"""One zarr array, whose lost chunks are never read as zeros.

zarr omits a chunk that holds only the fill value, and nothing records that it did. So an absent chunk counts
as blank only where the rest bears that out: a stored frame next to it is blank too, or its columns have no
chunk anywhere.
"""

import itertools
import json
import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from actuo.data.stored import check_array_size, file_digest, key_of, reading, stamp_of
from actuo.errors import ActuoError

logger = logging.getLogger(__name__)

Chunk = tuple[int, ...]  # Its place along each axis, counted in chunks.


@dataclass(frozen=True)
class StoredArray:
    array: zarr.Array
    path: Path
    has_file: Callable[[str], bool]
    # Its metadata, and a zip's handle, date from its opening, so two openings may read a file differently.
    _opened: object = field(default_factory=object)

    def __post_init__(self) -> None:
        if re.search(r'"(id|name)": "(numcodecs\.)?pickle"', self._description):
            raise ActuoError(
                f"{self.location} is pickled, which could run code. Store numbers or plain text."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def chunk_rows(self) -> int:
        return self.array.chunks[0]

    @property
    def location(self) -> str:
        return f"{self.path}/{self.array.path}"

    def __getitem__(self, rows: slice) -> np.ndarray:
        self.check_size(rows.stop - (rows.start or 0))
        if gap := self.gap(rows.start or 0, rows.stop):
            raise ActuoError(f"Cannot read {self.location}: {gap}")
        return np.asarray(self.array[rows])

    def version(self, rows: range) -> Hashable:
        if self.path.is_file():
            return self.location, self._opened, stamp_of(self.path)
        chunks = filter(self._has, self._chunks(rows.start, rows.stop))
        return self.location, self._opened, *(stamp_of(self.path / self._file(chunk)) for chunk in chunks)

    def check_size(self, rows: int) -> None:
        values = max(math.prod(self.array.chunks), rows * math.prod(self.shape[1:]))
        check_array_size(values * self.array.dtype.itemsize, self.location)

    def gap(self, start: int, stop: int) -> str | None:
        """What is wrong, if a chunk of these rows has been lost."""
        for chunk in self._chunks(start, stop):
            if not self._has(chunk) and chunk not in self._blank:
                return (
                    f"the chunk {self._file(chunk)} of {self.path} is missing. Copy the dataset again; or, "
                    "if that chunk is all zeros, save it with zarr's `write_empty_chunks=True`."
                )
        return None

    def key(self, start: int, stop: int) -> str:
        if self.path.is_file():
            return key_of(file_digest(self.path), self.array.path)
        if gap := self.gap(start, stop):
            raise ActuoError(f"Cannot read {self.location}: {gap}")
        digests = [
            file_digest(self.path / self._file(chunk)) if self._has(chunk) else None
            for chunk in self._chunks(start, stop)
        ]
        return key_of(self._description, *(digests if any(digests) else ()))

    @cached_property
    def _blank(self) -> set[Chunk]:
        """The absent chunks that were left out on purpose."""
        strips = defaultdict(list)  # Chunks that follow each other in time.
        for chunk in self._chunks(0, self.shape[0]):
            strips[chunk[1:]].append(chunk)
        is_empty = not any(map(self._has, itertools.chain(*strips.values())))
        blank: set[Chunk] = set()
        for strip in strips.values():
            runs = [list(run) for has, run in itertools.groupby(strip, self._has) if not has]
            for run in runs:
                if is_empty or len(run) == len(strip) > 1 or self._is_beside_a_blank_frame(run):
                    blank.update(run)
        if blank and not is_empty:
            logger.info("%s omits %d blank chunks, as zarr does by default.", self.location, len(blank))
        return blank

    def _is_beside_a_blank_frame(self, run: list[Chunk]) -> bool:
        (rows, *sides), (first, *across), last = self._chunk_shape, run[0], run[-1][0]
        window = [slice(place * side, (place + 1) * side) for place, side in zip(across, sides, strict=True)]
        frames = [frame for frame in (first * rows - 1, (last + 1) * rows) if 0 <= frame < self.shape[0]]
        self.check_size(1)
        with reading(self.location):
            beside: list[Any] = [(frame, *window) for frame in frames]
            return any(np.all(self.array[index] == self.array.fill_value) for index in beside)

    @property
    def _chunk_shape(self) -> tuple[int, ...]:
        return self.array.shards or self.array.chunks

    def _chunks(self, start: int, stop: int) -> Iterator[Chunk]:
        rows, *sides = self._chunk_shape
        across = (range(math.ceil(size / side)) for size, side in zip(self.shape[1:], sides, strict=True))
        return itertools.product(range(start // rows, math.ceil(stop / rows)), *across)

    def _file(self, chunk: Chunk) -> str:
        return f"{self.array.path}/{self.array.metadata.encode_chunk_key(chunk)}"

    def _has(self, chunk: Chunk) -> bool:
        return self.has_file(self._file(chunk))

    @cached_property
    def _description(self) -> str:
        """How the chunks are encoded. The number of rows is left out: appending changes no earlier frame."""
        entries = self.array.metadata.to_dict() | {"shape": self.shape[1:], "attributes": None}
        return json.dumps(entries, default=_plain, sort_keys=True)


def _plain(value: Any) -> object:
    return value.get_config() if hasattr(value, "get_config") else str(value)
