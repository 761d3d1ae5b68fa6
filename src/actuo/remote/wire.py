"""openpi's message format: msgpack, with NumPy values as tagged maps. Only numbers and text can travel."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import msgpack
import numpy as np

from actuo.errors import ActuoError

MAX_MESSAGE_BYTES = 64 << 20
MAX_DEPTH = 32  # Maps and lists within one another.
# A value takes as little as a byte to send and far more to hold. An array counts as a few, whatever its size.
MAX_VALUES, MAX_LIST_LENGTH, MAX_MAP_LENGTH = 1 << 20, 1 << 14, 1 << 10
API_KEY_VARIABLE = "ACTUO_API_KEY"
CA_FILE_VARIABLE = "ACTUO_CA_FILE"
# The arguments of `infer` travel in the observation, under keys that no dataset uses.
SEED_KEY = "actuo/seed"
NOISE_KEY = "actuo/noise"
# The one key of a message that lists whole requests, each packed by itself, and of the list of their replies.
BATCH_KEY = "actuo/batch"
MAX_BATCH_HEADER = "Actuo-Max-Batch"  # Of the handshake's response: how many such a message may hold.

_Container = TypeVar("_Container", list[Any], dict[Any, Any])
_KINDS = "biufUS"
_LARGE_BYTES = 1 << 16  # Arrays of this size are not copied, and msgpack gives their values a `bin 32`.
_LARGE_VALUES = re.compile(rb"\xc4\x04data\xc6(....)", re.DOTALL)  # Their key, and that header with its size.
_TOO_DEEP = f"The message is not valid msgpack here: maps and lists may nest at most {MAX_DEPTH} deep."

# glibc gives large blocks back to the system until it has seen a larger one freed. Without this one, which is
# never touched, each copy of each message faults its pages in afresh, and that takes longer than sending it.
bytes(16 << 20)


def authorization(api_key: str) -> str:
    """The value of the `Authorization` header."""
    return f"Api-Key {api_key.strip()}"


def key_headers() -> dict[str, str]:
    """What a client sends for the key in its environment, if there is one."""
    api_key = os.environ.get(API_KEY_VARIABLE)
    return {"Authorization": authorization(api_key)} if api_key else {}


def pack(message: Any) -> memoryview:
    """A view of the packer's own buffer, which saves copying the pictures once more."""
    packer = msgpack.Packer(default=_pack_numpy, autoreset=False)
    _pack_into(packer, message)
    return packer.getbuffer()


def pack_in_parts(message: Mapping[str, Any]) -> list[bytes | memoryview]:
    """The same message in pieces, among which the large arrays are not copied at all."""
    packer = msgpack.Packer(default=_pack_numpy, autoreset=False)
    packer.pack_map_header(len(message))
    parts: list[bytes | memoryview] = []
    for key, value in message.items():
        _pack_into(packer, key)
        if isinstance(value, np.ndarray) and value.nbytes >= _LARGE_BYTES and value.dtype.kind in _KINDS:
            parts += packer.bytes() + _before_values(value.dtype, value.shape), _values(value)
            packer.reset()
        else:
            _pack_into(packer, value)
    return [*parts, packer.bytes()]


def unpack(data: bytes | memoryview, *, writable: bool = True) -> dict[str, Any]:
    """Arrays that need not be `writable` save a copy, and large ones are then views of `data`."""
    if not writable:
        rest, set_aside = _without_large_values(memoryview(data))
        with suppress(ActuoError):
            # If one is not claimed by an array, it only looked like an array's values.
            if set_aside and (message := _unpack(rest, False, set_aside)) and not set_aside:
                return message
    return _unpack(data, writable, {})


def _without_large_values(data: memoryview) -> tuple[bytes, dict[bytes, memoryview]]:
    """msgpack would copy them. So each gives way to a ticket, under which it is set aside."""
    kept: list[bytes | memoryview] = []
    set_aside: dict[bytes, memoryview] = {}
    while found := _LARGE_VALUES.search(data, 0, _LARGE_BYTES):
        end = found.end() + int.from_bytes(found[1])
        if not found.end() + _LARGE_BYTES <= end <= len(data):
            break
        ticket = b"actuo/values %d" % len(set_aside)
        set_aside[ticket] = data[found.end() : end]
        kept += data[: found.start(1) - 1], b"\xc4%c" % len(ticket), ticket  # A `bin 8`.
        data = data[end:]
    return b"".join([*kept, data] if kept else ()), set_aside


def _unpack(data: bytes | memoryview, writable: bool, set_aside: dict[bytes, memoryview]) -> dict[str, Any]:
    values = containers = 0

    def counted(container: _Container) -> _Container:
        nonlocal values, containers
        values, containers = values + len(container), containers + 1
        if values > MAX_VALUES:
            raise ActuoError(f"The message has over {MAX_VALUES:,} values. Send NumPy arrays, not lists.")
        return container

    def from_map(entries: dict[Any, Any]) -> Any:
        is_numpy = b"__ndarray__" in counted(entries) or b"__npgeneric__" in entries
        return _unpack_numpy(entries, writable, set_aside) if is_numpy else entries

    try:
        message = msgpack.unpackb(
            data,
            object_hook=from_map,
            list_hook=counted,
            ext_hook=_refuse_extension,
            max_array_len=MAX_LIST_LENGTH,
            max_map_len=MAX_MAP_LENGTH,
            max_ext_len=0,  # Timestamps do not pass through the hook.
        )
    except msgpack.StackError as error:
        raise ActuoError(_TOO_DEEP) from error
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        # Not its repr, which may hold the whole message.
        cause = f"{type(error).__name__} {error}".strip()
        raise ActuoError(f"The message is not valid msgpack with NumPy arrays: {cause}") from error
    if not isinstance(message, dict):
        raise ActuoError(f"The message must be a map of names to values, not {type(message).__name__}.")
    if containers > MAX_DEPTH:
        _check_depth(message)
    return message


def _check_depth(message: dict[str, Any]) -> None:
    level: list[Any] = [message]
    for _ in range(MAX_DEPTH):
        contents = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [item for items in contents for item in items if type(item) in (dict, list)]
        if not level:
            return
    raise ActuoError(_TOO_DEEP)


def _refuse_extension(code: int, _data: bytes) -> None:
    raise ActuoError(f"The message has msgpack's extension type {code}. Send numbers, text and arrays.")


def _pack_into(packer: msgpack.Packer, value: Any) -> None:
    try:
        packer.pack(value)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ActuoError(f"Cannot send this message: {error}") from error


def _pack_numpy(value: Any) -> dict[bytes, Any]:
    array = np.asarray(value)
    if array.dtype.kind not in _KINDS:
        raise TypeError(f"{type(value).__name__} of dtype {array.dtype} is neither numbers nor text")
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    return _tags(array.dtype, array.shape) | {b"data": _values(array)}


def _values(array: np.ndarray) -> bytes | memoryview:
    """In C order. A view takes longer to make than a small copy."""
    return array.tobytes() if array.nbytes < _LARGE_BYTES else array.ravel().view(np.uint8).data


@lru_cache(maxsize=64)
def _tags(dtype: np.dtype[Any], shape: tuple[int, ...]) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"dtype": dtype.str, b"shape": shape}


@lru_cache(maxsize=64)
def _before_values(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """A packed array up to its values: the last byte, for None, gives way to the header of a `bin 32`."""
    size = math.prod(shape) * dtype.itemsize
    return msgpack.packb(_tags(dtype, shape) | {b"data": None})[:-1] + b"\xc6" + size.to_bytes(4)


@lru_cache(maxsize=64)
def _dtype(name: str) -> np.dtype[Any]:
    if not re.fullmatch(rf"[<>|=]?[{_KINDS}]\d{{1,10}}", name):
        raise ActuoError(f"Arrays of dtype {name[:20]!r} are refused: send numbers or text.")
    return np.dtype(name)


def _unpack_numpy(entries: dict[Any, Any], writable: bool, set_aside: dict[bytes, memoryview]) -> Any:
    dtype, data = _dtype(entries[b"dtype"]), entries[b"data"]
    if b"__npgeneric__" in entries:
        if not isinstance(data, str | bytes if dtype.kind in "US" else int | float):
            raise ActuoError(f"A {dtype} scalar cannot hold {type(data).__name__}.")
        return dtype.type(data)
    shape, data = entries[b"shape"], set_aside.pop(data, data) if set_aside else data
    if len(data) != _count(*shape) * dtype.itemsize:
        raise ActuoError(f"An array of {dtype} with shape {shape} came with {len(data)} bytes.")
    array = np.ndarray(shape, dtype, data)
    return array.copy() if writable else array


@lru_cache(maxsize=64, typed=True)
def _count(*shape: int) -> int:
    if len(shape) > 32 or not all(isinstance(side, int) and side >= 0 for side in shape):
        raise ActuoError("An array's shape must be at most 32 whole numbers, none negative.")
    return math.prod(shape)
