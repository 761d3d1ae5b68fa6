"""TFRecord files and the `tf.train.Example` messages in them, without TensorFlow.

Parsing gives positions, not copies, so that listing a mapped file's contents reads little of it.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from mmap import mmap

import google_crc32c
import numpy as np

from actuo.errors import ActuoError

Buffer = bytes | mmap

MAX_RECORD_BYTES = 2 << 30  # Also the most that a protocol buffer can hold.
BYTES, FLOATS, INTEGERS = 1, 2, 3  # The field numbers of a Feature's three kinds of list.

_HEADER = struct.Struct("<QI")  # The record's length, and the checksum of that.
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # By wire type.
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Feature:
    """Where one list of values lies in the buffer."""

    kind: int
    start: int
    stop: int

    def spans(self, data: Buffer) -> Iterator[tuple[int, int]]:
        """The start and stop of each string, or of each run of numbers."""
        return ((start, stop) for number, start, stop in _fields(data, self.start, self.stop) if number == 1)

    def strings(self, data: Buffer) -> list[bytes]:
        return [data[start:stop] for start, stop in self.spans(data)]

    def numbers(self, data: Buffer) -> np.ndarray:
        packed = b"".join(self.strings(data))  # Numbers written one by one join to their packed form.
        return np.frombuffer(packed, "<f4") if self.kind == FLOATS else _unpack_integers(packed)

    def count(self, data: Buffer) -> int:
        return sum(1 for _ in self.spans(data)) if self.kind == BYTES else len(self.numbers(data))


def records(data: Buffer, location: str) -> Iterator[tuple[int, int]]:
    """The start and stop of each record. Its content is not checked until `check_record`."""
    at = 0
    while at < len(data):
        start = at + _HEADER.size
        size, checksum = _HEADER.unpack(data[at:start]) if start <= len(data) else (0, None)
        if checksum is not None and checksum != _checksum(data, at, at + 8):
            raise ActuoError(f"{location} is damaged at byte {at}, or is no plain TFRecord. Copy it again.")
        if size > MAX_RECORD_BYTES:
            raise ActuoError(
                f"{location} has a record of {size:,} bytes; the limit is {MAX_RECORD_BYTES >> 30} GiB."
            )
        at = start + size + 4
        if at > len(data):
            raise ActuoError(f"{location} is truncated: it ends inside a record. Copy it again.")
        yield start, start + size


def check_record(data: Buffer, start: int, stop: int, location: str) -> None:
    if data[stop : stop + 4] != _checksum(data, start, stop).to_bytes(4, "little"):
        raise ActuoError(
            f"{location} is damaged: its checksum is wrong. Copy the file again, or leave the episode out "
            "with --exclude."
        )


def features(data: Buffer, start: int, stop: int) -> dict[str, Feature]:
    """The lists of an Example, by name. Raises ValueError where the bytes are no such message."""
    found = {}
    for outer, *body in _fields(data, start, stop):
        for inner, *pair in _fields(data, *body) if outer == 1 else ():
            parts = {number: (a, b) for number, a, b in _fields(data, *pair)} if inner == 1 else {}
            name = data[slice(*parts.get(1, (0, 0)))].decode()
            for kind, a, b in _fields(data, *parts.get(2, (0, 0))):
                if kind in (BYTES, FLOATS, INTEGERS):
                    found[name] = Feature(kind, a, b)
    return found


def _checksum(data: Buffer, start: int, stop: int) -> int:
    crc = 0
    for at in range(start, stop, _BLOCK_BYTES):
        crc = google_crc32c.extend(crc, data[at : min(at + _BLOCK_BYTES, stop)])
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF  # The format's "masked" form.


def _fields(data: Buffer, at: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each field of a message: its number, and the start and stop of its value."""
    while at < stop:
        tag, start = _varint(data, at, stop)
        if tag & 7 == _DELIMITED:
            size, start = _varint(data, start, stop)
            at = start + size
        elif tag & 7 == _VARINT:
            _, at = _varint(data, start, stop)
        else:
            at = start + _FIXED_SIZES.get(tag & 7, stop)
        if at > stop or tag >> 3 == 0:
            raise ValueError("a record is no valid tf.train.Example")
        yield tag >> 3, start, at


def _varint(data: Buffer, at: int, stop: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : min(at + 10, stop)]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a number in a record is cut short")


def _unpack_integers(packed: bytes) -> np.ndarray:
    """int64 from seven bits a byte, lowest first; a byte under 128 ends a number."""
    raw = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(raw < 0x80)
    sizes = np.diff(ends, prepend=-1)
    if sizes.sum() != len(raw) or sizes.max(initial=0) > 10:
        raise ValueError("a number in a record is cut short")
    values = raw[ends].astype(np.uint64)
    for back in range(1, sizes.max(initial=0)):
        longer = sizes > back
        values[longer] = values[longer] << np.uint64(7) | raw[ends[longer] - back] & np.uint8(0x7F)
    return values.view(np.int64)
