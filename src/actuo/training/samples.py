"""Frames and image-text examples as training samples."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from actuo.batch import Batch, Exchange
from actuo.codec import Codec
from actuo.codec.language import Language, Prompter, pack
from actuo.codec.reading import Readings
from actuo.data.frame_store import FrameStore
from actuo.data.image_text import Box, FittedPicture, ImageTextFile
from actuo.data.table import Table
from actuo.embodiment import Camera

# How often an optional camera is hidden, so that the model learns to do without it.
_CAMERA_DROPOUT = 0.2
# How often a sample's motion is shrunk towards standstill. Demonstrators seldom stop on their way, so a model
# that only saw them as they moved would not know how to set off again, and would dither where it halted.
_SLOWED_SHARE = 0.25
# A running robot's subtask is refreshed less often than its actions, so some samples get that of an earlier
# moment. Near a change of subtask they go on as demonstrated, or the levels might each wait for the other.
# Beyond that margin they hold still, and do not guess at a subtask that they have not been given.
_MISTIMED_SHARE, _LATE_S, _MARGIN_S = 0.4, 1.2, 0.25
_CACHED_PICTURE_BYTES = 256 << 20
BOX_LABEL = "target"

Advance = Callable[[int], None]


class Frames:
    """What a codec's robot senses at each row of a table."""

    def __init__(self, table: Table, codec: Codec, advance: Advance = lambda _: None) -> None:
        """`advance` is told how many more frames are ready."""
        self.table = table
        self._codec = codec
        cameras = codec.embodiment.cameras
        self._stores = [FrameStore(table.episodes, c.key, codec.shapes.frame, advance) for c in cameras]
        self._kept: np.ndarray | None = None  # uint8 [rows, cameras, P, P, 3]
        self._present = np.array([[c.key in e.cameras for c in cameras] for e in table.episodes], dtype=bool)
        self._dropout = _CAMERA_DROPOUT * np.array([camera.optional for camera in cameras], dtype=bool)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def streams(self) -> bool:
        return any(store.streams for store in self._stores)

    @property
    def image_bytes(self) -> int:
        return len(self) * len(self._stores) * math.prod(self._codec.shapes.frame.size) * 3

    def keep_images(self) -> None:
        """In memory, where a batch's are one copy. From the cache they are a file read for each sample."""
        self._kept = self._images(np.arange(len(self))[:, None])[:, 0]

    def _readings(self, rows: np.ndarray, texts: list[str], generator: np.random.Generator) -> Readings:
        past = self.table.past(rows, self._codec.shapes.history)
        has_camera = self._present[self.table.episode_of(rows)]
        has_camera &= generator.random(has_camera.shape) >= self._dropout
        return Readings(self.table.state[past], self._images(past), has_camera, texts)

    def _fitted_boxes(self, camera: Camera) -> np.ndarray:
        """float32 [rows, 4]: the camera's `box` on the square that a frame is fitted to. Zeros for none."""
        assert camera.box
        table, boxes = self.table, self.table.boxes(camera.box)
        sizes: dict[str, tuple[int, ...]] = {}  # Height and width, by file.
        for episode, start, end in zip(table.episodes, table.starts, table.ends, strict=True):
            if source := episode.cameras.get(camera.key):
                if source.location not in sizes:
                    [frame] = source.read(0, 1)
                    sizes[source.location] = frame.shape[:2]
                (height, width), own = sizes[source.location], boxes[start:end]
                shares = np.array([width, height] * 2) / max(height, width)
                own[:] = (0.5 + (own - 0.5) * shares) * own.any(axis=1, keepdims=True)
        return boxes

    def _images(self, rows: np.ndarray) -> np.ndarray:
        """Rows [B, T] to uint8 [B, T, cameras, P, P, 3]."""
        if self._kept is not None:
            return self._kept.take(rows, axis=0)
        if len(self._stores) == 1:  # A copy into fresh memory would cost more than reading the frames.
            return self._stores[0].take(rows)[:, :, None]
        images = np.empty((*rows.shape, len(self._stores), *self._codec.shapes.frame.size, 3), np.uint8)
        for slot, store in enumerate(self._stores):
            images[:, :, slot] = store.take(rows)
        return images


class Samples(Frames):
    """Observations, with the chunks that followed."""

    def __init__(
        self,
        table: Table,
        codec: Codec,
        advance: Advance = lambda _: None,
        prompter: Prompter | None = None,
        spell_every: int = 1,
    ) -> None:
        """Where chunks are learned as tokens, one sample in `spell_every` has them."""
        super().__init__(table, codec, advance)
        self._spell_every = spell_every
        self._prompter, self._language = prompter, prompter if isinstance(prompter, Language) else None
        self._points = self._box_centres() if codec.boxed_camera else None

    def batch(self, rows: np.ndarray, generator: np.random.Generator) -> Batch:
        table, codec, language = self.table, self._codec, self._language
        texts, (actions, real, rest) = table.prompts_at(rows), codec.targets(table, rows)
        if language is not None and language.wording.subtasks:
            texts, done = self._subtasks(rows, generator)
            waiting = codec.rest_after(actions[:, 0])
            actions[done], rest[done], real[done] = waiting[done, None], waiting[done], True
        observation = codec.encode(self._readings(rows, texts, generator), self._prompter)
        if codec.motion is not None:
            chosen, speed = torch.from_numpy(generator.random((2, len(rows), 1, 1), dtype=np.float32))
            observation.state[:, :-1] *= torch.where(chosen < _SLOWED_SHARE, speed.square(), 1)
        batch = Batch(observation, actions, real, rest, *codec.encode_labels(table.labels[rows]))
        if self._points is not None:
            batch = replace(batch, points=torch.from_numpy(self._points[rows]))
        if language is None or not language.wording.action_tokens:
            return batch
        ends = rows + codec.shapes.horizon >= table.ends[table.episode_of(rows)]
        chosen = slice(None, None, self._spell_every)
        spelt = language.spell(codec.unpadded(actions, real, rest)[chosen], ends[chosen])
        tokens = spelt.new_zeros(len(rows), spelt.shape[1])
        tokens[chosen] = spelt
        return replace(batch, tokens=tokens)

    def _box_centres(self) -> np.ndarray:
        """float32 [rows, C, 2], on the squares that frames are fitted to. Zeros for none."""
        centres = np.zeros((len(self.table), self._codec.shapes.cameras, 2), np.float32)
        for camera, slot in zip(self._codec.embodiment.cameras, self._codec.slots, strict=True):
            if camera.box:
                boxes = self._fitted_boxes(camera)
                centres[:, slot] = (boxes[:, :2] + boxes[:, 2:]) / 2
        return centres

    def _subtasks(self, rows: np.ndarray, generator: np.random.Generator) -> tuple[list[str], torch.Tensor]:
        """Each row's subtask, some of them mistimed, and whether it is plainly done."""
        table, episodes = self.table, self.table.episode_of(rows)

        def subtasks(seconds: np.ndarray | float) -> np.ndarray:
            shifted = rows + np.rint(seconds * (self._codec.embodiment.fps or 0)).astype(int)
            return np.array(table.subtasks_at(shifted.clip(table.starts[episodes], table.ends[episodes] - 1)))

        mistimed = generator.random(len(rows)) < _MISTIMED_SHARE
        shifts = generator.uniform(-_LATE_S, _MARGIN_S, len(rows)) * mistimed
        given = subtasks(shifts)
        done = (shifts < -_MARGIN_S) & (given != subtasks(-_MARGIN_S)) & (given != subtasks(0))
        return given.tolist(), torch.from_numpy(done)


class SubtaskSamples(Frames):
    """Observations under their task, answered with the target's box and the subtask."""

    def __init__(self, table: Table, codec: Codec, advance: Advance, language: Language) -> None:
        super().__init__(table, codec, advance)
        self._language = language
        camera = codec.boxed_camera
        self._boxes = self._fitted_boxes(camera).clip(0, 1) if camera else np.zeros((len(table), 4))

    def batch(self, rows: np.ndarray, generator: np.random.Generator) -> Exchange:
        readings = self._readings(rows, self.table.prompts_at(rows), generator)
        boxes = [[Box(BOX_LABEL, *edges)] if any(edges) else [] for edges in self._boxes[rows].tolist()]
        answers = (
            self._language.vocabulary.answer(subtask, box)
            for subtask, box in zip(self.table.subtasks_at(rows), boxes, strict=True)
        )
        return Exchange(self._codec.encode(readings, self._language, "Subtask"), pack(answers))


class TextSamples:
    streams = False

    def __init__(self, file: ImageTextFile, size: int, language: Language) -> None:
        self._file, self._size, self._language = file, size, language
        self._read = lru_cache(maxsize=_CACHED_PICTURE_BYTES // (3 * size * size))(FittedPicture.read)

    def __len__(self) -> int:
        return len(self._file)

    def batch(self, rows: np.ndarray, generator: np.random.Generator) -> Exchange:
        loaded = (self._file.load(row, self._size, self._read) for row in rows.tolist())
        pictures, examples = zip(*loaded, strict=True)
        observation = self._language.asking(np.stack(pictures), [example.prompt for example in examples])
        answers = (self._language.vocabulary.answer(example.answer, example.boxes) for example in examples)
        return Exchange(observation, pack(answers))
