"""Frame stores over made-up pictures. Other processes import this, so it imports little."""

import gc

import numpy as np

from actuo.data.dataset import Episode, FrameSource
from actuo.data.frame_store import FrameStore
from actuo.data.stored import key_of
from actuo.images import fit_image

SIZE, LENGTH = 16, 10
EPISODE_BYTES = LENGTH * SIZE * SIZE * 3


class Noise(FrameSource):
    """Calls `on_read` with the seed for each frame that it gives."""

    location = "noise"

    def __init__(self, seed, on_read):
        self.seed, self.on_read = seed, on_read

    def read(self, start, stop):
        for row in range(start, stop):
            self.on_read(self.seed)
            yield np.random.default_rng([self.seed, row]).integers(0, 256, (12, 20, 3), dtype=np.uint8)

    def content_key(self):
        return key_of(self.seed)


def store_of(seeds, on_read=lambda _: None, size=SIZE, **options):
    episodes = [Episode(seed, LENGTH, dict, {"top": Noise(seed, on_read)}) for seed in seeds]
    return FrameStore(episodes, "top", size, **options)


def decoded_by(seeds, size=SIZE):
    """The episodes that opening a store has to decode."""
    reads = []
    store_of(seeds, reads.append, size)
    gc.collect()
    return sorted(set(reads))


def assert_right(store, seeds):
    expected = np.stack([fit_image(f, SIZE) for s in seeds for f in Noise(s, int).read(0, LENGTH)])
    rows = np.random.default_rng(0).integers(len(expected), size=(40, 1)) + np.arange(3)
    for wanted in (np.arange(len(expected)), rows.clip(max=len(expected) - 1), rows[:0]):
        np.testing.assert_array_equal(store.take(wanted), expected[wanted], strict=True)
