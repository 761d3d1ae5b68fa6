"""openpi's message format: msgpack, with NumPy values as tagged maps. Only numbers and text can travel."""

import math
import re
from typing import Any

import msgpack
import numpy as np

from actuo.errors import ActuoError

MAX_MESSAGE_BYTES = 64 << 20
API_KEY_VARIABLE = "ACTUO_API_KEY"
# The arguments of `infer` travel in the observation, under keys that no dataset uses.
SEED_KEY = "actuo/seed"
NOISE_KEY = "actuo/noise"

_KINDS = "biufUS"


def authorization(api_key: str) -> str:
    """The value of the `Authorization` header."""
    return f"Api-Key {api_key}"


def pack(message: Any) -> bytes:
    try:
        return msgpack.packb(message, default=_pack_numpy)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ActuoError(f"Cannot send this message: {error}") from error


def unpack(data: bytes) -> dict[str, Any]:
    try:
        message = msgpack.unpackb(data, object_hook=_unpack_numpy)
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise ActuoError(f"The message is not valid msgpack with NumPy arrays: {error!r}") from error
    if not isinstance(message, dict):
        raise ActuoError(f"The message must be a map of names to values, not {type(message).__name__}.")
    return message


def _pack_numpy(value: Any) -> dict[bytes, Any]:
    array = np.asarray(value)
    if array.dtype.kind not in _KINDS:
        raise TypeError(f"{type(value).__name__} of dtype {array.dtype} is neither numbers nor text")
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _unpack_numpy(entries: dict[Any, Any]) -> Any:
    if b"__ndarray__" not in entries and b"__npgeneric__" not in entries:
        return entries
    if not re.fullmatch(rf"[<>|=]?[{_KINDS}]\d+", entries[b"dtype"]):
        raise ActuoError(f"Arrays of dtype {entries[b'dtype'][:20]!r} are refused: send numbers or text.")
    dtype, data = np.dtype(entries[b"dtype"]), entries[b"data"]
    if b"__npgeneric__" in entries:
        if not isinstance(data, str | bytes if dtype.kind in "US" else int | float):
            raise ActuoError(f"A {dtype} scalar cannot hold {type(data).__name__}.")
        return dtype.type(data)
    shape = entries[b"shape"]
    if len(shape) > 32 or not all(isinstance(side, int) and side >= 0 for side in shape):
        raise ActuoError("An array's shape must be at most 32 whole numbers, none negative.")
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ActuoError(f"An array of {dtype} with shape {shape} came with {len(data)} bytes.")
    return np.frombuffer(data, dtype).reshape(shape).copy()  # The copy can be written to.
