"""Records a task's scripted expert as a dataset."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from actuo.data.formats import open_dataset
from actuo.data.image_text import Example, write_image_text
from actuo.data.recording.journal import writing_to
from actuo.data.recording.recorder import Recorder
from actuo.envs import Task, episode_seed
from actuo.errors import ActuoError
from actuo.parallel import cores, map_ahead, simulators
from actuo.progress import progress

logger = logging.getLogger(__name__)

IMAGE_TEXT = "image_text/examples.jsonl"
_EPISODES_PER_SHELF = 3
_JOBS_PER_PROCESS = 8  # Fewer do not repay its start.
# Apart from the streams of evaluation, so that no demonstration or picture has an evaluation's start.
_PICTURE_STREAM, _ATTEMPT_STREAMS = 3, (2, *range(4, 13))

Frames = list[dict[str, Any]]


def collect(
    task: Task,
    episodes: int,
    out: Path,
    seed: int = 0,
    shelves: int | None = None,
    processes: int | None = None,
    large: bool = False,
) -> None:
    """Records until `out` holds `episodes`, so repeating the call finishes an interrupted one.

    A task with products also gets `shelves` of them pictured and described, and with `large` its large camera
    recorded. The files do not depend on the number of `processes`.
    """
    if episodes < 1 or (processes is not None and processes < 1) or (shelves or 0) < 0:
        raise ActuoError("--episodes and --processes must be at least 1, and --shelves at least 0.")
    if (shelves or large) and not task.picture_shelf:
        raise ActuoError(f"{task.name} has no products to picture. Leave --shelves and --large out.")
    out, own = out.expanduser(), _Worker(task, seed, large)
    if shelves != 0 and (out / IMAGE_TEXT).exists():  # A run may depend on it, or its owner have added to it.
        logger.info("%s stays as it is. Delete its folder to have it drawn anew.", out / IMAGE_TEXT)
        shelves = 0
    elif shelves is None:
        shelves = -(-episodes // _EPISODES_PER_SHELF) if task.picture_shelf else 0
    with ExitStack() as stack:
        stack.enter_context(own.env)
        first = own.demonstrate(0)  # Whatever is wrong with the task shows before a folder is made.
        filmed = tuple(camera for camera in task.embodiment.cameras if camera.key in first[0])
        recorder = stack.enter_context(Recorder(out, embodiment=replace(task.embodiment, cameras=filmed)))
        if recorder.episodes:
            _check_same_start(first[0], out)
        missing = range(recorder.episodes, episodes)
        if processes is None:
            processes = min(cores(), (len(missing) + shelves) // _JOBS_PER_PROCESS) if task.is_costly else 1
        run = stack.enter_context(_workers(own, processes))
        with progress("Collecting", episodes, recorder.episodes) as advance:
            for frames in run(_Worker.demonstrate, ((index,) for index in missing)):
                for frame in frames:
                    recorder.add(frame)
                recorder.save_episode()
                advance(1)
        if shelves:
            _write_pictures(run, out / IMAGE_TEXT, shelves)


class _Worker:
    def __init__(self, task: Task, seed: int, large: bool) -> None:
        self.task, self.seed, self.large = task, seed, large
        self.env = task.make()

    def demonstrate(self, index: int) -> Frames:
        """An episode in which the expert succeeds. One that noise spoils gives way to another start."""
        env, key, expert = self.env, self.task.embodiment.action[0].key, self.task.expert(self.env)
        for stream in _ATTEMPT_STREAMS:
            seed = episode_seed(self.seed, index, stream)
            observation, info = env.reset(seed=seed, options={"demonstration": index})
            frames, ended = [], False
            while not ended:
                action = expert()
                observation |= cast(Any, env).closeup() if self.large else {}
                frames.append(observation | info.get("labels", {}) | {key: action})
                observation, _, terminated, truncated, info = env.step(action)
                ended = terminated or truncated
            if info["is_success"]:
                return frames
        raise ActuoError(
            f"The expert failed {len(_ATTEMPT_STREAMS)} times at episode {index}. Change --seed."
        )

    def picture(self, index: int, folder: Path) -> list[Example]:
        assert self.task.picture_shelf
        with writing_to(folder):
            return self.task.picture_shelf(index, episode_seed(self.seed, index, _PICTURE_STREAM), folder)


@contextmanager
def _workers(own: _Worker, processes: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yields `run(method, argument tuples)`, which gives the results in order and holds only a few."""
    if processes <= 1:
        yield lambda job, calls: (job(own, *arguments) for arguments in calls)
        return
    ahead = processes if own.large else 3 * processes  # An episode of large pictures takes 100 MB.
    with simulators(processes, partial(_Worker, own.task, own.seed, own.large), "--processes") as submit:
        yield lambda job, calls: map_ahead(lambda given: submit(job, *given).result(), calls, ahead, ahead)


def _write_pictures(run: Callable[..., Iterator[list[Example]]], path: Path, shelves: int) -> None:
    with writing_to(path.parent):
        path.parent.mkdir(exist_ok=True)
    with progress("Picturing products", shelves) as advance:

        def examples() -> Iterator[Example]:
            for of_shelf in run(_Worker.picture, ((index, path.parent) for index in range(shelves))):
                yield from of_shelf
                advance(1)

        write_image_text(path, examples())


def _check_same_start(start: dict[str, Any], out: Path) -> None:
    recorded = open_dataset(out).episodes[0]
    first = {"prompt": ""} | {key: column[0] for key, column in recorded.columns.items()}
    for key, value in ({"prompt": ""} | start).items():
        if key in recorded.cameras:
            continue
        if not (value == first[key] if isinstance(value, str) else np.allclose(value, first[key], atol=1e-4)):
            raise ActuoError(
                f"{out} was collected with another --level or --seed, or other options. Choose another --out."
            )
