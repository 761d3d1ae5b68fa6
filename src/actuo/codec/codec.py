"""The codec of one embodiment: geometry, then scaling, then padding to the model's shapes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from actuo.batch import CONTROL_MODES, MAX_EMBODIMENTS, Observation, Shapes
from actuo.codec import geometry
from actuo.codec.language import Level, Prompter
from actuo.codec.reading import Readings, read_observation
from actuo.codec.statistics import Scaling, Statistics
from actuo.codec.text import tokenise
from actuo.data.table import Table
from actuo.embodiment import Camera, Embodiment
from actuo.errors import ActuoError

_FIT_ROWS = 2_000_000  # Roughly how many relative actions their statistics are fitted to.
_BLOCK_ROWS = 50_000  # And how many of them are worked out at once.


@dataclass(frozen=True)
class Codec:
    embodiment: Embodiment
    shapes: Shapes
    scaling: Scaling
    state: Statistics  # Both are of features: after angles, rotations and relative actions are dealt with.
    actions: Statistics
    middle: tuple[float, ...]  # Of each action dimension's range, in robot units.
    slots: tuple[int, ...]  # The model's camera that each of the robot's feeds.
    # With standard scaling, earlier frames are given as differences from the newest, on a scale of their own.
    # As plain frames they would be near-copies of it, with the motion lost in their last digits.
    motion: Statistics | None = None
    tag: int = 0  # The number by which the model knows this embodiment.
    needs_prompt: bool = False  # Every training frame had an instruction, and the model reads them.
    labels: Statistics | None = None
    has_subtasks: bool = False  # Some training frames were labelled with one.
    imported: bool = False  # Then `mean` and `std` are the source's centre and scale, and nothing is clipped.

    def __post_init__(self) -> None:
        for name, statistics, width, room in (
            ("state", self.state, geometry.state_width(self.embodiment), self.shapes.state),
            ("motion", self.motion or self.state, geometry.state_width(self.embodiment), self.shapes.state),
            ("action", self.actions, geometry.action_width(self.embodiment), self.shapes.action),
        ):
            if not len(statistics.mean) == width <= room:
                raise ActuoError(
                    f"Embodiment {self.embodiment.name!r} has {width} {name} features, but there are "
                    f"statistics for {len(statistics.mean)} and the model takes {room}."
                )
        cameras = len(set(self.slots) & set(range(self.shapes.cameras)))
        if not cameras == len(self.slots) == len(self.embodiment.cameras):
            raise ActuoError(f"Each camera of {self.embodiment.name!r} needs a slot of its own in the model.")
        if len(self.middle) != len(self.embodiment.action_names) or not 0 <= self.tag < MAX_EMBODIMENTS:
            raise ActuoError(f"The action range or the tag of {self.embodiment.name!r} does not fit.")

    @staticmethod
    def fit(
        table: Table,
        embodiment: Embodiment,
        shapes: Shapes,
        scaling: Scaling,
        tag: int = 0,
        slots: tuple[int, ...] | None = None,
    ) -> "Codec":
        """Pools the statistics over every frame of `table`. No image is read."""
        horizon = shapes.horizon if geometry.is_relative(embodiment) else 1
        state = geometry.state_features(embodiment, table.state)
        motion = None
        if (
            scaling == "standard"
            and shapes.history > 1
            and shapes.framing is None
            and not embodiment.conventions
        ):
            motion = Statistics.of(state[table.past(np.arange(len(table)), shapes.history)[:, 0]] - state)
        return Codec(
            embodiment,
            shapes,
            scaling,
            Statistics.of(state),
            Statistics.of_columns(_action_columns(table, embodiment, horizon)),
            middle=tuple(((table.actions.min(axis=0) + table.actions.max(axis=0)) / 2).tolist()),
            slots=tuple(range(len(embodiment.cameras))) if slots is None else slots,
            motion=motion,
            tag=tag,
            needs_prompt=shapes.instruction and all(prompt.strip() for prompt in table.prompts),
            labels=Statistics.of(table.labels) if embodiment.labels else None,
            has_subtasks=any(table.subtasks),
        )

    def through(self, cameras: Sequence[str], image_size: int | None = None) -> "Codec":
        """For a model's level that sees only the cameras so named. A robot with none of them keeps all."""
        pairs = list(zip(self.embodiment.cameras, self.slots, strict=True))
        pairs = [(camera, slot) for camera, slot in pairs if camera.name in cameras] or pairs
        resized = image_size != self.shapes.image_size
        return replace(
            self,
            embodiment=replace(self.embodiment, cameras=tuple(camera for camera, _ in pairs)),
            shapes=replace(self.shapes, image_size=image_size, framing=None)
            if image_size and resized
            else self.shapes,
            slots=tuple(slot for _, slot in pairs),
        )

    @property
    def boxed_camera(self) -> Camera | None:
        """The camera in which the box that goes with a subtask lies."""
        return next((camera for camera in self.embodiment.cameras if camera.box), None)

    def read(self, observation: Mapping[str, Any]) -> Readings:
        """Checks a caller's observation, which has the training data's keys."""
        readings = read_observation(observation, self.embodiment, self.shapes)
        if self.needs_prompt and not readings.prompts[0].strip():
            raise ActuoError(
                "This policy follows instructions: give the observation a 'prompt' (or --prompt)."
            )
        return readings

    def encode(
        self, readings: Readings, prompter: Prompter | None = None, level: Level = "Action"
    ) -> Observation:
        """Without a `prompter`, prompts become bytes."""
        centre, scale = self._state_scaling
        features = geometry.state_features(self.embodiment, readings.state)
        state = (features - centre) / scale
        if self.motion is not None:
            state[:, :-1] = (features[:, :-1] - features[:, -1:]) / self._motion_scale
        count, shapes = len(state), self.shapes
        reads_bytes = shapes.instruction and prompter is None
        arrays = {
            "state": _pad(state.astype(np.float32), shapes.state),
            "state_mask": _pad(np.ones((count, len(centre)), dtype=bool), shapes.state),
            "images": self._in_slots(readings.images, axis=2),
            "camera_mask": self._in_slots(readings.has_camera, axis=1),
            "prompt": tokenise(readings.prompts) if reads_bytes else np.zeros((count, 0), np.int64),
            "tags": np.full((count, 2), [self.tag, CONTROL_MODES.index(self.embodiment.control_mode)]),
            "action_mask": _pad(np.ones((count, len(self.actions.mean)), dtype=bool), shapes.action),
        }
        observation = Observation(**{name: torch.from_numpy(array) for name, array in arrays.items()})
        return observation if prompter is None else prompter.prompted(observation, readings.prompts, level)

    def encode_actions(self, actions: np.ndarray, state: np.ndarray) -> torch.Tensor:
        """Chunks [B, H, action size] that begin at `state` [B, state size], to model space [B, H, A]."""
        centre, scale = self._action_scaling
        scaled = (geometry.action_features(self.embodiment, actions, state) - centre) / scale
        return torch.from_numpy(_pad(scaled.astype(np.float32), self.shapes.action))

    def targets(self, table: Table, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The `actions`, `step_mask` and `rest` of a batch of these rows."""
        future, real = table.future(rows, self.shapes.horizon)
        actions = self.encode_actions(table.actions[future], table.state[rows])
        return actions, torch.from_numpy(real), self.rest_after(actions[:, -1])

    def unpadded(self, actions: torch.Tensor, step_mask: torch.Tensor, rest: torch.Tensor) -> np.ndarray:
        """Targets as chunks [B, H, this robot's features], which rest once the episode is over."""
        return actions.where(step_mask[..., None], rest[:, None])[..., : len(self.actions.mean)].numpy()

    def encode_labels(self, labels: np.ndarray) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        """[B, the robot's labels] to model space, and which of the model's labels they are."""
        if not self.shapes.labels:
            return None, None
        centre, scale = self.labels.centre_and_scale("standard") if self.labels else (0.0, 1.0)
        scaled, mask = ((labels - centre) / scale).astype(np.float32), np.ones(labels.shape, dtype=bool)
        return torch.from_numpy(_pad(scaled, self.shapes.labels)), torch.from_numpy(
            _pad(mask, self.shapes.labels)
        )

    def rest_after(self, last: torch.Tensor) -> torch.Tensor:
        """The actions [B, A] that hold still after `last` [B, A]: targets stay, and motions become zero."""
        centre, scale = self._action_scaling
        zero = (np.clip(0, self.actions.min, self.actions.max) - centre) / scale
        moves = _pad(geometry.motion_features(self.embodiment), self.shapes.action)
        return torch.from_numpy(np.where(moves, _pad(zero.astype(np.float32), len(moves)), last.numpy()))

    def decode_actions(self, chunks: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The inverse of `encode_actions`, with each feature kept within the range seen in training."""
        centre, scale = self._action_scaling
        features = chunks[..., : len(centre)] * scale + centre
        if not self.imported:
            features = np.clip(features, self.actions.min, self.actions.max)
        actions = geometry.actions_from_features(self.embodiment, features, state, np.array(self.middle))
        return actions.astype(np.float32)

    def _in_slots(self, array: np.ndarray, axis: int) -> np.ndarray:
        """From the robot's cameras along `axis` to the model's, with zeros for those that it lacks."""
        if self.slots == tuple(range(self.shapes.cameras)):
            return array
        placed = np.zeros((*array.shape[:axis], self.shapes.cameras, *array.shape[axis + 1 :]), array.dtype)
        np.moveaxis(placed, axis, 0)[list(self.slots)] = np.moveaxis(array, axis, 0)
        return placed

    @cached_property
    def _state_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        return self.state.centre_and_scale(None if self.imported else self.scaling)

    @cached_property
    def _motion_scale(self) -> np.ndarray:
        assert self.motion is not None
        return self.motion.centre_and_scale(self.scaling)[1]

    @cached_property
    def _action_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        return self.actions.centre_and_scale(None if self.imported else self.scaling)


def _action_columns(table: Table, embodiment: Embodiment, horizon: int) -> Iterator[np.ndarray]:
    """Each action feature's values over the table's chunks. Only one part's are held at a time."""

    def parts_of(rows: np.ndarray) -> Iterator[np.ndarray]:
        future, real = table.future(rows, horizon)
        frames, steps = table.actions[rows[0] : future.max() + 1], future - rows[0]
        for features in geometry.action_features_by_part(embodiment, frames, table.state[rows], steps):
            yield features[real]

    # Chunks that start at most a horizon apart still cover every action.
    stride = min(horizon, 1 + len(table) * horizon // _FIT_ROWS)
    starts = np.union1d(np.arange(0, len(table), stride), table.starts)
    blocks = np.array_split(starts, math.ceil(len(starts) * horizon / _BLOCK_ROWS))
    for of_part in zip(*map(parts_of, blocks), strict=True):
        for feature in range(of_part[0].shape[1]):
            yield np.concatenate([block[:, feature] for block in of_part])


def _pad(array: np.ndarray, size: int) -> np.ndarray:
    """With zeros, along the last axis."""
    if array.shape[-1] == size:
        return array
    padded = np.zeros((*array.shape[:-1], size), array.dtype)  # `np.pad` takes ten times as long.
    padded[..., : array.shape[-1]] = array
    return padded
