"""The state, actions and instructions of many episodes as flat arrays, checked before any training."""

from collections.abc import Sequence

import numpy as np

from actuo import rotations
from actuo.data.dataset import Episode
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
        numbers: dict[str, int] = {}
        self.prompt_numbers = np.array(
            [numbers.setdefault(p, len(numbers)) for e in episodes for p in e.prompts]
        )
        self.prompts = list(numbers)  # The distinct instructions.
        self.has_camera = np.array([_cameras_present(e, embodiment) for e in episodes], dtype=bool)

    def __len__(self) -> int:
        return int(self.ends[-1])

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.ends, rows, side="right")

    def past(self, rows: np.ndarray, history: int) -> np.ndarray:
        """[rows, history]: the rows up to each, oldest first, held at the episode's first."""
        return np.maximum(rows[:, None] + np.arange(1 - history, 1), self.starts[self.episode_of(rows), None])

    def future(self, rows: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """[rows, horizon] twice: the rows from each on, held at the episode's last, and which are real."""
        wanted = rows[:, None] + np.arange(horizon)
        ends = self.ends[self.episode_of(rows), None]
        return np.minimum(wanted, ends - 1), wanted < ends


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


def _cameras_present(episode: Episode, embodiment: Embodiment) -> list[bool]:
    for camera in embodiment.cameras:
        if camera.key not in episode.cameras and not camera.optional:
            raise ActuoError(
                f"Episode {episode.index} has no frames for camera {camera.key!r}. Leave it out with "
                f"--exclude {episode.index}, or set `optional = true` on the camera in the embodiment."
            )
    return [camera.key in episode.cameras for camera in embodiment.cameras]


def fingerprint(episode: Episode, embodiment: Embodiment) -> str:
    """Identifies an episode by its actions, whatever its format and whichever observations a policy uses."""
    return episode.fingerprint(list(dict.fromkeys(part.key for part in embodiment.action)))
