from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import FlagCreatePairsOff, Positional, arg


@dataclass(frozen=True)
class Convert:
    """Copy demonstrations in any readable format to a LeRobot v3.0 dataset."""

    data: Annotated[Positional[str], arg(metavar="DATA")]
    """A dataset's path or Hugging Face id. It is only read."""
    out: Annotated[Path, arg(metavar="DIR")]
    """A new or empty folder."""
    embodiment: Annotated[str | None, arg(metavar="NAME|FILE")] = None
    """A built-in name or a TOML file that says which columns are the state and the action."""
    fps: Annotated[float | None, arg(metavar="HZ")] = None
    """Frames per second, for a source that does not state them."""
    exclude: Annotated[tuple[int, ...], arg(metavar="EPISODE")] = ()
    """Episodes to leave out, by the numbers that `actuo inspect` gives."""
    lossless: FlagCreatePairsOff[bool] = False
    """Keep every pixel exactly, in larger files."""

    def run(self) -> None:
        from actuo.data.convert import convert
        from actuo.data.formats import open_dataset
        from actuo.embodiment import load_embodiment

        embodiment = load_embodiment(self.embodiment) if self.embodiment else None
        source = open_dataset(self.data).without(self.exclude)
        convert(source, self.out, embodiment, fps=self.fps, lossless=self.lossless, show_progress=True)
        print(f"Wrote {len(source.episodes)} episodes to {self.out}.")
