"""Opens the datasets of a run, and splits each into training and held-out episodes."""

import hashlib
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from actuo.data.checks import warn_of_problems
from actuo.data.dataset import Dataset, Episode
from actuo.data.describe import describe
from actuo.data.formats import open_dataset
from actuo.data.table import Table, fingerprint
from actuo.embodiment import Embodiment, load_embodiment
from actuo.errors import ActuoError

logger = logging.getLogger(__name__)

_MAX_DEFAULT_HELD_OUT = 10


@dataclass(frozen=True)
class Source:
    path: Path
    embodiment: Embodiment
    training: Table
    held_out: Table | None
    weight: float  # Its share of every batch, against the other sources' weights.

    def digest(self) -> str:
        """Changes with anything that training reads, but not when the dataset moves."""
        table = self.training
        digest = hashlib.blake2b(repr(table.prompts).encode(), digest_size=8)
        for array in (table.ends, table.state, table.actions, table.prompt_numbers):
            digest.update(array.tobytes())
        for camera in self.embodiment.cameras:
            for episode in (episode for episode in table.episodes if camera.key in episode.cameras):
                digest.update(episode.cameras[camera.key].content_key().encode())
        return digest.hexdigest()


def open_sources(
    data: Sequence[str],
    embodiments: Sequence[str] = (),
    weights: Sequence[float] = (),
    held_out: int | None = None,
    exclude: Sequence[str] = (),
) -> list[Source]:
    """`embodiments` has one entry for all datasets or one each, where `auto` infers it from the data.

    `exclude` lists episodes as `EPISODE`, or as `DATASET:EPISODE` with datasets counted from 0.
    """
    if not data:
        raise ActuoError("Give at least one dataset with --data.")
    if len(embodiments) not in (0, 1, len(data)):
        raise ActuoError(
            f"Give one --embodiment, or one for each of the {len(data)} datasets (`auto` infers)."
        )
    if weights and (len(weights) != len(data) or not all(0 < weight < math.inf for weight in weights)):
        raise ActuoError(f"Give one positive number in --weights for each of the {len(data)} datasets.")
    excluded = [_parse_exclusion(entry, len(data)) for entry in exclude]
    sources = []
    for number, location in enumerate(data):
        name = embodiments[number % len(embodiments)] if embodiments else "auto"
        declared = None if name == "auto" else load_embodiment(name)
        dataset = open_dataset(location)
        dataset = _without(dataset, {episode for owner, episode in excluded if owner == number})
        for camera in dataset.missing_cameras:
            logger.warning("%s declares the camera %r, which has no files; it is left out.", location, camera)
        try:
            source = _split(dataset, describe(dataset, declared), held_out)
        except ActuoError as error:
            if len(data) == 1:
                raise
            raise ActuoError(f"In {location} (dataset {number}): {error}") from error
        if os.environ.get("RANK", "0") == "0":  # Under torchrun, every process would say the same.
            warn_of_problems(dataset, source.embodiment)
        sources.append(replace(source, weight=weights[number]) if weights else source)
    return _with_distinct_names(sources)


def _parse_exclusion(entry: str, datasets: int) -> tuple[int, int]:
    owner, _, episode = (f"0:{entry}" if datasets == 1 and ":" not in entry else entry).partition(":")
    if not (owner.isdecimal() and episode.isdecimal() and int(owner) < datasets):
        raise ActuoError(
            f"--exclude {entry}: write EPISODE, or with several datasets DATASET:EPISODE, as in 0:17."
        )
    return int(owner), int(episode)


def _without(dataset: Dataset, indices: set[int]) -> Dataset:
    for index in indices - {episode.index for episode in dataset.episodes}:
        raise ActuoError(f"{dataset.path} has no episode {index} to exclude.")
    return replace(
        dataset, episodes=[episode for episode in dataset.episodes if episode.index not in indices]
    )


def _split(dataset: Dataset, embodiment: Embodiment, count: int | None) -> Source:
    """Holds out the source's own validation episodes, or else those with the lowest fingerprints.

    That choice is the same for every seed and file order, and copies of an episode stay on one side.
    """
    marks: dict[Episode, str] = {episode: fingerprint(episode, embodiment) for episode in dataset.episodes}
    trainable = sorted({mark for episode, mark in marks.items() if episode.split == "train"})
    if count is None:
        has_own = not set(marks.values()) <= set(trainable)
        count = (
            0 if has_own or len(trainable) < 3 else min(math.ceil(len(trainable) / 10), _MAX_DEFAULT_HELD_OUT)
        )
    if not 0 <= count < len(trainable):
        raise ActuoError(
            f"Cannot hold out {count} of {len(trainable)} distinct training episodes. Set --held-out."
        )
    trained = set(trainable[count:])
    training = Table([e for e, mark in marks.items() if mark in trained and e.split == "train"], embodiment)
    held = [episode for episode, mark in marks.items() if mark not in trained]
    # The square root keeps a large dataset from drowning a small one.
    return Source(
        dataset.path, embodiment, training, Table(held, embodiment) if held else None, len(training) ** 0.5
    )


def _with_distinct_names(sources: list[Source]) -> list[Source]:
    """Datasets of one robot share an embodiment. Different robots that share a name are numbered."""
    renamed = []
    for source in sources:
        name = source.embodiment.name
        namesakes = [other.embodiment for other in sources if other.embodiment.name == name]
        if any(other != source.embodiment for other in namesakes):
            name = f"{name}-{namesakes.index(source.embodiment) + 1}"
        renamed.append(replace(source, embodiment=replace(source.embodiment, name=name)))
    return renamed
