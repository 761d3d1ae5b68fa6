"""Training's view of one camera: any frame of many episodes, at training size."""

from collections.abc import Callable, Sequence

import numpy as np

from actuo.data.dataset import Episode
from actuo.images import fit_image


class FrameStore:
    """Frames are numbered through `episodes` in order. An episode without the camera gives black frames."""

    def __init__(
        self,
        episodes: Sequence[Episode],
        key: str,
        size: int,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Decodes every frame once; `advance` is told how many more are ready."""
        self._frames = np.zeros((sum(map(len, episodes)), size, size, 3), dtype=np.uint8)
        first = 0
        for episode in episodes:
            if key in episode.cameras:
                for row, frame in enumerate(episode.cameras[key].read(0, len(episode)), first):
                    self._frames[row] = fit_image(frame, size)
            first += len(episode)
            advance(len(episode))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Frame numbers [...] to uint8 [..., size, size, 3]."""
        return self._frames[rows]
