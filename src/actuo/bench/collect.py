"""Episodes a second of `actuo collect darkstore`, with its start-up, videos and pictures."""

import subprocess
import sys
import time
from collections.abc import Iterator

from actuo.bench.figures import Figure
from actuo.bench.setup import Setup
from actuo.data.formats import open_dataset
from actuo.errors import ActuoError
from actuo.parallel import cores

_EPISODES = 200
_LEAST_PER_CORE = 1.5  # Episodes a second. The target is for two cores, beyond which the disk soon limits it.


def collection(setup: Setup) -> Iterator[Figure]:
    out = setup.new_folder()
    command = [
        sys.executable,
        "-m",
        "actuo",
        "collect",
        "darkstore",
        "--episodes",
        str(_EPISODES),
        "--out",
        str(out),
    ]
    began = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    seconds = time.perf_counter() - began
    if process.returncode:
        raise ActuoError(f"Collecting failed: {process.stderr.strip().splitlines()[-1:]}")
    dataset = open_dataset(out)
    rate, note = len(dataset.episodes) / seconds, f"{dataset.frames / seconds:.0f} frames/s from two cameras"
    yield Figure(
        "collect", "darkstore, first", "episodes/s", rate, floor=_LEAST_PER_CORE * min(cores(), 2), note=note
    )
