"""The high level, and its folder within a policy's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from actuo.checkpoint import HIGH_LEVEL, WEIGHTS, read_versioned, write_versioned
from actuo.embodiment import Camera
from actuo.errors import ActuoError
from actuo.grounding.crops import squares_around, upright
from actuo.grounding.finder import Finder, Turner, overview
from actuo.grounding.phrasebook import Phrasebook
from actuo.grounding.readers import Reader, ScratchReader, SiglipReader
from actuo.nn.siglip import Siglip, SiglipConfig
from actuo.schema import from_plain, to_plain
from actuo.tokens import SiglipTokeniser
from actuo.weights import read_tensors, shapes_only, write_tensors

DESCRIPTION = "high_level.json"
# As multiples of the least match: one that needs no second look, and the least for half of a name.
_SURE_MATCH, _HALF_MATCH = 4 / 3, 1 / 2


@dataclass(frozen=True)
class Description:
    camera: Camera
    phrasebook: Phrasebook
    # Left, top, right and bottom of where targets lay in the demonstrations. What lies elsewhere, such as in
    # a tote, is never chosen.
    region: tuple[float, ...]
    siglip: SiglipConfig | None  # None for a reader that was trained from scratch.
    turns: bool  # Whether it learned how things are turned. If not, they are read as they lie.
    least_match: float  # The cosine below which a thing is not the one named.
    trained_on: tuple[str, ...]  # Fingerprints of the whole episodes, of which the low level saw only cuts.
    origin: str  # A digest of all that decided it, by which a repeated command knows its own work.

    def __post_init__(self) -> None:
        if len(self.region) != 4:
            raise ActuoError(f"A high level's region is four numbers, not {len(self.region)}.")


class HighLevel(nn.Module):
    def __init__(self, description: Description, reader: Reader) -> None:
        super().__init__()
        self.description = description
        self.finder, self.turner, self.reader = Finder(), Turner() if description.turns else None, reader
        self._name = lru_cache(maxsize=4096)(lambda name: reader.names([name])[0])

    @torch.inference_mode()
    def candidates(self, picture: np.ndarray) -> np.ndarray:
        """Boxes [things, 4] of what lies in the region, as shares of the picture, uint8 [H, W, 3]."""
        boxes, region = self.finder.find(overview(picture).to(self._device)), self.description.region
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        return boxes[((centres >= region[:2]) & (centres <= region[2:])).all(axis=1)]

    @torch.inference_mode()
    def choose(self, picture: np.ndarray, boxes: np.ndarray, name: str) -> np.ndarray | None:
        """The one of `boxes` whose label matches the name best, if any matches."""
        if not len(boxes):
            return None
        squares = squares_around(picture, boxes).to(self._device)
        for quarters in (0, 2) if self.turner else (0, 2, 1, 3):  # Further turns, until a label matches.
            matches = self.match(squares, [name], quarters)[:, 0]
            best = int(matches.argmax())
            if self._bears(squares[best : best + 1], name, float(matches[best]), quarters):
                return boxes[best]
        return None

    def match(self, squares: Tensor, names: Sequence[str], quarters: int = 0) -> Tensor:
        """Cosines [squares, names]. A label is read both ways up where the turner is in doubt."""
        turns, doubted = torch.zeros(len(squares), device=self._device), None
        if self.turner:
            turns, doubted = self.turner.turns(squares)
        turns = turns + quarters * math.pi / 2
        named = torch.stack([self._name(name) for name in names], dim=1)
        matches = self.reader.crops(upright(squares, turns, self.reader.size)) @ named
        if doubted is not None and doubted.any():
            others = self.reader.crops(upright(squares[doubted], turns[doubted] + math.pi, self.reader.size))
            matches[doubted] = matches[doubted].maximum(others @ named)
        return matches

    def _bears(self, square: Tensor, name: str, match: float, quarters: int) -> bool:
        """Whether a label that has this `match` with a name is that thing's.

        The brand or the goods alone can give a fair match, so each half of the name must then be there too. A
        reader from scratch has never met half a name.
        """
        least, words = self.description.least_match, name.split()
        if match < least:
            return False
        if match >= _SURE_MATCH * least or len(words) < 2 or self.description.siglip is None:
            return True
        halves = [" ".join(half) for half in (words[: len(words) // 2], words[len(words) // 2 :])]
        return bool(self.match(square, halves, quarters).min() >= _HALF_MATCH * least)

    @property
    def _device(self) -> torch.device:
        return self.finder.head.weight.device


def save_high_level(policy: Path, model: HighLevel) -> None:
    """The description comes last, so a folder that has it is whole."""
    folder = policy / HIGH_LEVEL
    write_tensors(folder / WEIGHTS, model.state_dict(), step=0)
    if isinstance(model.reader, SiglipReader):
        model.reader.tokeniser.save(folder)
    write_versioned(folder / DESCRIPTION, to_plain(model.description))


def read_description(policy: Path) -> Description:
    path = policy / HIGH_LEVEL / DESCRIPTION
    return from_plain(Description, read_versioned(path), str(path))


def load_high_level(policy: Path) -> HighLevel:
    description, folder = read_description(policy), policy / HIGH_LEVEL
    with shapes_only():  # No tensor has a value until the file gives it one.
        reader: Reader = ScratchReader()
        if siglip := description.siglip:
            reader = SiglipReader(Siglip(siglip), SiglipTokeniser(folder, siglip.length))
        model = HighLevel(description, reader)
    model.load_state_dict(read_tensors(folder / WEIGHTS, model.state_dict()), assign=True)
    return model.eval()
