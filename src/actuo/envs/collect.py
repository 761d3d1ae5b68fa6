"""Records a task's scripted expert as a dataset."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from actuo.data.formats import open_dataset
from actuo.data.recording.recorder import Recorder
from actuo.envs import Task, episode_seed
from actuo.errors import ActuoError
from actuo.progress import progress

_STREAM = 2  # Apart from the streams of evaluation, so that no demonstration has an evaluation's start.


def collect(task: Task, episodes: int, out: Path, seed: int = 0) -> None:
    """Records until `out` holds `episodes`, so repeating the call finishes an interrupted one."""
    if episodes < 1:
        raise ActuoError(f"--episodes must be at least 1, not {episodes}.")
    env, embodiment = task.make(), task.embodiment
    expert = task.expert(env)
    with (
        env,
        Recorder(out, embodiment=embodiment) as recorder,
        progress("Collecting", episodes, recorder.episodes) as advance,
    ):
        if recorder.episodes:
            _check_same_start(env, out, seed)
        for index in range(recorder.episodes, episodes):
            observation = _start(env, seed, index)
            ended = False
            while not ended:
                action = expert()
                recorder.add(observation | {embodiment.action[0].key: action})
                observation, _, terminated, truncated, _ = env.step(action)
                ended = terminated or truncated
            recorder.save_episode()
            advance(1)


def _start(env: gymnasium.Env, seed: int, index: int) -> dict[str, Any]:
    return env.reset(seed=episode_seed(seed, index, _STREAM), options={"demonstration": index})[0]


def _check_same_start(env: gymnasium.Env, out: Path, seed: int) -> None:
    start, recorded = _start(env, seed, 0), open_dataset(out).episodes[0]
    expected = {"prompt": ""} | {key: value for key, value in start.items() if key not in recorded.cameras}
    first = {"prompt": ""} | recorded.frame(0)
    if not all(np.array_equal(value, first[key]) for key, value in expected.items()):
        raise ActuoError(f"{out} was collected with another --level or --seed. Choose another --out.")
