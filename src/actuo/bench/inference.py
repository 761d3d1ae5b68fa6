"""The time of one chunk through `policy.infer`: in this process, and from a server on this machine."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from actuo.bench.figures import Figure
from actuo.bench.setup import Setup
from actuo.checkpoint import save_checkpoint
from actuo.data.dataset import Dataset, Episode
from actuo.data.describe import describe
from actuo.data.frames import ArrayFrames
from actuo.data.table import Table
from actuo.embodiment import load_embodiment
from actuo.errors import ActuoError
from actuo.interface import Policy
from actuo.loading import load_policy
from actuo.recipes import Choices, make_plan
from actuo.serving.warm_up import blank_observation
from actuo.training.initial import initial_model
from actuo.training.plan import fit_manifest
from actuo.training.sources import Source

_WARM_UP_CALLS, _CALLS = 3, 200
_MAX_S = 20.0  # A slow policy gets fewer calls.


def inference(setup: Setup) -> Iterator[Figure]:
    if setup.policy:
        policies = {setup.policy: setup.policy}
    else:
        policies = {
            f"{family}, {robot}": str(_untrained(setup.new_folder(), family, robot))
            for robot in ("pusht-state", "pusht-pixels")
            for family in ("flow", "diffusion")
        }
    for label, source in policies.items():
        with closing(load_policy(source)) as policy:
            yield from _latency(policy, label, "local")
        with _served(source) as address, closing(load_policy(address)) as policy:
            yield from _latency(policy, label, "websocket")


def _latency(policy: Policy, label: str, way: str) -> Iterator[Figure]:
    embodiment = next(iter(policy.embodiments.values()))
    observation = blank_observation(embodiment, policy.metadata["history"], policy.metadata["image_size"])
    for _ in range(_WARM_UP_CALLS):
        policy.infer(observation)
    times = [time.perf_counter()]
    while len(times) <= _CALLS and times[-1] - times[0] < _MAX_S:
        policy.infer(observation)
        times.append(time.perf_counter())
    for name, share in (("median", 0.5), ("p99", 0.99)):
        milliseconds = 1000 * float(np.quantile(np.diff(times), share))
        yield Figure("inference", label, f"{way} {name}, ms", milliseconds, note=f"{len(times) - 1} calls")


def _untrained(folder: Path, family: str, robot: str) -> Path:
    """Saves what `actuo train` would start from on Push-T. Weights do not change the time of a chunk."""
    length, generator = 32, np.random.default_rng(0)
    columns = {"state": generator.random((length, 5)), "action": generator.random((length, 2))}
    camera = ArrayFrames(np.zeros((length, 96, 96, 3), np.uint8), 0, "img")
    episodes = [Episode(0, length, lambda: columns, {"img": camera})]
    embodiment = describe(Dataset(folder, "made-up", episodes), load_embodiment(robot))
    sources = [Source(folder, embodiment, Table(episodes, embodiment), None, 1.0)]
    plan = make_plan(family, sources, Choices())
    manifest = fit_manifest(plan, sources)
    save_checkpoint(folder, manifest, initial_model(plan, manifest, None), step=0)
    return folder


@contextmanager
def _served(source: str) -> Iterator[str]:
    """The address of an `actuo serve` of its own, which shares no interpreter lock with the client."""
    command = [sys.executable, "-m", "actuo", "serve", source, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as server:
        try:
            line = ""
            for line in server.stderr or ():
                if address := re.match(r"Serving at (ws://\S+)", line):
                    yield address[1]
                    return
            raise ActuoError(f"Cannot serve {source}: {line.strip()}")
        finally:
            server.terminate()
