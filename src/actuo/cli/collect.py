from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from actuo.cli.store_options import StoreOptions


@dataclass(frozen=True, kw_only=True)
class Collect(StoreOptions):
    """Record a task's scripted expert as a LeRobot dataset."""

    env: Annotated[Positional[str], arg(metavar="ENV")]
    """A task with an expert: darkstore or detour."""
    episodes: int
    """How many the dataset should hold. Repeating the command goes on where it stopped."""
    out: Path
    """The dataset's folder."""
    seed: int = 0
    """With an episode's index, decides its start. No start is one of evaluation's."""
    shelves: int | None = None
    """darkstore: how many shelves of products to picture and describe. By default one per three episodes."""
    catalogue: bool | None = None
    """darkstore: False keeps the `catalogue` split out of those pictures, which then show nothing new."""
    large: bool = False
    """darkstore: also record the camera in which labels can be read. It takes several times as long."""
    processes: int | None = None
    """Processes that simulate. By default one per core for darkstore."""

    def run(self) -> None:
        from actuo.envs import find_task
        from actuo.envs.collect import IMAGE_TEXT, collect

        task = find_task(self.env, self.level, None, catalogue=self.catalogue, **self.choices())
        collect(task, self.episodes, self.out, self.seed, self.shelves, self.processes, self.large)
        print(f"The dataset is in {self.out}.")
        if (self.out / IMAGE_TEXT).exists():
            print(f"Pictures with text are in {self.out / IMAGE_TEXT}.")
