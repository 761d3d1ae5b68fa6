"""One open video file: lists its frames without decoding, and decodes any of them exactly."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import cast

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from actuo.data.stored import Stamp
from actuo.errors import ActuoError
from actuo.images import check_pixel_count

# FFmpeg goes by content, not by name, and some of its formats are playlists that open other files.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}


@dataclass(frozen=True)
class VideoIndex:
    ticks: np.ndarray  # Each frame's presentation time, rising.
    keyframes: np.ndarray  # The same for the frames where decoding can start.
    seconds_per_tick: float
    count: int  # More than len(ticks) where the file is truncated.


class Decoder:
    """Not thread-safe. It decodes on one thread: callers read several episodes or samples side by side."""

    def __init__(self, stamp: Stamp) -> None:
        self._path = stamp.path
        self._container = av.open(
            stamp.path.absolute(), container_options=_CONTAINERS, metadata_errors="replace"
        )
        if not self._container.streams.video:
            raise ActuoError(f"{self._path} holds no video. Copy it again.")
        self._stream = self._container.streams.video[0]
        self._codec = self._stream.codec_context
        check_pixel_count(self._codec.height, self._codec.width, str(self._path))
        self._codec.thread_count = 1
        self._to_rgb = VideoReformatter()  # Kept, because setting one up costs more than a small frame.
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._last: int | None = None  # The tick of the frame last given.
        self._wanted = 0

    def close(self) -> None:
        self._frames = iter(())
        self._container.close()

    def index(self) -> VideoIndex:
        """Reads every packet. Call it on a fresh decoder."""
        ticks, keyframes, packets, decoded_until = [], [], 0, 0
        for packet in self._container.demux(self._stream):
            if packet.size == 0 or packet.is_corrupt:
                continue
            if packet.pts is None:
                raise ActuoError(f"{self._path} has frames without a time. Encode it again as mp4.")
            packets += 1
            decoded_until = packet.pts if packet.dts is None else packet.dts
            if packet.is_keyframe:
                keyframes.append(packet.pts)
            if not packet.is_discard:  # A cut made without encoding keeps hidden frames to decode from.
                ticks.append(packet.pts)
        shown = np.unique(ticks)
        if not keyframes or not ticks or len(shown) < len(ticks):
            raise ActuoError(
                f"{self._path} is truncated or damaged: its frames have no order. Copy it again."
            )
        lost = max(0, self._stream.frames - packets)
        if lost:  # Frames are stored out of order, so a lost one may belong before the last that remain.
            shown = shown[shown <= decoded_until]
        return VideoIndex(shown, np.sort(keyframes), float(self._stream.time_base or 0), len(ticks) + lost)

    def frame(self, index: VideoIndex, position: int) -> np.ndarray:
        """uint8 [H, W, 3]. Decodes onward from the last frame where that is shorter than from a keyframe."""
        self._wanted = int(index.ticks[position])
        key = max(0, int(index.keyframes.searchsorted(self._wanted, side="right")) - 1)
        key_tick, found = int(index.keyframes[key]), None
        if self._last is not None and min(key_tick, index.ticks[position - 1]) <= self._last < self._wanted:
            found = self._advance(key_tick)
        # Containers seek by decoding time, which can overshoot by as many frames as a codec reorders.
        for tick in index.keyframes[max(0, key - 16) : key + 1][::-1] if found is None else ():
            self._container.seek(int(tick), stream=self._stream)
            self._frames = self._decode()
            if (found := self._advance(key_tick)) is not None:
                break
        if found is None:
            raise ActuoError(f"Frame {position} of {self._path} is damaged or missing. Copy the file again.")
        self._last = self._wanted
        check_pixel_count(found.height, found.width, str(self._path))
        return np.ascontiguousarray(self._to_rgb.reformat(found, format="rgb24", threads=1).to_ndarray())

    def _advance(self, key_tick: int) -> av.VideoFrame | None:
        """The wanted frame, unless it was passed, or it or a frame that it builds on is damaged."""
        for frame in self._frames:
            if frame.pts is None or frame.pts > self._wanted or (frame.is_corrupt and frame.pts >= key_tick):
                break
            if frame.pts == self._wanted:
                return frame
        return None

    def _decode(self) -> Iterator[av.VideoFrame]:
        can_skip = self._codec.name == "h264"  # Elsewhere, frames marked as no reference may still be one.
        # PyAV frees its read buffer only if the generator is closed, and each seek would leak one.
        with closing(cast(Generator[av.Packet, None, None], self._container.demux(self._stream))) as packets:
            for packet in packets:
                if can_skip:
                    early = packet.pts is not None and packet.pts < self._wanted
                    self._codec.skip_frame = "NONREF" if early else "DEFAULT"
                yield from self._codec.decode(packet)
