"""Reads and writes safetensors files strictly: a load either sets every tensor or names the fault."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from actuo.errors import ActuoError
from actuo.files import atomic_write, damaged

WEIGHTS = "model.safetensors"
_MAX_SMALL_VALUES = 1 << 24
_TYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], step: int, value: Callable[[str], Tensor] | None = None
) -> None:
    """One tensor at a time, where the library's writer would need them all in the host's memory at once.

    With `value`, which is asked for each name in `stored_order`, `tensors` give only shapes and types.
    """
    names, end = stored_order(tensors), 0
    entries: dict[str, object] = {"__metadata__": {"step": str(step)}}
    for name in names:
        tensor = tensors[name]
        start, end = end, end + tensor.numel() * tensor.element_size()
        entries[name] = {"dtype": _TYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with atomic_write(path) as partial, partial.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for tensor in map(value or tensors.__getitem__, names):
            file.write(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


def stored_order(tensors: Mapping[str, Tensor]) -> list[str]:
    """The widest types first, so that every tensor is aligned."""
    return sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))


def read_step(path: Path) -> int:
    """The training step at which `path` was written."""
    try:
        with safe_open(path, "pt") as file:
            return int((file.metadata() or {}).get("step", 0))
    except (OSError, SafetensorError, ValueError) as error:
        raise damaged(path, error) from error


def read_tensors(path: Path, expected: Mapping[str, Tensor], allow_extra: bool = False) -> dict[str, Tensor]:
    """The tensors named in `expected`, checked against its shapes and cast to its types."""
    return dict(each_tensor(path, expected, allow_extra))


def each_tensor(
    path: Path, expected: Mapping[str, Tensor], allow_extra: bool = False
) -> Iterator[tuple[str, Tensor]]:
    """The same, one at a time and in the order of `expected`."""
    try:
        found = load_file(path)
    except (OSError, SafetensorError) as error:
        raise damaged(path, error) from error
    for name in sorted(expected.keys() - found.keys()):
        raise ActuoError(f"{path} lacks the tensor {name!r}. It belongs to another model, or is damaged.")
    for name in [] if allow_extra else sorted(found.keys() - expected.keys()):
        raise ActuoError(f"{path} has the extra tensor {name!r}. It belongs to another model.")
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            raise ActuoError(
                f"{path}: {name!r} has shape {list(found[name].shape)}, not {list(wanted.shape)}."
            )
        # A copy, since the file is memory-mapped and someone may write over it while a policy runs.
        tensor = found[name].to(wanted.dtype, copy=True)
        if not all_finite(tensor):
            raise ActuoError(f"{path}: {name!r} holds values that are not finite.")
        yield name, tensor


def read_small_tensors(path: Path, prefix: str = "") -> dict[str, Tensor]:
    """Those whose names begin with `prefix`, such as statistics. Their shapes are not known beforehand."""
    try:
        with safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 (it is no dict)
            if sum(math.prod(file.get_slice(name).get_shape()) for name in names) > _MAX_SMALL_VALUES:
                raise ActuoError(f"{path} is over the limit of {_MAX_SMALL_VALUES:,} numbers of statistics.")
            return {name: file.get_tensor(name) for name in names}
    except (OSError, SafetensorError) as error:
        raise damaged(path, error) from error


def sample_digest(tensors: Mapping[str, Tensor], description: str) -> str:
    """Tells models apart by the first values of every tensor, in no time whatever their size."""
    digest = hashlib.blake2b(description.encode(), digest_size=8)
    for tensor in tensors.values():
        digest.update(tensor.flatten()[:64].float().cpu().numpy().tobytes())
    return digest.hexdigest()


def all_finite(tensor: Tensor) -> bool:
    """In one pass. A mask would take four, and memory."""
    return not tensor.numel() or all(map(math.isfinite, tensor.detach().aminmax()))


@contextmanager
def shapes_only() -> Iterator[None]:
    """Modules built within it are on the meta device: no tensor has a value until a file gives it one."""
    with torch.device("meta"), _NoArithmetic():
        yield


class _NoArithmetic(TorchFunctionMode):
    """Skips drawing and scaling starting values, which on the meta device would import torch's compiler."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name == "randn":
            return torch.empty(*args, **kwargs)
        if name in ("normal_", "uniform_", "kaiming_uniform_") or (name == "mul" and type(args[1]) is float):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs)
