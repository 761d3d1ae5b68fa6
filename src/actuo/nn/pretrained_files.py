"""Fills a module from other projects' safetensors files, strictly, holding one stored tensor at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from actuo.errors import ActuoError
from actuo.files import damaged, read_json
from actuo.weights import WEIGHTS, all_finite

SHARD_INDEX = "model.safetensors.index.json"
WEIGHT_FILES = ["model*.safetensors", SHARD_INDEX]  # What to download.


@dataclass(frozen=True)
class Stored:
    """One of our tensors as others store it: in one piece, or as pieces that follow each other's rows."""

    names: tuple[str, ...]
    rows: tuple[int, ...] | None = None  # Of each piece, where they are not all alike.
    patch: int = 0  # For a convolution's kernel [out, 3, patch, patch], which we hold as a matrix.

    def pieces(self, ours: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Each stored name, with the view of `ours` that has its shape."""
        if self.patch:
            ours = ours.view(-1, self.patch, self.patch, 3).permute(0, 3, 1, 2)
        return zip(self.names, ours.split(self.rows or len(ours) // len(self.names)), strict=True)


KeyMap = dict[str, Stored]  # By our name.


class TensorFiles:
    """A safetensors file, or a folder with model.safetensors or its shards. Opening reads headers only."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.shapes: dict[str, list[int]] = {}
        self._files: dict[str, Path] = {}
        for file in _shards(path):
            with _opened(file) as opened:
                for name in opened.keys():  # noqa: SIM118 (it is no dict)
                    if self._files.setdefault(name, file) != file:
                        raise ActuoError(f"{path} holds the tensor {name!r} twice. Download it again.")
                    self.shapes[name] = opened.get_slice(name).get_shape()

    def first_of(self, *beginnings: str) -> str:
        """The first with which some name begins, or else the first of all, for an error to name."""
        return next((b for b in beginnings if any(name.startswith(b) for name in self.shapes)), beginnings[0])

    def fill(self, module: nn.Module, keys: KeyMap, unused: Iterable[str] = ()) -> None:
        """Sets every tensor of `module` in place; those on the meta device are created on the CPU.

        The files may hold nothing else, but for names that begin with one of `unused`.
        """
        self.check(module, keys, unused)
        state = module.state_dict()
        created = {
            n: torch.empty(t.shape, dtype=t.dtype, device="cpu") for n, t in state.items() if t.is_meta
        }
        for name, ours in (state | created).items():
            for theirs, view in keys[name].pieces(ours):
                # Opened anew each time, since a mapped file keeps what has been read in memory.
                with _opened(self._files[theirs]) as opened:
                    self._copy(theirs, opened.get_tensor(theirs), view)
        module.load_state_dict(created, strict=False, assign=True)

    def check(self, module: nn.Module, keys: KeyMap, unused: Iterable[str] = ()) -> None:
        """Names and shapes only, so a module on the meta device can be checked before it takes any memory."""
        state, unused = module.state_dict(), tuple(unused)
        assert state.keys() == keys.keys(), (
            f"The key map and the module differ in {state.keys() ^ keys.keys()}."
        )
        wanted = {theirs: list(v.shape) for name in state for theirs, v in keys[name].pieces(state[name])}
        for name, shape in wanted.items():
            if name not in self.shapes:
                raise ActuoError(
                    f"{self.path} lacks the tensor {name!r}. It is another model, or is damaged."
                )
            if self.shapes[name] != shape:
                raise ActuoError(
                    f"{self.path}: {name!r} has shape {self.shapes[name]}, not {shape}. "
                    "The weights do not belong to this configuration."
                )
        for name in sorted(self.shapes.keys() - wanted.keys()):
            if not name.startswith(unused):
                raise ActuoError(f"{self.path} has the extra tensor {name!r}. It is another model.")

    def _copy(self, name: str, stored: Tensor, view: Tensor) -> None:
        if not stored.is_floating_point() or stored.element_size() < 2:
            raise ActuoError(f"{self.path}: {name!r} is quantised ({stored.dtype}). Give the plain weights.")
        view.copy_(stored)
        if not all_finite(view):
            raise ActuoError(f"{self.path}: {name!r} holds values that are not finite as {view.dtype}.")


def _shards(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / WEIGHTS).exists():
        return [path / WEIGHTS]
    if not (path / SHARD_INDEX).exists():
        raise ActuoError(
            f"{path} has no {WEIGHTS}. Pickled weights are not read: convert them to safetensors."
        )
    places = read_json(path / SHARD_INDEX).get("weight_map")
    if not isinstance(places, dict) or not all(
        isinstance(n, str) and Path(n).name == n for n in places.values()
    ):
        raise ActuoError(f"{path / SHARD_INDEX} must give each tensor a file of its own folder.")
    return [path / name for name in sorted(set(places.values()))]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise damaged(path, error) from error
