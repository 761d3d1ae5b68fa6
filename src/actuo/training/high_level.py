"""Trains a high level: its wordings from demonstrations, and its eyes from pictures with labelled boxes."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from actuo.data.image_text import Box, read_picture
from actuo.data.table import fingerprint
from actuo.embodiment import Camera
from actuo.errors import ActuoError
from actuo.grounding.crops import halved, squares_around
from actuo.grounding.finder import MAX_THINGS, overview
from actuo.grounding.high_level import Description, HighLevel
from actuo.grounding.phrasebook import Phrasebook
from actuo.grounding.readers import Reader, ScratchReader, SiglipReader
from actuo.nn.siglip import load_siglip, read_siglip_config
from actuo.parallel import map_on_cores
from actuo.progress import progress
from actuo.tokens import SiglipTokeniser
from actuo.training.cuts import stretches, target_points
from actuo.training.sources import Source, TextSource

logger = logging.getLogger(__name__)

SCRATCH = "scratch"
_MAX_BOXES = 10_000  # With their pictures they take up to 1.5 GB. Of more, a sample of the pictures is used.
_REGION_MARGIN = 0.03  # Of the picture.
_STRAYS = 0.01  # The share of targets, on each side, that may have been knocked or dropped out of the region.
_CALIBRATION_BOXES = 64
_LEARNING_RATE = 3e-3

Labelled = dict[Path, dict[Box, float | None]]  # By picture: each thing, and its turn in degrees if given.


@dataclass(frozen=True)
class HighLevelPlan:
    reader: str  # SigLIP's folder or id, or `SCRATCH`.
    camera: Camera  # What it looks through when it runs,
    box_key: str  # and the demonstrations' boxes in that view.
    steps: int  # Of each network that is trained.
    seed: int


def labelled_boxes(texts: Sequence[TextSource]) -> Labelled:
    """All that any example marks in each picture."""
    pictures: Labelled = {}
    for example in (example for text in texts for example in text.file):
        for box, turn in zip(example.boxes, example.turns or [None] * len(example.boxes), strict=True):
            things = pictures.setdefault(example.image, {})
            things[box] = things.get(box) if turn is None else turn
            if len(things) > MAX_THINGS:
                raise ActuoError(
                    f"{example.image} has over {MAX_THINGS} boxes, the most that a high level reads."
                )
    if len({box.label for things in pictures.values() for box in things}) < 2:
        raise ActuoError(
            "A high level learns from pictures in which every thing has a box with its name. Add an "
            "image-text file (.jsonl) with such boxes to --data."
        )
    return pictures


def describe_high_level(
    plan: HighLevelPlan, sources: Sequence[Source], steps: Sequence[str], origin: str
) -> Description:
    """All that follows from the demonstrations. It is quick, so that a fault shows before any training."""
    lessons, points = [], []
    for source in sources:
        found = stretches(source.training, steps)
        points += [point for each in target_points(source.training, plan.box_key, found) for point in each]
        for episode in found:
            for prompt, run in groupby(episode, key=lambda stretch: stretch.prompt):
                lessons.append((prompt, [(stretch.step, stretch.name) for stretch in run]))
    low, high = np.quantile(points, [_STRAYS, 1 - _STRAYS], axis=0)
    region = np.append(low - _REGION_MARGIN, high + _REGION_MARGIN)
    seen = {fingerprint(e, source.embodiment) for source in sources for e in source.training.episodes}
    return Description(
        plan.camera,
        Phrasebook.fit(lessons),
        tuple(region.tolist()),
        None if plan.reader == SCRATCH else read_siglip_config(plan.reader),
        turns=False,
        least_match=-1.0,
        trained_on=tuple(sorted(seen)),
        origin=origin,
    )


def train_high_level(
    plan: HighLevelPlan, description: Description, labelled: Labelled, device: torch.device
) -> HighLevel:
    torch.manual_seed(plan.seed)
    reader: Reader = ScratchReader()
    if siglip := description.siglip:
        reader = SiglipReader(load_siglip(plan.reader), SiglipTokeniser(plan.reader, siglip.length))
    seen = Pictures(labelled, np.random.default_rng(plan.seed), device)
    model = HighLevel(replace(description, turns=seen.has_turns), reader).to(device)
    fit_network("Finding things", model.finder, plan.steps, lambda: model.finder.loss(*seen.overviews(8)))
    if turner := model.turner:
        fit_network("Turning labels", turner, plan.steps, lambda: turner.loss(*seen.squares(32)[:2]))
    if isinstance(reader, ScratchReader):
        fit_network("Reading labels", reader, 2 * plan.steps, lambda: reader.loss(*seen.squares(32)))
    model.description = replace(model.description, least_match=_least_match(model, labelled, device))
    return model.eval()


class Pictures:
    """Draws batches, with colours changed at random so that no network relies on those of known things."""

    def __init__(self, labelled: Labelled, random: np.random.Generator, device: torch.device) -> None:
        paths = sorted(labelled, key=lambda _: random.random())
        paths = paths[: np.searchsorted(np.cumsum([len(labelled[p]) for p in paths]), _MAX_BOXES, "right")]
        if len(paths) < len(labelled):
            logger.info("The high level learns from %d of the %d pictures.", len(paths), len(labelled))
        boxes = [np.array([box[1:] for box in labelled[path]], np.float32) for path in paths]

        def cut(number: int) -> tuple[Tensor, Tensor]:
            picture = read_picture(paths[number])
            return overview(picture), halved(squares_around(picture, boxes[number])).round().byte()

        overviews, squares = zip(*map_on_cores(cut, range(len(paths))), strict=True)
        self._overviews, self._squares = torch.stack(overviews), torch.cat(squares)
        self._boxes, self._device = pad_sequence([torch.from_numpy(each) for each in boxes], True), device
        self._names = [box.label for path in paths for box in labelled[path]]
        turns = [turn for path in paths for turn in labelled[path].values()]
        self._turns = torch.tensor([math.radians(turn or 0) for turn in turns])
        turned = [row for row, turn in enumerate(turns) if turn is not None]
        self.has_turns, self._rows = bool(turned), torch.tensor(turned or range(len(turns)))

    def overviews(self, count: int) -> tuple[Tensor, Tensor]:
        """With their boxes, and mirrored or transposed."""
        rows = torch.randint(len(self._overviews), (count,))
        pixels, corners = self._overviews[rows], self._boxes[rows].unflatten(2, (2, 2))
        for axis in (0, 1):
            if torch.rand(()) < 0.5:
                pixels, corners[..., axis] = pixels.flip(-1 - axis), 1 - corners[..., axis].flip(-1)
        if torch.rand(()) < 0.5:
            pixels, corners = pixels.transpose(2, 3), corners.flip(-1)
        return self._recoloured(pixels), corners.flatten(2).to(self._device)

    def squares(self, count: int) -> tuple[Tensor, Tensor, list[str]]:
        """With their turns and names. Where some boxes have a turn, those without are left out."""
        rows = self._rows[torch.randint(len(self._rows), (count,))]
        names = [self._names[row] for row in rows.tolist()]
        return self._recoloured(self._squares[rows]), self._turns[rows].to(self._device), names

    def _recoloured(self, pixels: Tensor) -> Tensor:
        gains = torch.empty(len(pixels), 3, 1, 1, device=self._device).uniform_(0.8, 1.2)
        return gains * pixels[:, torch.randperm(3)].to(self._device)


def fit_network(title: str, network: nn.Module, steps: int, draw_loss: Callable[[], Tensor]) -> None:
    optimiser = torch.optim.AdamW(
        network.parameters(), _LEARNING_RATE, (0.9, 0.99), weight_decay=0.05, fused=True
    )
    with progress(title, steps) as advance:
        for step in range(steps):
            rise, fall = min(1, 10 * (step + 1) / steps), (1 + math.cos(math.pi * step / steps)) / 2
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * rise * fall
            optimiser.zero_grad()
            (loss := draw_loss()).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, error_if_nonfinite=True)
            optimiser.step()
            advance(1, f"loss {loss.item():.4f}")


@torch.inference_mode()
def _least_match(model: HighLevel, labelled: Labelled, device: torch.device) -> float:
    """Halfway between a poor match of a label with its own name, and a good one with another."""
    things = {box.label: (path, box) for path in labelled for box in labelled[path]}
    names = [*things][:_CALIBRATION_BOXES]
    squares = [
        squares_around(read_picture(path), np.array([box[1:]]))
        for path, box in (things[name] for name in names)
    ]
    matches = model.match(torch.cat(squares).to(device), names)
    own = torch.eye(len(names), dtype=torch.bool, device=device)
    found = own[matches.argmax(dim=0)].diagonal().sum()
    logger.info("Among %d of its pictured labels, the high level finds that of %d names.", len(names), found)
    return float(matches[own].quantile(0.1) + matches[~own].quantile(0.95)) / 2
