"""What every reader returns: episodes made of a table of columns and a frame source per camera."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from actuo.errors import ActuoError, choices_hint

# Readers put per-frame text under these keys, whatever the source calls it.
PROMPT = "prompt"
SUBTASK = "subtask"

MAX_EPISODE_FRAMES = 10_000_000


class FrameSource(ABC):
    """One camera's frames in one episode."""

    location: str  # Names the file, for messages.

    @abstractmethod
    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yields exactly frames start to stop - 1 as uint8 [H, W, 3], or raises ActuoError. Thread-safe."""

    @abstractmethod
    def content_key(self) -> str:
        """Hex digits that change whenever the frames would, and survive a copy or a move. Decodes nothing."""

    def check_range(self, start: int, stop: int, length: int) -> None:
        """Frames past an episode's end belong to the next episode in many formats."""
        if not 0 <= start <= stop <= length:
            raise ActuoError(f"{self.location} has {length} frames here, so not {start} to {stop - 1}.")


class Columns(dict[str, np.ndarray]):
    """An episode's columns, and why others were left out: a fault in an unused column blocks nothing."""

    def __init__(self, file: Path | None = None) -> None:
        super().__init__()
        self.left_out: dict[str, str] = {}  # By key, the message for whoever asks for it.
        self.unread: set[str] = set()  # Names what else the episode holds, such as "the depth camera 'd'".
        self.file = file  # That holds the columns.


class Episode:
    def __init__(
        self,
        index: int,
        length: int,
        load_columns: Callable[[], Mapping[str, np.ndarray]],
        cameras: Mapping[str, FrameSource],
        split: str = "train",
    ) -> None:
        if length > MAX_EPISODE_FRAMES:
            raise ActuoError(f"Episode {index} has {length:,} frames; the limit is {MAX_EPISODE_FRAMES:,}.")
        self.index = index  # The source's own number for the episode.
        self.cameras = cameras  # Only those that have frames in this episode.
        self.split = split  # Anything but "train" is never trained on.
        self._length = length
        self._load_columns = load_columns

    def __len__(self) -> int:
        return self._length

    @cached_property
    def columns(self) -> Mapping[str, np.ndarray]:
        """Everything but the images, [frames, ...] each, under the source's keys. Text has dtype object."""
        columns = self._load_columns()
        for key, values in columns.items():
            if len(values) != len(self):
                raise ActuoError(f"Episode {self.index} has {len(self)} frames but {len(values)} of {key!r}.")
        return columns

    @property
    def left_out(self) -> Mapping[str, str]:
        """The keys that are stored but unusable in this episode, each with the reason."""
        return self.columns.left_out if isinstance(self.columns, Columns) else {}

    @property
    def unread(self) -> set[str]:
        """What the source holds of this episode that its reader passes over, each as a phrase."""
        return self.columns.unread if isinstance(self.columns, Columns) else set()

    @property
    def file(self) -> Path | None:
        """The file, or zarr's folder, that holds the columns."""
        return self.columns.file if isinstance(self.columns, Columns) else None

    def vectors(self, key: str) -> np.ndarray:
        """A numeric column as float32 [frames, width]."""
        if key in self.left_out:
            raise ActuoError(f"Episode {self.index}, field {key!r}: {self.left_out[key]}")
        if key not in self.columns:
            raise ActuoError(f"Episode {self.index} has no {key!r}. {choices_hint(key, self.columns)}")
        values = self.columns[key]
        if values.dtype.kind not in "biuf":
            raise ActuoError(f"{key!r} in episode {self.index} does not hold rows of numbers.")
        return values.reshape(len(self), -1).astype(np.float32, copy=False)

    @property
    def prompts(self) -> Sequence[str]:
        """Each frame's instruction; empty where there is none."""
        return self.columns[PROMPT].tolist() if PROMPT in self.columns else [""] * len(self)

    def frame(self, index: int) -> dict[str, np.ndarray]:
        """One frame under the source's own keys, plus `prompt`. Images are uint8 [H, W, 3]."""
        if not -len(self) <= index < len(self):
            raise ActuoError(f"Episode {self.index} has {len(self)} frames, so there is no frame {index}.")
        index %= len(self)
        values = {key: column[index : index + 1].copy()[0] for key, column in self.columns.items()}
        for key, source in self.cameras.items():
            [values[key]] = source.read(index, index + 1)
        return values

    def fingerprint(self, keys: Sequence[str]) -> str:
        """Identifies the episode by the numbers under `keys`, in whatever file or format it is stored."""
        digest = hashlib.blake2b(digest_size=8)
        for key in keys:
            digest.update(self.vectors(key).tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Dataset:
    path: Path
    format: str
    episodes: Sequence[Episode]  # At least one.
    fps: float | None = None
    robot: str | None = None
    dimension_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # By key, where declared.
    declared_widths: Mapping[str, int] = field(default_factory=dict)  # Numbers a frame, by key.
    missing_cameras: tuple[str, ...] = ()  # Declared by the source, but without any file.
    privileged: tuple[str, ...] = ()  # Keys that the format reserves for what only a simulator knows.
    name: str = ""  # Of the folder, file or Hugging Face repository.

    def __post_init__(self) -> None:
        if not self.episodes:
            raise ActuoError(f"{self.path} holds no episodes.")

    def without(self, indices: Iterable[int]) -> "Dataset":
        """The dataset less the episodes of these numbers."""
        excluded = set(indices)
        for index in sorted(excluded - {episode.index for episode in self.episodes}):
            raise ActuoError(f"{self.path} has no episode {index} to exclude.")
        if len(excluded) == len(self.episodes):
            raise ActuoError(f"--exclude leaves no episode of {self.path}.")
        return replace(self, episodes=[episode for episode in self.episodes if episode.index not in excluded])

    @cached_property
    def cameras(self) -> tuple[str, ...]:
        """The keys of the cameras that have frames in at least one episode."""
        return tuple(dict.fromkeys(key for episode in self.episodes for key in episode.cameras))

    @property
    def frames(self) -> int:
        return sum(len(episode) for episode in self.episodes)
