"""The time of one chunk through `policy.infer`: in this process, and from a server on this machine."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from actuo.bench.figures import Figure
from actuo.bench.serving_parts import example_observation, served, untrained
from actuo.bench.setup import Setup
from actuo.embodiment import load_embodiment
from actuo.interface import Policy
from actuo.loading import load_policy

QUANTILES = {"median": 0.5, "p99": 0.99}
_WARM_UP_CALLS, _CALLS = 3, 200
_MAX_S = 20.0  # A slow policy gets fewer calls.


def inference(setup: Setup) -> Iterator[Figure]:
    for label, source in policies(setup, "flow", "diffusion").items():
        with closing(load_policy(source)) as policy:
            yield from _latency(policy, label, "local")
        with served(source) as address, closing(load_policy(address)) as policy:
            yield from _latency(policy, label, "websocket")


def policies(setup: Setup, *families: str) -> dict[str, str]:
    """Sources by label: the user's policy, or else the default presets for Push-T."""
    if setup.policy:
        return {setup.policy: setup.policy}
    return {
        f"{family}, {robot}": str(_untrained(setup.new_folder(), family, robot))
        for robot in ("pusht-state", "pusht-pixels")
        for family in families
    }


def timed_calls(policy: Policy, calls: int) -> list[tuple[float, dict[str, Any]]]:
    """Each call's milliseconds, and its reply."""
    observation = example_observation(policy)
    for _ in range(_WARM_UP_CALLS):
        policy.infer(observation)
    timed: list[tuple[float, dict[str, Any]]] = []
    end = time.perf_counter() + _MAX_S
    while len(timed) < calls and (began := time.perf_counter()) < end:
        reply = policy.infer(observation)
        timed.append((1000 * (time.perf_counter() - began), reply))
    return timed


def _latency(policy: Policy, label: str, way: str) -> Iterator[Figure]:
    times = [milliseconds for milliseconds, _ in timed_calls(policy, _CALLS)]
    for name, share in QUANTILES.items():
        milliseconds = float(np.quantile(times, share))
        yield Figure("inference", label, f"{way} {name}, ms", milliseconds, note=f"{len(times)} calls")


def _untrained(folder: Path, family: str, robot: str) -> Path:
    return untrained(folder, family, load_embodiment(robot))
