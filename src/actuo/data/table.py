"""The state, actions and instructions of many episodes as flat arrays, checked before any training."""

from collections.abc import Iterable, Sequence

import numpy as np

from actuo import rotations
from actuo.data.dataset import SUBTASK, Episode
from actuo.embodiment import Embodiment, Part, join_parts, split_parts
from actuo.errors import ActuoError


class Table:
    """Row r is one frame; rows run through `episodes` in order."""

    def __init__(self, episodes: Sequence[Episode], embodiment: Embodiment) -> None:
        self.episodes = episodes
        lengths = np.array([len(episode) for episode in episodes])
        self.ends = lengths.cumsum()
        self.starts = self.ends - lengths
        self.state = np.concatenate([_joined(e, embodiment.state, embodiment) for e in episodes])
        self.actions = np.concatenate([_joined(e, embodiment.action, embodiment) for e in episodes])
        self.labels = np.concatenate([_joined(e, embodiment.labels, embodiment) for e in episodes])
        self.prompts, self.prompt_numbers = _numbered(prompt for e in episodes for prompt in e.prompts)
        self.subtasks, self.subtask_numbers = _numbered(text for e in episodes for text in _subtasks(e))
        for episode in episodes:
            _check_cameras(episode, embodiment)

    def __len__(self) -> int:
        return int(self.ends[-1])

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.ends, rows, side="right")

    def prompts_at(self, rows: np.ndarray) -> list[str]:
        return [self.prompts[number] for number in self.prompt_numbers[rows].tolist()]

    def subtasks_at(self, rows: np.ndarray) -> list[str]:
        """A frame without one has its task as its subtask."""
        pairs = zip(self.subtask_numbers[rows].tolist(), self.prompts_at(rows), strict=True)
        return [self.subtasks[number] or prompt for number, prompt in pairs]

    def boxes(self, key: str) -> np.ndarray:
        """float32 [rows, 4] from a camera's `box`; zeros where there is none."""
        return np.concatenate([_boxes(episode, key) for episode in self.episodes])

    def past(self, rows: np.ndarray, history: int) -> np.ndarray:
        """[rows, history]: the rows up to each, oldest first, held at the episode's first."""
        return np.maximum(rows[:, None] + np.arange(1 - history, 1), self.starts[self.episode_of(rows), None])

    def future(self, rows: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """[rows, horizon] twice: the rows from each on, held at the episode's last, and which are real."""
        wanted = rows[:, None] + np.arange(horizon)
        ends = self.ends[self.episode_of(rows), None]
        return np.minimum(wanted, ends - 1), wanted < ends


def _numbered(texts: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each one's place among them."""
    numbers: dict[str, int] = {}
    places = np.array([numbers.setdefault(text, len(numbers)) for text in texts])
    return list(numbers), places


def _subtasks(episode: Episode) -> list[str]:
    """Empty where a frame has none."""
    column = episode.columns.get(SUBTASK)
    if column is None or column.dtype.kind not in "OU":
        return [""] * len(episode)
    return [text.strip() if isinstance(text, str) else "" for text in column.tolist()]


def _boxes(episode: Episode, key: str) -> np.ndarray:
    boxes = episode.vectors(key)
    if boxes.shape[1] != 4 or not ((boxes >= -0.01) & (boxes <= 1.01)).all():
        raise ActuoError(
            f"Episode {episode.index}, field {key!r}: a camera's `box` is left, top, right and bottom, as "
            "fractions of the frame from 0 to 1."
        )
    return boxes


def _joined(episode: Episode, parts: tuple[Part, ...], embodiment: Embodiment) -> np.ndarray:
    """float32 [frames, total size of the parts]."""
    if not parts:
        return np.zeros((len(episode), 0), dtype=np.float32)
    values = {part.key: episode.vectors(part.key) for part in parts}
    for key, column in values.items():
        if column.shape[1] != embodiment.widths[key]:
            raise ActuoError(
                f"{key!r} has {column.shape[1]} columns in episode {episode.index}, "
                f"but {embodiment.widths[key]} in the first episode."
            )
    joined = join_parts(parts, values)
    for part, columns in split_parts(parts, joined):
        where = f"Episode {episode.index}, field {part.key!r}"
        file = f" (in {episode.file})" if episode.file else ""
        for frame, column in np.argwhere(~np.isfinite(columns))[:1]:
            raise ActuoError(
                f"{where}: {part.dimensions[column]} is {columns[frame, column]} at frame {frame}{file}. "
                f"Repair the episode, or leave it out with --exclude {episode.index}."
            )
        if part.rotation and not (valid := rotations.is_valid(columns, part.rotation)).all():
            raise ActuoError(
                f"{where}: {part.name} is no {part.rotation} rotation at frame {valid.argmin()}."
            )
    return joined


def _check_cameras(episode: Episode, embodiment: Embodiment) -> None:
    for camera in embodiment.cameras:
        if camera.key not in episode.cameras and not camera.optional:
            raise ActuoError(
                f"Episode {episode.index} has no frames for camera {camera.key!r}. Leave it out with "
                f"--exclude {episode.index}, or set `optional = true` on the camera in the embodiment."
            )


def fingerprint(episode: Episode, embodiment: Embodiment) -> str:
    """Identifies an episode by its actions, whatever its format and whichever observations a policy uses."""
    return episode.fingerprint(list(dict.fromkeys(part.key for part in embodiment.action)))
