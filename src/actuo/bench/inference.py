"""Every family and preset, from loading to each kind of call: in this process, and from a server."""

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from actuo.bench.figures import Figure
from actuo.bench.serving_parts import example_observation, served
from actuo.bench.setup import Setup
from actuo.bench.untrained import untrained
from actuo.data.dataset import PROMPT
from actuo.data.formats import open_dataset
from actuo.embodiment import Camera, Embodiment, Part, load_embodiment
from actuo.interface import ASK_KEY, Policy
from actuo.loading import load_policy

QUANTILES = {"median": 0.5, "p99": 0.99}
_CALLS, _MAX_S = 200, 1.0  # A slow policy gets fewer calls,
_FOR_P99 = 100  # and with fewer than these, only a median.
ARM = Embodiment("arm", (Part("action", size=7),), (Part("state", size=8),), (Camera("scene"),))

# The family, the robot, and then the choices of `actuo train`.
Preset = tuple[str, str, dict[str, str]]
SMALL: list[Preset] = [
    ("regression", "pusht-state", {}),
    ("flow", "pusht-state", {}),
    ("diffusion", "pusht-state", {}),
    ("flow", "pusht-state", {"network": "unet"}),
    ("flow", "pusht-state", {"network": "transformer"}),
    ("flow", "pusht-pixels", {"preset": "tiny"}),
    ("flow", "pusht-pixels", {}),
    ("diffusion", "pusht-pixels", {}),
    ("flow", "pusht-pixels", {"preset": "large"}),
    ("rt2", "arm", {}),
    ("pi05", "arm", {}),
]
LARGE: list[Preset] = [
    ("regression", "pusht-pixels", {"preset": "paper"}),
    ("flow", "pusht-pixels", {"preset": "paper"}),
    ("diffusion", "pusht-pixels", {"preset": "paper"}),
    ("diffusion", "pusht-pixels", {"preset": "paper", "network": "transformer"}),
    ("rt2", "arm", {"preset": "smol"}),
    ("pi05", "arm", {"preset": "smol"}),
]


def inference(setup: Setup) -> Iterator[Figure]:
    return _measure_each(setup, "inference", SMALL)


def large(setup: Setup) -> Iterator[Figure]:
    return _measure_each(setup, "inference-large", LARGE)


def policies(setup: Setup, family: str) -> dict[str, str]:
    """Sources by label: the user's policy, or else the family's default presets for Push-T."""
    return dict(_sources(setup, [(family, robot, {}) for robot in ("pusht-state", "pusht-pixels")]))


def timed_calls(
    policy: Policy, calls: int, observation: Mapping[str, Any] | None = None, max_s: float = 20.0
) -> list[tuple[float, dict[str, Any]]]:
    """Each call's milliseconds, and its reply. The first is left out, unless it used up all the time."""
    observation = observation or example_observation(policy)
    timed: list[tuple[float, dict[str, Any]]] = []
    end = time.perf_counter() + max_s
    while len(timed) <= calls and (began := time.perf_counter()) < end:
        reply = policy.infer(observation)
        timed.append((1000 * (time.perf_counter() - began), reply))
    return timed[1:] or timed


def _sources(setup: Setup, presets: list[Preset]) -> Iterator[tuple[str, str]]:
    if setup.policy:
        yield setup.policy, setup.policy
        return
    for family, robot, choices in presets:
        embodiment = ARM if robot == ARM.name else load_embodiment(robot)
        folder = untrained(setup.new_folder(), family, embodiment, 0.0, **choices)
        yield ", ".join([family, *choices.values(), robot]), str(folder)


def _measure_each(setup: Setup, case: str, presets: list[Preset]) -> Iterator[Figure]:
    for label, source in _sources(setup, presets):
        yield from _measure(partial(Figure, case, label), source, setup.data if setup.policy else ())
        if not setup.policy:  # A large one takes a gigabyte.
            shutil.rmtree(source)


def _measure(figure: partial[Figure], source: str, data: Sequence[str]) -> Iterator[Figure]:
    began = time.perf_counter()
    with load_policy(source) as policy:
        yield figure("local load, s", time.perf_counter() - began)
        policy.warm_up()
        requests = _requests(policy, _observation(policy, data))
        yield from _latencies(figure, policy, "local", requests)
    del policy  # So that the server's is the only one in memory.
    began = time.perf_counter()
    with served(source) as address, load_policy(address) as remote:
        yield figure("actuo serve ready, s", time.perf_counter() - began)
        yield from _latencies(figure, remote, "websocket", requests)


def _observation(policy: Policy, data: Sequence[str]) -> dict[str, Any]:
    """The first frame of the `data`, or a blank one. What a picture shows decides a subtask's time."""
    observation, history = example_observation(policy), policy.metadata["history"]
    observation["prompt"] = policy.metadata.get("wordings", [observation["prompt"]])[0]
    for key, value in open_dataset(data[0]).episodes[0].frame(0).items() if data else ():
        if key in observation:
            observation[key] = value if key == PROMPT else np.stack([value] * history)
    return observation


def _requests(policy: Policy, whole: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """One of each kind that the policy takes, by the words that its figures add."""
    metadata, reply = policy.metadata, policy.infer(whole)
    chunk = whole | {"subtask": reply["subtask"]} if metadata["subtasks"] else whole
    requests = {"": chunk}
    if steps := min(metadata["max_committed"], 2):
        requests[", continuing"] = chunk | {"committed": reply["actions"][:steps]}
    if metadata["subtasks"]:
        requests[", with subtask"] = whole
    if metadata["answers"]:
        requests[", question"] = {ASK_KEY: {"image": np.zeros((96, 96, 3), np.uint8), "prompt": "Describe."}}
    return requests


def _latencies(
    figure: partial[Figure], policy: Policy, way: str, requests: Mapping[str, Mapping[str, Any]]
) -> Iterator[Figure]:
    for kind, observation in requests.items():
        times = [milliseconds for milliseconds, _ in timed_calls(policy, _CALLS, observation, _MAX_S)]
        for name in QUANTILES if len(times) >= _FOR_P99 and not kind else ["median"]:
            milliseconds = float(np.quantile(times, QUANTILES[name]))
            yield figure(f"{way} {name}{kind}, ms", milliseconds, note=f"{len(times)} calls")
