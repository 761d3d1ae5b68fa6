"""How the time and the memory of a first pass grow with ten times the episodes."""

from collections.abc import Iterator

import numpy as np

from actuo.bench.figures import Figure
from actuo.bench.footage import Footage, open_footage, record
from actuo.bench.loading import load_job, load_with_actuo
from actuo.bench.setup import Setup

_GROWTH = 10
_EPISODE_FRAMES = 25
_FEW_BYTES, _MAX_FEW = 120_000_000, 20  # The smaller set's pixels, and the most episodes that it has.
_MEMORY_LIMIT = 1.1  # Times the smaller set's peak, which leaves room for the index and the tables.


def scaling(setup: Setup) -> Iterator[Figure]:
    for footage in setup.footage:
        few = int(np.clip(_FEW_BYTES // (footage.frame_bytes * _EPISODE_FRAMES), 1, _MAX_FEW))
        pictures = footage.pictures(few * _EPISODE_FRAMES)
        sets = [_repeat(setup, pictures, count) for count in (few, _GROWTH * few)]
        jobs = [load_job(setup, each) for each in sets]
        small, large = (load_with_actuo(setup, each, job) for each, job in zip(sets, jobs, strict=True))
        # The first pass of LeRobot's process is left out, as it pays for what is set up on first use.
        _, theirs_small, theirs_large = setup.run_lerobot([jobs[0] | {"frames": 1}, *jobs])
        theirs = theirs_large["pass_s"] / theirs_small["pass_s"] if theirs_small else None
        note = f"{few} to {_GROWTH * few} episodes: {small['pass_s']:.2f} to {large['pass_s']:.2f} s"
        growth = large["pass_s"] / small["pass_s"]
        yield Figure("scaling", footage.label, "time, times", growth, theirs, limit=_GROWTH, note=note)
        if small["peak_mb"]:
            note = f"{small['peak_mb']:.0f} to {large['peak_mb']:.0f} MB"
            growth = large["peak_mb"] / small["peak_mb"]
            yield Figure(
                "scaling", footage.label, "peak memory, times", growth, limit=_MEMORY_LIMIT, note=note
            )


def _repeat(setup: Setup, pictures: np.ndarray, episodes: int) -> Footage:
    """Each episode is shifted sideways by its number, since the cache would store equal ones only once."""
    folder = setup.new_folder()
    rows = np.arange(episodes * _EPISODE_FRAMES).reshape(episodes, -1) % len(pictures)
    record(folder, (np.roll(pictures[each], number, axis=2) for number, each in enumerate(rows)))
    return open_footage(folder)
