"""Records demonstrations frame by frame."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

from actuo.data.dataset import PROMPT, SUBTASK
from actuo.data.recording.encoder import VideoEncoder, is_lossless, video_info
from actuo.data.recording.features import (
    VIDEO,
    Feature,
    check_embodiment,
    checked_text,
    checked_values,
    dimension_names,
)
from actuo.data.recording.folder import SUMMARIES, Folder
from actuo.data.recording.journal import Journal, contents, has_unfinished_commit, writing_to
from actuo.data.recording.take import Take
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.schema import from_plain, to_plain

logger = logging.getLogger(__name__)

MIN_FPS, MAX_FPS = 0.01, 5000  # Faster frames would lie within LeRobot's tolerance of each other.


class Recorder:
    """Writes a LeRobot v3.0 dataset, or continues one that it wrote. Call it from one thread at a time.

    Args:
        path: A new or empty folder, or an earlier recording.
        fps: Frames per second. Defaults to the embodiment's, or the earlier recording's.
        embodiment: Names the dimensions and the robot, and is stored with the data.
        robot: The robot's type. Defaults to the embodiment's name.
        names: Names of the dimensions, by key, where the embodiment gives none.
        lossless: Keep every pixel exactly, in larger files.
        allow_nan: Accept NaN and infinite values; the statistics leave them out.
    """

    def __init__(
        self,
        path: str | Path,
        fps: float | None = None,
        embodiment: Embodiment | None = None,
        robot: str | None = None,
        *,
        names: Mapping[str, Sequence[str]] | None = None,
        lossless: bool = False,
        allow_nan: bool = False,
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self._embodiment = embodiment
        self._names = names or {}
        self._lossless = lossless
        self._allow_nan = allow_nan
        self._take: Take | None = None
        self._closed = False
        fps = _rate(fps, embodiment)
        with writing_to(self.path):
            # A first episode that a crash left half in place has a plan to finish it.
            ours = (self.path / SUMMARIES).exists() or has_unfinished_commit(self.path)
            if not ours and contents(self.path):
                raise ActuoError(
                    f"{self.path} holds something that this recorder did not write. Use a new or empty "
                    "folder; to add to a dataset, record to a copy made with `actuo convert`."
                )
        if fps is None and not ours:
            raise ActuoError("A new recording needs `fps`: the number of frames per second.")
        robot = robot or (embodiment.name if embodiment else None)
        self._folder = Folder.empty(fps or 0, robot, to_plain(embodiment))
        self._journal = Journal(self.path)
        try:
            self._recover()
            self._check_continuation(fps, robot)
        except BaseException:
            self._journal.close()
            raise

    @property
    def episodes(self) -> int:
        """How many are saved, counting those from before this recorder was opened."""
        return self._folder.episodes

    def add(self, frame: Mapping[str, Any]) -> None:
        """Appends a copy of `frame` to the episode. A frame that is refused leaves the episode as it was.

        The first frame fixes the keys, shapes and types; uint8 [H, W, 3] becomes video. The texts `prompt`
        and `subtask` are optional, and each holds until the episode ends or another is given.
        """
        self._check_usable()
        if not isinstance(frame, Mapping):
            raise ActuoError(f"A frame is a dict of keys and values, not {type(frame).__name__}.")
        given = dict(frame)
        texts = {key: given.pop(key, None) for key in (PROMPT, SUBTASK)}
        prompt, subtask = (text if text is None else checked_text(key, text) for key, text in texts.items())
        if subtask and self.episodes and not self._folder.has_subtasks:
            raise ActuoError(
                "This recording has no subtasks, as its first episode had none. Record to another folder, "
                "and give `subtask` (it may be '') in the first episode."
            )
        features = self._take.features if self._take else self._folder.features or self._features_of(given)
        values = checked_values(features, given, self._allow_nan)
        with self._writing_episode():
            if self._take is None:
                self._take = self._start(features)
            self._take.add(values, prompt, subtask)

    def save_episode(self, split: str = "train") -> int:
        """Ends the episode and gives its index. Once this returns, the episode is on disk for good."""
        self._check_usable()
        if not self._take:
            raise ActuoError("There is no episode to save: `add` a frame first.")
        take, folder = self._take, self._folder
        folder.splits_with(checked_text("split", split))
        if not folder.episodes:
            entries = {key: self._entry(key, feature) for key, feature in take.features.items()}
            folder = folder.declaring(entries, subtasks=take.subtasks[-1] is not None)
        with self._writing_episode():
            take.broken = True
            self._folder = folder.append(take, split, self._journal)
            self._take = None
        return self.episodes - 1

    def discard_episode(self) -> None:
        """Forgets the frames added since the last episode ended."""
        take, self._take = self._take, None
        if take is not None:
            take.abandon()
            self._recover()  # A save that failed late is completed rather than lost.

    def close(self) -> None:
        """Frees the folder for another recorder. Frames that were not saved are discarded."""
        if self._closed:
            return
        if self._take and not self._take.broken:
            logger.warning("Discarded %d frames that `save_episode` was not called for.", len(self._take))
        try:
            self.discard_episode()
        finally:
            self._closed = True
            self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_usable(self) -> None:
        if self._closed:
            raise ActuoError(f"The recorder of {self.path} is closed. Open a new one to go on.")
        # Going on silently would save the rest of the episode as if it were a whole one.
        if self._take is not None and self._take.broken:
            raise ActuoError(
                "Writing this episode failed or was interrupted. Call `discard_episode` to go on."
            )

    def _check_continuation(self, fps: float | None, robot: str | None) -> None:
        folder = self._folder
        stored = from_plain(Embodiment, folder.embodiment, "embodiment") if folder.embodiment else None
        videos = [self._entry(key, f)["info"] for key, f in folder.features.items() if f.dtype == VIDEO]
        for what, differs in (
            (f"fps ({folder.info['fps']:g})", fps not in (None, folder.info["fps"])),
            (f"robot ({folder.info['robot_type']})", robot not in (None, folder.info["robot_type"])),
            ("embodiment", self._embodiment and _meaning(self._embodiment) != _meaning(stored)),
            ("video setting (not lossless)", self._lossless and not all(map(is_lossless, videos))),
        ):
            if differs:
                raise ActuoError(
                    f"{self.path} was recorded with another {what}. Match it, or use a new folder."
                )

    def _features_of(self, frame: Mapping[str, object]) -> dict[str, Feature]:
        if not frame:
            raise ActuoError("The frame holds no values. Give at least one, such as 'action'.")
        features = {key: Feature.of(key, value) for key, value in frame.items()}
        if self._embodiment:
            check_embodiment(features, self._embodiment)
        return features

    def _entry(self, key: str, feature: Feature) -> dict[str, Any]:
        """How meta/info.json declares the feature."""
        if key in self._folder.info["features"]:
            return self._folder.info["features"][key]
        entry = {"dtype": feature.dtype, "shape": list(feature.shape)}
        if feature.dtype == VIDEO:
            info = video_info(feature.shape, self._folder.info["fps"], self._lossless)
            return entry | {"names": ["height", "width", "channels"], "info": info}
        width = math.prod(feature.shape)
        names = dimension_names(key, width, self._embodiment) or list(self._names.get(key, ()))
        return entry | {"names": names if len(names) == width and len(feature.shape) == 1 else None}

    def _start(self, features: Mapping[str, Feature]) -> Take:
        videos = {
            key: self._entry(key, feature) for key, feature in features.items() if feature.dtype == VIDEO
        }
        encoders = {key: VideoEncoder(self._journal.draft(), entry["info"]) for key, entry in videos.items()}
        return Take(features, encoders)

    def _recover(self) -> None:
        with writing_to(self.path):
            self._journal.recover()
        if contents(self.path):
            self._folder = Folder.load(self.path)

    def _writing_episode(self) -> AbstractContextManager[None]:
        advice = (
            "Saved episodes are safe. Mend that, then call `discard_episode` or open the recording again."
        )
        return writing_to(self.path, advice)


def checked_fps(fps: object) -> float:
    if not isinstance(fps, Real) or not MIN_FPS <= float(fps) <= MAX_FPS:
        raise ActuoError(f"`fps` must be a number from {MIN_FPS} to {MAX_FPS}, not {fps!r}.")
    return round(float(fps)) if fps % 1 == 0 else float(fps)  # LeRobot's tools expect 30, not 30.0.


def _rate(fps: float | None, embodiment: Embodiment | None) -> float | None:
    declared = embodiment.fps if embodiment else None
    if fps is None:
        return declared and checked_fps(declared)
    fps = checked_fps(fps)
    if declared and not math.isclose(declared, fps, rel_tol=0.01):
        raise ActuoError(f"The embodiment runs at {declared:g} Hz, but `fps` is {fps:g}. Make them agree.")
    return fps


def _meaning(embodiment: Embodiment | None) -> Embodiment | None:
    """Without what is filled in from the data."""
    return embodiment and replace(embodiment, fps=None, widths={})
