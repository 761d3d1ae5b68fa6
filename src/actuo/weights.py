"""Reads and writes safetensors files strictly: a load either sets every tensor or names the fault."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from actuo.errors import ActuoError
from actuo.files import atomic_write


def write_tensors(path: Path, tensors: Mapping[str, Tensor], step: int) -> None:
    contiguous = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_write(path) as partial:
        try:
            save_file(contiguous, partial, metadata={"step": str(step)})
        except SafetensorError as error:
            raise ActuoError(f"Cannot write {path}: {error}") from error


def read_step(path: Path) -> int:
    """The training step at which `path` was written."""
    try:
        with safe_open(path, "pt") as file:
            return int((file.metadata() or {}).get("step", 0))
    except (OSError, SafetensorError, ValueError) as error:
        raise _unreadable(path, error) from error


def read_tensors(path: Path, expected: Mapping[str, Tensor], allow_extra: bool = False) -> dict[str, Tensor]:
    """The tensors named in `expected`, checked against its shapes and cast to its types."""
    try:
        found = load_file(path)
    except (OSError, SafetensorError) as error:
        raise _unreadable(path, error) from error
    for name in sorted(expected.keys() - found.keys()):
        raise ActuoError(f"{path} lacks the tensor {name!r}. It belongs to another model, or is damaged.")
    for name in [] if allow_extra else sorted(found.keys() - expected.keys()):
        raise ActuoError(f"{path} has the extra tensor {name!r}. It belongs to another model.")
    tensors = {}
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            raise ActuoError(
                f"{path}: {name!r} has shape {list(found[name].shape)}, not {list(wanted.shape)}."
            )
        # A copy, since the file is memory-mapped and someone may write over it while a policy runs.
        tensors[name] = found[name].to(wanted.dtype, copy=True)
        if not tensors[name].isfinite().all():
            raise ActuoError(f"{path}: {name!r} holds values that are not finite.")
    return tensors


def _unreadable(path: Path, error: Exception) -> ActuoError:
    return ActuoError(f"{path} is missing, truncated or damaged ({error}). Copy or download it again.")
