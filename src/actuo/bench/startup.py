"""How long `actuo --help` takes, with the start of Python."""

import statistics
import subprocess
import sys
import timeit
from collections.abc import Iterator

from actuo.bench.figures import Figure
from actuo.bench.setup import Setup


def startup(_: Setup) -> Iterator[Figure]:
    command = [sys.executable, "-m", "actuo", "--help"]
    seconds = timeit.repeat(
        lambda: subprocess.run(command, capture_output=True, check=True), number=1, repeat=5
    )
    yield Figure("startup", "actuo --help", "median, s", statistics.median(seconds), limit=0.5)
