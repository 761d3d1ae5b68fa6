"""A run's folder: the policy at its top, and under `training/` what is needed to go on."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from actuo.checkpoint import MANIFEST, WEIGHTS, Manifest, save_manifest
from actuo.errors import ActuoError
from actuo.files import write_text
from actuo.nn import lora
from actuo.training.learner import Learner
from actuo.training.ranks import Ranks
from actuo.training.record import Configuration
from actuo.weights import each_tensor, read_step, stored_order, write_tensors


class RunFolder:
    """Only the leader touches it, but every rank calls what takes `ranks`: each may hold a part of a tensor.

    Tensors pass one at a time, and whole, so the files are the same for any number of ranks.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs = path / "training" / "tensorboard"
        self._record = path / "training" / "configuration.json"
        self._state = path / "training" / "state.safetensors"

    def stage(self, number: int) -> "RunFolder":
        """Where a stage before the last runs."""
        return RunFolder(self.path / "training" / f"stage-{number}")

    def record(self) -> dict[str, Any] | None:
        """None until the first save: an attempt that stopped before it leaves nothing to protect."""
        if not (self._record.parent.is_dir() and (self._state.exists() or (self.path / WEIGHTS).exists())):
            return None
        try:
            return dict(json.loads(self._record.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise ActuoError(f"Cannot read {self._record}: {error}. Use --from and another --out.") from error

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the folder. Refuses one that holds anything but a run."""
        lock = FileLock(self.path / "training" / "lock", blocking=False)
        try:
            ours = self._record.exists() or Path(lock.lock_file).exists()
            if self.path.exists() and not ours and any(self.path.iterdir()):
                raise ActuoError(
                    f"{self.path} is not empty, and holds no run to resume. Choose another --out."
                )
            self.logs.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise ActuoError(f"Another process is training in {self.path}. Choose another --out.") from None
        except OSError as error:
            raise ActuoError(
                f"Cannot train in {self.path}: {error.strerror}. Choose another --out."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def check(self, configuration: Configuration) -> None:
        if (record := self.record()) is not None and (changes := configuration.changes_from(record)):
            raise ActuoError(
                f"{self.path} holds a run with another configuration ({'; '.join(changes[:4])}). Choose "
                f"another --out, adding --from {self.path} to go on from its weights."
            )

    def begin(self, configuration: Configuration) -> int:
        """The steps done so far. A new run's configuration is recorded."""
        if self._state.exists():
            return read_step(self._state)
        if (self.path / WEIGHTS).exists():
            raise ActuoError(f"{self._state} is gone, so the run cannot go on. Use --from and another --out.")
        write_text(self._record, json.dumps(configuration.plain(), indent=1))
        return 0

    def restore(self, learner: Learner, ranks: Ranks) -> None:
        """Loads the last save. It has the frozen weights too, so adapters always meet their own base."""
        live = learner.state()
        saved = each_tensor(self._state, live)
        for tensor in live.values():
            with ranks.together():
                value = next(saved)[1] if ranks.leads else None
            ranks.fill(tensor, value)

    def save(self, manifest: Manifest, learner: Learner, ranks: Ranks, step: int) -> None:
        """Each file is replaced whole, and the state needs no other file, so a kill at any point is safe."""
        live = learner.state()
        _write(self._state, live, step, lambda name: ranks.whole(live[name]), ranks)
        self.publish(manifest, learner, ranks, step)

    def publish(self, manifest: Manifest, learner: Learner, ranks: Ranks, step: int) -> None:
        """Writes the policy, with any adapters merged in."""
        live = learner.result()
        sources = lora.merged_names(live)

        def merged(take: Callable[[Tensor], Tensor], name: str) -> Tensor:
            return lora.merge(*(take(live[source]) for source in sources[name]))

        if ranks.leads:
            save_manifest(self.path, manifest)
        outline = {name: merged(_outline, name) for name in sources}
        _write(self.path / WEIGHTS, outline, step, lambda name: merged(ranks.whole, name), ranks)

    def has_policy(self, step: int) -> bool:
        """Not so if its weights are missing or damaged, or a kill came between the two files of a save."""
        with suppress(ActuoError):
            return (self.path / MANIFEST).exists() and read_step(self.path / WEIGHTS) == step
        return False


def _outline(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _write(
    path: Path, tensors: Mapping[str, Tensor], step: int, value: Callable[[str], Tensor], ranks: Ranks
) -> None:
    if ranks.leads:
        write_tensors(path, tensors, step, value)
    elif ranks.sharded:
        for name in stored_order(tensors):
            value(name)
