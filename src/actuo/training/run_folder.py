"""A run's folder: the policy at its top, and under `training/` what is needed to go on."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from actuo.checkpoint import MANIFEST, WEIGHTS, Manifest, save_checkpoint
from actuo.errors import ActuoError
from actuo.files import write_text
from actuo.training.learner import Learner
from actuo.weights import read_step, read_tensors, write_tensors


class RunFolder:
    def __init__(self, path: Path, configuration: Mapping[str, Any]) -> None:
        """`configuration` is plain data that holds everything on which the result depends."""
        self.path = path
        self.logs = path / "training" / "tensorboard"
        self._configuration = configuration
        self._record = path / "training" / "configuration.json"
        self._state = path / "training" / "state.safetensors"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the folder for this run. Refuses one that holds anything else."""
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
            if (self.path / WEIGHTS).exists() or self._state.exists():
                self._check_same_configuration()
            else:  # An attempt that stopped before its first save leaves nothing to protect.
                write_text(self._record, json.dumps(self._configuration, indent=1))
            yield
        finally:
            lock.release()

    def restore(self, learner: Learner) -> int:
        """Loads the last save into `learner`, and gives the number of steps that it had done."""
        if not self._state.exists():
            if (self.path / WEIGHTS).exists():
                raise ActuoError(
                    f"{self._state} is gone, so the run cannot go on. Use --from and another --out."
                )
            return 0
        live = learner.state()
        for name, saved in read_tensors(self._state, live).items():
            live[name].copy_(saved)
        return read_step(self._state)

    def save(self, manifest: Manifest, learner: Learner, step: int) -> None:
        """Each file is replaced whole, and the state needs no other file, so a kill at any point is safe."""
        write_tensors(self._state, learner.state(), step)
        self.publish(manifest, learner, step)

    def publish(self, manifest: Manifest, learner: Learner, step: int) -> None:
        """Brings the policy up to `step`, unless it is there already."""
        with suppress(ActuoError):  # Weights that are missing or damaged are written again.
            if (self.path / MANIFEST).exists() and read_step(self.path / WEIGHTS) == step:
                return
        save_checkpoint(self.path, manifest, learner.average, step)

    def _check_same_configuration(self) -> None:
        try:
            recorded = dict(_flatten(json.loads(self._record.read_bytes())))
        except (OSError, ValueError) as error:
            raise ActuoError(f"Cannot read {self._record}: {error}. Use --from and another --out.") from error
        wanted = dict(_flatten(self._configuration))
        changed = [name for name in recorded | wanted if recorded.get(name) != wanted.get(name)]
        if changed:
            details = "; ".join(
                f"{name} was {recorded.get(name)}, now {wanted.get(name)}" for name in changed[:4]
            )
            raise ActuoError(
                f"{self.path} holds a run with another configuration ({details}). Choose another --out, "
                f"adding --from {self.path} to go on from its weights."
            )


def _flatten(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, value
