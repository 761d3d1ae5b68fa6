"""Whole commands, small and large: as a user types them, and in a Python that has its imports already."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from os import environ

from actuo.bench.figures import Figure
from actuo.bench.setup import Result, Setup
from actuo.data.cache import FOLDER_VARIABLE
from actuo.errors import ActuoError
from actuo.parallel import cores

# Each command, with a small and a large N. DATA is the first dataset in the small one, and the last in the
# large one; RUN is a policy for it, PUSHT one for that task, and ADDRESS a server of PUSHT.
COMMANDS = {
    "inspect DATA": (0, 0),
    "convert DATA --out OUT": (0, 0),
    "collect detour --episodes N --out OUT": (5, 100),
    "collect darkstore --episodes N --out OUT": (2, 40),
    "train flow --data DATA --steps N --out OUT": (5, 100),
    "eval RUN --data DATA --report PAGE": (0, 0),
    "eval PUSHT --env pusht --episodes N --report PAGE": (1, 20),
    "eval ADDRESS --env pusht --episodes N --report PAGE": (1, 20),
    "eval expert --env darkstore --episodes N --report PAGE": (1, 20),
}
_COLLECTED = 200
_LEAST_PER_CORE = 1.5  # Episodes a second. The target is for two cores, beyond which the disk soon limits it.


def commands(setup: Setup) -> Iterator[Figure]:
    from actuo.bench.serving_parts import served
    from actuo.bench.untrained import untrained
    from actuo.embodiment import load_embodiment

    pusht = untrained(setup.new_folder(), "flow", load_embodiment("pusht-state"))
    with served(pusht) as address:
        for size, footage in enumerate((setup.footage[0], setup.footage[-1])):
            run = untrained(setup.new_folder(), "flow", footage.embodiment)
            given = {"DATA": footage.dataset.path, "RUN": run, "PUSHT": pusht, "ADDRESS": address}
            for command, counts in COMMANDS.items():
                count = str(counts[size])
                label = command.partition(" --out")[0].partition(" --report")[0].replace(" N", f" {count}")
                note = f"{footage.label}, {footage.dataset.frames:,} frames" if "DATA" in command else ""
                typed, *twice = (_arguments(setup, command, **given, N=count) for _ in range(3))
                yield Figure("commands", label, "command line, s", _typed_s(setup, typed), note=note)
                if not size:  # In a large one, starting is too small a part to tell the two apart.
                    job = {"do": "call_last", "calls": twice}
                    seconds = setup.run_actuo(job, _own_cache(setup), side="commands")["seconds"]
                    yield Figure("commands", label, "Python, s", seconds, note=note)


def collection(setup: Setup) -> Iterator[Figure]:
    """With its start-up, videos and pictures."""
    seconds = _typed_s(setup, _arguments(setup, f"collect darkstore --episodes {_COLLECTED} --out OUT"))
    floor = _LEAST_PER_CORE * min(cores(), 2)
    yield Figure("collect", "darkstore, first", "episodes/s", _COLLECTED / seconds, floor=floor)


def startup(setup: Setup) -> Iterator[Figure]:
    seconds = statistics.median(_typed_s(setup, ["--help"]) for _ in range(5))
    yield Figure("startup", "actuo --help", "median, s", seconds, limit=0.5)


def call_last(calls: list[list[str]]) -> Result:
    """Times the last of `calls`, for which the others have done the importing."""
    from actuo.cli import parse

    for command in map(parse, calls):
        began = time.perf_counter()
        command.run()
    return {"seconds": time.perf_counter() - began}


def _arguments(setup: Setup, command: str, **given: object) -> list[str]:
    given |= {"OUT": setup.new_folder(), "PAGE": setup.new_folder().with_suffix(".html")}
    return [str(given.get(word, word)) for word in command.split()]


def _typed_s(setup: Setup, arguments: Sequence[str]) -> float:
    variables, began = {**environ, **_own_cache(setup)}, time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "actuo", *arguments], env=variables, capture_output=True, errors="replace"
    )
    if process.returncode:
        reason = process.stderr.strip().rpartition("\n")[2]
        raise ActuoError(f"`actuo {arguments[0]}` failed: {reason}")
    return time.perf_counter() - began


def _own_cache(setup: Setup) -> dict[str, str]:
    return {FOLDER_VARIABLE: str(setup.new_folder())}
