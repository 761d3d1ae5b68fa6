"""Reads video frames by their position in the file, whatever the timestamps say."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from actuo.data.dataset import FrameSource
from actuo.errors import ActuoError
from actuo.images import check_pixel_count


class VideoFrames(FrameSource):
    """A file with one frame per row. Recorded clocks drift, so the row number is what is trusted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.location = str(path)
        self._times: np.ndarray | None = None

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        position = start
        try:
            with av.open(self._path) as container:
                stream = container.streams.video[0]
                check_pixel_count(stream.height, stream.width, self.location)
                if self._times is None:  # Listing the packets decodes nothing.
                    self._times = np.sort([p.pts for p in container.demux(stream) if p.pts is not None])
                if stop > len(self._times):
                    raise ActuoError(f"{self._path} holds {len(self._times)} frames; {stop} are needed.")
                container.seek(int(self._times[start]), stream=stream)
                for frame in container.decode(stream):
                    if frame.pts == self._times[position]:
                        yield frame.to_ndarray(format="rgb24")
                        position += 1
                        if position == stop:
                            return
        except (av.FFmpegError, IndexError) as error:
            raise ActuoError(f"Cannot decode frame {position} of {self._path}: {error}") from error
        raise ActuoError(f"Frame {position} of {self._path} is missing: the file is truncated or damaged.")
