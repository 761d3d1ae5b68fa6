from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional


@dataclass(frozen=True)
class Collect:
    """Record a task's scripted expert as a LeRobot dataset."""

    env: Positional[str]
    """A task with an expert: detour."""
    episodes: int
    """How many the dataset should hold. Repeating the command goes on where it stopped."""
    out: Path
    """The dataset's folder."""
    level: str | None = None
    """The task's level. detour has `free` and `told`."""
    seed: int = 0
    """With an episode's index, decides its start. No start is one of evaluation's."""

    def run(self) -> None:
        from actuo.envs import find_task
        from actuo.envs.collect import collect

        collect(find_task(self.env, self.level), self.episodes, self.out, self.seed)
        print(f"The dataset is in {self.out}.")
