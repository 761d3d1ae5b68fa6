"""Decodes every frame of every camera once, keeping only a small picture at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from actuo.data.checks.motion import Motion
from actuo.data.checks.problems import Problem, or_exclude
from actuo.data.dataset import Dataset, Episode
from actuo.errors import ActuoError
from actuo.inspection.places import file_named_in
from actuo.parallel import map_on_cores
from actuo.progress import progress

_BLOCKS = 48  # Along the longer side. Averaging over a block removes a sensor's and a codec's noise.
_BLACK = 20  # Of 255. Black is 16 in a video whose range of levels is mislabelled.
_UNCHANGED = 3  # Of 255.
_FROZEN_S = 2.0
_FROZEN_FRAMES = 8
_MOVED = 0.1  # Of a state dimension's travel.


@dataclass
class Footage:
    """What was seen of one camera in one episode."""

    episode: Episode
    key: str
    sizes: set[tuple[int, int]] = field(default_factory=set)  # Height and width.
    problems: list[Problem] = field(default_factory=list)


def watch_cameras(dataset: Dataset, motion: Motion | None, decode: bool, show: bool) -> Iterator[Footage]:
    """Without `decode`, videos are only indexed, which shows those that are cut short."""
    clips = [Footage(episode, key) for episode in dataset.episodes for key in episode.cameras]
    with progress("Cameras", sum(len(clip.episode) for clip in clips), show=show) as advance:
        for clip in map_on_cores(lambda clip: _watch(clip, dataset, motion, decode), clips):
            advance(len(clip.episode))
            yield clip


def absent_cameras(dataset: Dataset) -> Iterator[Problem]:
    for key in dataset.missing_cameras:
        message = (
            "The dataset declares this camera but has no frames of it. Copy its files, or do without it."
        )
        yield Problem("missing_camera", None, key, message)
    for episode in dataset.episodes:
        for key in (key for key in dataset.cameras if key not in episode.cameras):
            message = (
                "Other episodes have this camera, but this one has no frames of it. Copy its file, keep the "
                f"camera `optional = true` in the embodiment, {or_exclude(episode.index)}"
            )
            yield Problem("missing_camera", episode.index, key, message)


def _watch(clip: Footage, dataset: Dataset, motion: Motion | None, decode: bool) -> Footage:
    episode, source = clip.episode, clip.episode.cameras[clip.key]

    def report(kind: str, message: str, first: int, last: int) -> None:
        file = file_named_in(source.location, dataset.path)
        clip.problems.append(Problem(kind, episode.index, clip.key, message, file, (first, last)))

    black: list[int] = []
    changes: list[int] = []  # The frames at which the picture becomes another.
    held: np.ndarray = np.zeros(0)  # The picture at the last change.
    seen = 0
    try:
        for frame in source.read(0, len(episode) if decode else 0):
            clip.sizes.add((frame.shape[0], frame.shape[1]))
            blocks = np.asarray(Image.fromarray(frame).reduce(max(1, max(frame.shape) // _BLOCKS)), np.int16)
            if is_black := blocks.max() <= _BLACK:
                black.append(seen)
            if is_black or blocks.shape != held.shape or np.abs(blocks - held).max() > _UNCHANGED:
                changes.append(seen)
                held = blocks
            seen += 1
    except ActuoError as error:
        report("unreadable_video", str(error), seen, len(episode) - 1)

    mend = f"Check the camera, {or_exclude(episode.index)}"
    if black:
        cause = f"The picture is black in {len(black)} of {len(episode)} frames, from frame {black[0]}."
        report("black_video", f"{cause} {mend}", black[0], black[-1])
    stills = [range(a, b) for a, b in zip(changes, [*changes[1:], seen], strict=False)]
    if frozen := max((s for s in stills if _is_frozen(s, episode, motion)), key=len, default=None):
        moving = "" if len(frozen) == len(episode) else ", while the robot moves"
        cause = f"The picture stays the same from frame {frozen[0]} to {frozen[-1]}{moving}."
        report("frozen_video", f"{cause} {mend}", frozen[0], frozen[-1])
    return clip


def _is_frozen(still: range, episode: Episode, motion: Motion | None) -> bool:
    """A picture may rightly stand still while the robot does."""
    if len(still) < _FROZEN_FRAMES or len(still) == len(episode):
        return len(still) >= _FROZEN_FRAMES
    if motion is None or episode not in motion.state.values:
        return False
    state = motion.state.values[episode][still.start : still.stop]
    return len(still) >= _FROZEN_S * motion.fps and motion.state.distance(state, state[0]).max() > _MOVED
