"""Frames recorded per second, from creating the dataset to closing it, with the cost in size and picture."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from actuo.bench.figures import Figure
from actuo.bench.footage import FPS, Footage
from actuo.bench.setup import Setup
from actuo.data.formats import open_dataset

_MAX_FRAMES, _MAX_BYTES = 1200, 280_000_000  # 300 frames of 640x480.
_EPISODE_FRAMES = 150
_LEROBOT_MODES = ("default", "streaming")


def recording(setup: Setup) -> Iterator[Figure]:
    for footage in setup.footage:
        yield from _measure(setup, footage)


def _measure(setup: Setup, footage: Footage) -> Iterator[Figure]:
    pictures = footage.pictures(int(np.clip(_MAX_BYTES // footage.frame_bytes, 1, _MAX_FRAMES)))
    stored = setup.new_folder().with_suffix(".npy")
    np.save(stored, pictures)
    job = {"do": "record", "pictures": stored, "length": _EPISODE_FRAMES}

    def measures(folder: Path, seconds: float) -> list[float]:
        video_bytes = sum(video.stat().st_size for video in folder.rglob("*.mp4"))
        return [len(pictures) / seconds, video_bytes / len(pictures) / 1000, _psnr_db(folder, pictures)]

    folder = setup.new_folder()
    ours = measures(folder, setup.run_actuo(job | {"path": folder})["seconds"])
    folders = {mode: setup.new_folder() for mode in _LEROBOT_MODES}
    results = setup.run_lerobot([job | {"path": path, "mode": m, "fps": FPS} for m, path in folders.items()])
    seconds = {mode: result["seconds"] for mode, result in zip(folders, results, strict=True) if result}
    best = min(seconds, key=seconds.__getitem__, default=None)
    rate, size, psnr = measures(folders[best], seconds[best]) if best else (None, None, None)
    note = f"LeRobot: {best} encoding" if best else ""
    yield Figure("recording", footage.label, "frames/s", ours[0], rate, 2, note=note)
    yield Figure("recording", footage.label, "kB a frame", ours[1], size)
    yield Figure("recording", footage.label, "PSNR, dB", ours[2], psnr)


def _psnr_db(folder: Path, pictures: np.ndarray) -> float:
    """Reading the recording back also shows that no frame was dropped. An exact copy scores 100."""
    episodes = open_dataset(folder).episodes
    decoded = chain.from_iterable(c.read(0, len(e)) for e in episodes for c in e.cameras.values())
    errors = [np.square(a.astype(np.float32) - b).mean() for a, b in zip(decoded, pictures, strict=True)]
    return float(-10 * np.log10(max(float(np.mean(errors)) / 255**2, 1e-10)))
