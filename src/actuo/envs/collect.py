"""Records a task's scripted expert as a dataset."""

from pathlib import Path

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
        for index in range(recorder.episodes, episodes):
            observation, _ = env.reset(seed=episode_seed(seed, index, _STREAM), options={"demonstration": index})
            ended = False
            while not ended:
                action = expert()
                recorder.add(observation | {embodiment.action[0].key: action})
                observation, _, terminated, truncated, _ = env.step(action)
                ended = terminated or truncated
            recorder.save_episode()
            advance(1)
