"""Encodes one camera's frames beside the caller's loop, holding only a few in memory."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import numpy as np

KEYFRAME_INTERVAL = 4  # A random read decodes at most this many frames.
# Up to this size an object may span only a few pixels and bytes are cheap, so a frame keeps more detail.
SMALL_FRAME_PIXELS = 256 * 256
# Constant, so that the picture does not depend on the frame rate as it does under CRF. Lower is finer.
QUANTISER, SMALL_FRAME_QUANTISER = 20, 17
MAX_WAITING_BYTES = 32 << 20  # Per camera. Beyond it the caller waits for the encoder.
_BATCH_BYTES = 1 << 18  # Handing over a small frame alone costs more than encoding it.


def video_info(shape: tuple[int, ...], fps: float, lossless: bool) -> dict[str, Any]:
    """The settings for frames of `shape`, as the `info` of a LeRobot feature."""
    height, width, channels = shape
    small = height * width <= SMALL_FRAME_PIXELS
    full_colour = small or height % 2 or width % 2  # Halved colour needs even sides.
    return {
        "video.height": height,
        "video.width": width,
        "video.codec": "h264",
        "video.pix_fmt": "gbrp" if lossless else "yuv444p" if full_colour else "yuv420p",
        "video.fps": fps,
        "video.channels": channels,
        "video.g": KEYFRAME_INTERVAL,
        "video.qp": 0 if lossless else SMALL_FRAME_QUANTISER if small else QUANTISER,
        "has_audio": False,
        "is_depth_map": False,
    }


def is_lossless(info: dict[str, Any]) -> bool:
    return info["video.pix_fmt"] == "gbrp"


class VideoEncoder:
    """One H.264 file. A failure to write surfaces as OSError from a later `add`, or from `finish`."""

    def __init__(self, path: Path, info: dict[str, Any]) -> None:
        self.path = path
        lossless = is_lossless(info)
        options = {"preset": "ultrafast", "g": str(info["video.g"]), "qp": str(info["video.qp"])}
        rate = Fraction(info["video.fps"]).limit_denominator(10_000)
        self._container = av.open(path, "w", format="mp4")
        stream = self._container.add_stream("libx264rgb" if lossless else "libx264", rate, options)
        self._stream = cast(av.VideoStream, stream)
        self._stream.height, self._stream.width = info["video.height"], info["video.width"]
        self._stream.pix_fmt = "rgb24" if lossless else info["video.pix_fmt"]
        self._stream.thread_count = 1  # A core per camera keeps up, and leaves the rest to the robot.
        self._converter = av.video.reformatter.VideoReformatter()
        self._thread = ThreadPoolExecutor(1, "actuo-encoder")
        self._batch: list[np.ndarray] = []
        self._jobs: deque[Future[None]] = deque()

    def add(self, frame: np.ndarray) -> None:
        """Takes over `frame`, uint8 [H, W, 3], which the caller must no longer change."""
        self._batch.append(frame)
        batch_bytes = len(self._batch) * frame.nbytes
        if batch_bytes >= _BATCH_BYTES:
            self._hand_over()
            jobs = self._jobs
            while jobs and (jobs[0].done() or (len(jobs) - 1) * batch_bytes > MAX_WAITING_BYTES):
                jobs.popleft().result()

    def finish(self) -> None:
        self._hand_over()
        for job in self._jobs:
            job.result()
        self._thread.shutdown()
        self._container.mux(self._stream.encode(None))
        self._container.close()

    def abandon(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        with suppress(OSError, av.FFmpegError):  # The file is not wanted, and the disk may be full.
            self._container.close()

    def _hand_over(self) -> None:
        self._jobs.append(self._thread.submit(self._encode, self._batch))
        self._batch = []

    def _encode(self, frames: list[np.ndarray]) -> None:
        for pixels in frames:
            frame = av.VideoFrame.from_numpy_buffer(pixels, format="rgb24")
            frame = self._converter.reformat(frame, format=self._stream.pix_fmt)
            self._container.mux(self._stream.encode(frame))
