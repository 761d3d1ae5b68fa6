"""Pairs an episode's rows with the frames of a video file, which it may share with other episodes."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np

from actuo.data.dataset import FrameSource
from actuo.data.decoder import Decoder, VideoIndex
from actuo.data.pool import Pool
from actuo.data.stored import Stamp, file_digest, key_of, reading, stamp_of
from actuo.errors import ActuoError

MAX_IDLE_DECODERS = 32
_SAME_TIME_S = 1e-3  # Matroska rounds times to milliseconds.

_decoders = Pool(Decoder, MAX_IDLE_DECODERS)
logger = logging.getLogger(__name__)


class VideoFile:
    """Indexed on first use, once for all of its episodes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._clips: list[VideoFrames] = []
        self._lock = threading.Lock()
        self._indexed: tuple[Stamp, VideoIndex, dict[VideoFrames, Sequence[int]]] | None = None

    def clip(
        self,
        length: int,
        span: tuple[float, float] | None = None,
        row_times: Callable[[], np.ndarray | None] = lambda: None,
    ) -> "VideoFrames":
        """Adds an episode of `length` rows. `span` is its start and end in the file, and `row_times` gives
        each row's time from that start, all in seconds."""
        self._clips.append(VideoFrames(self, length, span, row_times))
        return self._clips[-1]

    def locate(self, clip: "VideoFrames") -> tuple[Stamp, VideoIndex, Sequence[int]]:
        """The file as it is now, and the position in it of the frame for each of the clip's rows."""
        stamp = stamp_of(self.path)
        with self._lock:
            if self._indexed is None or self._indexed[0] != stamp:
                with reading(self.path), closing(Decoder(stamp)) as decoder:
                    index = decoder.index()
                self._indexed = stamp, index, self._by_counting(index)
            _, index, positions = self._indexed
            if clip not in positions:
                positions[clip] = self._by_time(clip, index)
        if positions[clip][-1] >= len(index.ticks):
            raise self._truncated(index)
        return stamp, index, positions[clip]

    def _by_counting(self, index: VideoIndex) -> dict["VideoFrames", Sequence[int]]:
        """Recorded clocks drift, so where the file holds one frame per row, only the order is trusted."""
        clips = sorted(self._clips, key=lambda clip: clip.span or (0, 0))
        lengths = np.array([clip.length for clip in clips])
        if lengths.sum() != index.count:
            return {}
        durations = np.array([clip.span[1] - clip.span[0] if clip.span else 0 for clip in clips])
        # One episode's surplus could hide another's shortfall.
        if durations.all() and np.abs(durations / durations.sum() * index.count - lengths).max() > 0.5:
            return {}
        return {
            c: range(end - c.length, end) for c, end in zip(clips, lengths.cumsum().tolist(), strict=True)
        }

    def _by_time(self, clip: "VideoFrames", index: VideoIndex) -> Sequence[int]:
        if clip.span is None and len(self._clips) > 1:
            raise ActuoError(
                f"{self.path} holds {index.count} frames for {sum(c.length for c in self._clips)} rows, and "
                "nothing says where each episode starts. Add `from_timestamp` to the episodes' metadata."
            )
        seconds = index.ticks * index.seconds_per_tick
        start, end = clip.span or (0.0, np.inf)
        half_frame = (seconds[-1] - seconds[0]) / (len(seconds) - 1) / 2 if len(seconds) > 1 else _SAME_TIME_S
        first, stop = seconds.searchsorted([start - half_frame, end - half_frame]).tolist()
        if index.count > len(seconds) and stop == len(seconds):
            raise self._truncated(index)
        if stop - first == clip.length:
            return range(first, stop)
        if stop - first > clip.length and (times := clip.row_times()) is not None:
            wanted = start + times.astype(np.float64).reshape(clip.length, -1)[:, 0]
            found = seconds.searchsorted(wanted - _SAME_TIME_S).clip(first, stop - 1)
            if np.all(np.abs(seconds[found] - wanted) <= _SAME_TIME_S) and np.all(np.diff(found) > 0):
                _note_surplus(self.path.parent)
                return found.tolist()
        where = f" from {start:g} s to {end:g} s" if clip.span else ""
        raise ActuoError(
            f"{self.path} holds {stop - first} frames{where} for an episode of {clip.length} rows, so they "
            "cannot be paired. Repair the video, or leave the episode out with --exclude."
        )

    def _truncated(self, index: VideoIndex) -> ActuoError:
        return ActuoError(
            f"{self.path} is truncated: only {len(index.ticks)} of its {index.count} frames can be read. "
            "Copy it again, or leave the episode out with --exclude."
        )


class VideoFrames(FrameSource):
    """One episode's share of a video. Made by `VideoFile.clip`."""

    def __init__(
        self,
        file: VideoFile,
        length: int,
        span: tuple[float, float] | None,
        row_times: Callable[[], np.ndarray | None],
    ) -> None:
        self._file = file
        self.location = str(file.path)
        self.length = length
        self.span = span
        self.row_times = row_times

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        self.check_range(start, stop, self.length)
        stamp, index, positions = self._file.locate(self)
        if start == stop:
            return
        with reading(self.location), _decoders.borrow(stamp) as decoder:
            for position in positions[start:stop]:
                yield decoder.frame(index, position)
        if stop == self.length and positions[-1] == len(index.ticks) - 1:
            _decoders.close_idle(stamp)  # A pass is done with the file, and each decoder holds megabytes.

    def content_key(self) -> str:
        _, _, positions = self._file.locate(self)
        return key_of(file_digest(self._file.path), repr(positions))


@cache
def _note_surplus(folder: Path) -> None:
    logger.warning(
        "Videos in %s hold more frames than rows. Each row gets the frame at its timestamp.", folder
    )
