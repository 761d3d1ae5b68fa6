"""Inputs far from the usual sizes: large frames in each form, and many or long episodes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from actuo.bench.figures import Figure
from actuo.bench.inference import ARM, timed_calls
from actuo.bench.serving_parts import example_observation, served
from actuo.bench.setup import Setup
from actuo.bench.untrained import untrained
from actuo.data.formats import open_dataset
from actuo.data.recording.recorder import Recorder
from actuo.embodiment import Camera
from actuo.inspection.findings import inspect_dataset
from actuo.loading import load_policy

_CAMERAS = tuple(Camera(f"camera_{number}") for number in range(4))
_FRAME_SIZES = ((480, 640), (1080, 1920))
_CALLS, _MAX_S = 50, 2.0
_RECORDINGS = ((500, 30, 7), (1, 50_000, 7), (1, 20_000, 120))  # Episodes, frames of each, and dimensions.
_SUBTASK_FRAMES = 150


def frames(setup: Setup) -> Iterator[Figure]:
    source = untrained(setup.new_folder(), "flow", replace(ARM, cameras=_CAMERAS))
    with load_policy(source) as local, served(source) as address, load_policy(address) as remote:
        for label, frame in _frame_forms():
            observation = example_observation(local) | {camera.key: frame.copy() for camera in _CAMERAS}
            for way, policy in (("local", local), ("websocket", remote)):
                times = [milliseconds for milliseconds, _ in timed_calls(policy, _CALLS, observation, _MAX_S)]
                yield Figure("frames", label, f"{way} median, ms", float(np.median(times)))


def episodes(setup: Setup) -> Iterator[Figure]:
    for count, length, width in _RECORDINGS:
        path, label = setup.new_folder(), f"{count:,} of {length:,} frames, {width} dimensions"
        marks = [time.perf_counter()]
        _record(path, count, length, width)
        marks.append(time.perf_counter())
        dataset = open_dataset(path)
        dataset.episodes[0].frame(0)
        marks.append(time.perf_counter())
        inspect_dataset(dataset)
        marks.append(time.perf_counter())
        for work, seconds in zip(("recording", "first frame", "inspecting"), np.diff(marks), strict=True):
            yield Figure("episodes", label, f"{work}, s", float(seconds))


def _frame_forms() -> Iterator[tuple[str, np.ndarray]]:
    for height, width in _FRAME_SIZES:
        frame = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
        label, planes = f"{len(_CAMERAS)} cameras of {width}x{height}", frame.transpose(2, 0, 1)
        yield label, frame
        yield f"{label}, channels first", planes
        yield f"{label}, channels first, floats", planes / np.float32(255)


def _record(path: Path, count: int, length: int, width: int) -> None:
    generator = np.random.default_rng(0)
    with Recorder(path, fps=30) as recorder:
        for _ in range(count):
            for number, (state, action) in enumerate(
                generator.standard_normal((length, 2, width), np.float32)
            ):
                subtask = f"pick up item {number // _SUBTASK_FRAMES}"
                recorder.add({"observation.state": state, "action": action, "subtask": subtask})
            recorder.save_episode()
