"""A model with its codecs: NumPy in and out, in robot units."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from actuo.batch import Observation
from actuo.checkpoint import Manifest
from actuo.codec import Codec
from actuo.codec.reading import Readings, read_array
from actuo.codec.running import Running, read_running
from actuo.embodiment import Embodiment
from actuo.engine import Engine
from actuo.errors import ActuoError
from actuo.interface import Policy, answered, blank_observation, check_is_mapping
from actuo.schema import to_plain


@dataclass(frozen=True)
class Request:
    """One caller's observation, checked and in model space."""

    codec: Codec
    state: np.ndarray  # [1, state size] in robot units, which relative actions start from.
    observation: Observation
    noise: np.ndarray  # [draws, H, A]
    running: Running | None
    prepare_s: float

    def decode(self, chunk: np.ndarray) -> np.ndarray | None:
        """[H, A] to robot units, or None if it is not finite."""
        if not np.isfinite(chunk).all():
            return None
        if self.running is None:
            return self.codec.decode_actions(chunk[None], self.state)[0]
        assert self.observation.previous is not None
        committed = self.running.committed
        # In model space too, so that angles and rotations go on from the committed ones without a jump.
        chunk = np.concatenate([self.observation.previous[0, : len(committed)], chunk[len(committed) :]])
        return np.concatenate(
            [committed, self.codec.decode_actions(chunk[None], self.state)[0, len(committed) :]]
        )


class LocalPolicy(Policy):
    def __init__(self, manifest: Manifest, engine: Engine, embodiment: str | None = None) -> None:
        self._engine, model = engine, engine.model
        self._codecs = {codec.embodiment.name: codec for codec in manifest.codecs}
        if embodiment is not None:
            self._codecs = {embodiment: self._named(embodiment)}
        shapes = manifest.shapes
        embodiments = {name: to_plain(codec.embodiment) for name, codec in self._codecs.items()}
        self.metadata = {
            "family": manifest.family,
            "history": shapes.history,
            "horizon": shapes.horizon,
            "execute": manifest.execute,
            "image_size": shapes.image_size,
            "instruction": shapes.instruction,
            "noise_shape": [shapes.horizon, shapes.action],
            "max_committed": 0 if model.max_committed is None else model.max_committed or shapes.horizon - 1,
            "continuation": None
            if model.max_committed is None
            else "trained"
            if model.max_committed
            else "guided",
            "embodiment": next(iter(embodiments.values())) if len(embodiments) == 1 else None,
            "embodiments": embodiments,
            "trained_on": " ".join(manifest.trained_on),
            "excluded": " ".join(manifest.excluded),
        }

    def infer(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> dict[str, Any]:
        return answered(self.infer_prepared([self.prepare(observation, seed=seed, noise=noise)])[0])

    def prepare(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> Request:
        began = time.perf_counter()
        draws = self._draw_noise(seed, noise)
        codec, readings = self._read(observation)
        encoded, state = codec.encode(readings), readings.state[:, -1]
        running = read_running(observation, codec, self.metadata["max_committed"])
        if running is not None:
            previous, weights = running.encode(codec, state)
            encoded = replace(encoded, previous=previous, previous_weights=weights)
        return Request(codec, state, encoded, draws, running, time.perf_counter() - began)

    def infer_prepared(self, requests: Sequence[Request]) -> list[dict[str, Any] | ActuoError]:
        began = time.perf_counter() - sum(request.prepare_s for request in requests)
        encoded = Observation.concatenate([request.observation for request in requests])
        chunks = self._engine.sample(encoded, torch.from_numpy(np.stack([r.noise for r in requests])))
        actions = [request.decode(chunk) for request, chunk in zip(requests, chunks.numpy(), strict=True)]
        elapsed_ms = 1000 * (time.perf_counter() - began)
        return [
            ActuoError("The model gave actions that are not finite. Check the observation's units.")
            if chunk is None
            else {"actions": chunk, "policy_timing": {"infer_ms": elapsed_ms}}
            for chunk in actions
        ]

    def warm_up(self, max_batch: int = 1) -> None:
        for name, codec in self._codecs.items():
            shapes = codec.shapes
            blank = blank_observation(codec.embodiment, shapes.history, shapes.image_size)
            request = self.prepare(blank | {"embodiment": name}, seed=0)
            self._engine.warm_up(request.observation, torch.from_numpy(request.noise[None]), max_batch)
            self.infer_prepared([request])

    def _named(self, name: object) -> Codec:
        if not isinstance(name, str) or name not in self._codecs:
            raise ActuoError(f"This policy drives {', '.join(self._codecs)}, not the embodiment {name!r}.")
        return self._codecs[name]

    def _read(self, observation: Mapping[str, Any]) -> tuple[Codec, Readings]:
        """As the observation's `embodiment`, or else as the one robot whose keys and shapes it has."""
        check_is_mapping(observation)
        name = observation.get("embodiment")
        if name is None and len(self._codecs) > 1:
            return self._recognise(observation)
        codec = next(iter(self._codecs.values())) if name is None else self._named(name)
        return codec, codec.read(observation)

    def _recognise(self, observation: Mapping[str, Any]) -> tuple[Codec, Readings]:
        fitting, faults = [], []
        for name, codec in self._codecs.items():
            try:
                fitting.append((codec, codec.read(observation)))
            except ActuoError as error:
                faults.append(f"As {name}: {error}")
        if not fitting:
            raise ActuoError(f"The observation fits none of this policy's robots. {' '.join(faults)}")
        codec, readings = fitting[0]
        # Were its keys part of another robot's, this could be that robot with one key lost or misspelt.
        covering = sum(_covers(other.embodiment, codec.embodiment) for other in self._codecs.values())
        if len(fitting) > 1 or covering > 1:
            names = ", ".join(self._codecs)
            raise ActuoError(f"The observation fits several robots. Set its 'embodiment' to one of {names}.")
        return codec, readings

    def _draw_noise(self, seed: int | None, start: np.ndarray | None = None) -> np.ndarray:
        """[draws, H, A], made on the host so that a seed means the same on every device."""
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ActuoError(f"The seed must be a whole number from 0 up, not {seed!r}.")
        shape = tuple(self.metadata["noise_shape"])
        # Given noise alone fixes the result too, though DDPM draws more along the way.
        generator = np.random.default_rng(0 if seed is None and start is not None else seed)
        noise = generator.standard_normal((self._engine.model.noise_draws, *shape), dtype=np.float32)
        if start is not None:
            start = read_array({"noise": start}, "noise")
            if start.shape != shape or start.dtype.kind not in "iuf" or not np.isfinite(start).all():
                raise ActuoError(f"The noise must be finite numbers of shape {shape}, not {start.shape}.")
            noise[0] = start
        return noise


def _covers(whole: Embodiment, part: Embodiment) -> bool:
    """Whether an observation of `whole` has every key that `part` needs, at the same widths."""
    cameras = {camera.key for camera in part.cameras if not camera.optional}
    same_state = all(whole.widths.get(item.key) == part.widths[item.key] for item in part.state)
    return same_state and cameras <= set(whole.observation_keys)
