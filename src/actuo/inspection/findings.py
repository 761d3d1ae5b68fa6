"""Runs every check over a dataset. No fault in one episode stops the checks of another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from actuo.data.checks.motion import Motion
from actuo.data.checks.problems import Problem, gravest_first, with_files
from actuo.data.checks.records import clock_drift, empty_instructions, is_empty, lost_columns
from actuo.data.dataset import Dataset, Episode
from actuo.data.declared import EMBODIMENT_FILE
from actuo.data.describe import describe
from actuo.embodiment import Embodiment, join_parts
from actuo.embodiment.files import embodiment_toml
from actuo.errors import ActuoError
from actuo.inspection.cameras import absent_cameras, watch_cameras
from actuo.inspection.columns import column_problems
from actuo.inspection.places import file_named_in
from actuo.progress import progress
from actuo.schema import to_plain


@dataclass(frozen=True)
class Findings:
    dataset: Dataset
    embodiment: Embodiment | None
    origin: str  # Of the embodiment: `given`, `carried` or `inferred`.
    fps: float | None
    camera_sizes: dict[str, list[tuple[int, int]]]  # Heights and widths; none where nothing was decoded.
    instructions: Counter[str]  # How many episodes have each.
    unread: list[str]  # What the dataset holds that Actuo passes over.
    problems: list[Problem]
    decoded: bool

    @property
    def splits(self) -> Counter[str]:
        return Counter(episode.split for episode in self.dataset.episodes)

    @property
    def unchecked(self) -> list[str]:
        """What was not looked at, so that its silence is not taken for health."""
        gaps = {
            "Pictures were not checked, as --quick decodes none.": self.dataset.cameras and not self.decoded,
            "States and actions were not checked for motion or repeats: that needs an embodiment.": (
                not self.embodiment
            ),
        }
        return [sentence for sentence, applies in gaps.items() if applies]

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return {
            "path": str(self.dataset.path),
            "format": self.dataset.format,
            "episodes": len(self.dataset.episodes),
            "frames": self.dataset.frames,
            "fps": self.fps,
            "splits": self.splits,
            "cameras": self.dataset.cameras,
            "camera_sizes": self.camera_sizes,
            "missing_cameras": self.dataset.missing_cameras,
            "instructions": dict(self.instructions.most_common()),
            "embodiment": to_plain(self.embodiment),
            "embodiment_origin": self.origin if self.embodiment else None,
            "embodiment_toml": embodiment_toml(self.embodiment) if self.embodiment else None,
            "unread": self.unread,
            "unchecked": self.unchecked,
            "problems": to_plain(self.problems),
        }


def inspect_dataset(
    dataset: Dataset, given: Embodiment | None = None, decode: bool = True, show_progress: bool = False
) -> Findings:
    problems: list[Problem] = []
    try:
        embodiment = describe(dataset, given)
    except ActuoError as error:
        embodiment = None
        problems.append(Problem("no_embodiment", None, None, str(error)))
    fps = dataset.fps or (given.fps if given else None) or (embodiment.fps if embodiment else None)

    readable, sound = [], []
    with progress("Tables", len(dataset.episodes), show=show_progress) as advance:
        for episode in dataset.episodes:
            try:
                found = list(_table_problems(dataset, episode, embodiment, fps))
            except ActuoError as error:
                file = file_named_in(str(error), dataset.path)
                problems.append(Problem("unreadable_episode", episode.index, None, str(error), file))
            else:
                problems += found
                readable.append(episode)
                if embodiment and _has_motion(episode, embodiment):
                    sound.append(episode)
            advance(1)
    motion = Motion(sound, embodiment) if embodiment else None
    problems += motion.problems() if motion else ()
    # The recorder, which is what stores an embodiment, writes "" throughout for a task that takes no prompt.
    carries_embodiment = (dataset.path / EMBODIMENT_FILE).is_file()
    if not carries_embodiment or any(any(episode.prompts) for episode in readable):
        problems += empty_instructions(readable)
    problems = [*with_files(problems, readable), *absent_cameras(dataset)]

    sizes: dict[str, set[tuple[int, int]]] = {key: set() for key in dataset.cameras}
    for footage in watch_cameras(dataset, motion, decode, show_progress):
        sizes[footage.key] |= footage.sizes
        problems += footage.problems
    return Findings(
        dataset,
        embodiment,
        "given" if given else "carried" if carries_embodiment else "inferred",
        fps,
        {key: sorted(found) for key, found in sizes.items()},
        Counter(text for e in readable for text in dict.fromkeys(e.prompts) if not is_empty(text)),
        sorted({phrase for episode in readable for phrase in episode.unread}),
        gravest_first(problems),
        decode,
    )


def _table_problems(
    dataset: Dataset, episode: Episode, embodiment: Embodiment | None, fps: float | None
) -> Iterator[Problem]:
    yield from column_problems(episode, embodiment)
    yield from clock_drift(episode, fps)
    for key in embodiment.widths if embodiment else episode.columns:
        yield from lost_columns(dataset, episode, key)


@np.errstate(over="ignore")
def _has_motion(episode: Episode, embodiment: Embodiment) -> bool:
    """Whether the state and the action are there as finite numbers."""
    try:
        values = {key: episode.vectors(key) for key in embodiment.widths}
    except ActuoError:
        return False
    fits = all(values[key].shape[1] == width for key, width in embodiment.widths.items())
    return fits and bool(np.isfinite(join_parts(embodiment.parts, values)).all())
