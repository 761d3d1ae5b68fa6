"""Opens the datasets of a run, and splits each into training and held-out episodes."""

import hashlib
import logging
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from actuo.data.checks import warn_of_problems
from actuo.data.dataset import Dataset, Episode
from actuo.data.declared import declared_embodiment
from actuo.data.describe import describe
from actuo.data.formats import open_dataset
from actuo.data.image_text import ImageTextFile, is_image_text
from actuo.data.table import Table, fingerprint
from actuo.embodiment import Embodiment, load_embodiment
from actuo.embodiment.choosing import NoneFits, choose
from actuo.errors import ActuoError
from actuo.parallel import map_on_cores

logger = logging.getLogger(__name__)

_MAX_DEFAULT_HELD_OUT = 10


@dataclass(frozen=True)
class Source:
    path: Path
    embodiment: Embodiment
    training: Table
    held_out: Table | None
    weight: float  # Its share of every batch, against the other sources' weights.
    trained: tuple[str, ...]  # Fingerprints of the episodes in `training`,
    excluded: tuple[str, ...] = ()  # and of those that the user left out.

    def digest(self, subtasks: bool = False) -> str:
        """Changes with anything that training reads, but not when the dataset moves."""
        table = self.training
        digest = hashlib.blake2b(repr(table.prompts).encode(), digest_size=8)
        for array in (table.ends, table.state, table.actions, table.prompt_numbers, table.labels):
            digest.update(array.tobytes())
        if subtasks:
            digest.update(repr(table.subtasks).encode() + table.subtask_numbers.tobytes())
            for key in (camera.box for camera in self.embodiment.cameras if camera.box):
                digest.update(table.boxes(key).tobytes())
        keys = [camera.key for camera in self.embodiment.cameras]
        sources = (e.cameras[key] for key in keys for e in table.episodes if key in e.cameras)
        for content in map_on_cores(lambda source: source.content_key(), sources):
            digest.update(content.encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class TextSource:
    """A file of image-text examples."""

    file: ImageTextFile
    weight: float

    @property
    def path(self) -> Path:
        return self.file.path

    def digest(self) -> str:
        return self.file.fingerprint()


def open_texts(data: Sequence[str], weights: Sequence[float] = ()) -> list[TextSource]:
    """The image-text files among `data`, which `open_sources` passes over."""
    files = {
        number: ImageTextFile(location) for number, location in enumerate(data) if is_image_text(location)
    }
    return [TextSource(file, weights[n] if weights else len(file) ** 0.5) for n, file in files.items()]


def open_sources(
    data: Sequence[str],
    embodiments: Sequence[str] = (),
    weights: Sequence[float] = (),
    held_out: int | None = None,
    exclude: Sequence[str] = (),
    known: Sequence[Embodiment] = (),
) -> list[Source]:
    """`embodiments` has one entry for all datasets or one each, where `auto` infers it from the data.

    `exclude` lists episodes as `EPISODE`, or as `DATASET:EPISODE` with datasets counted from 0. `known` has
    the embodiments of the policy being fine-tuned.
    """
    robots = {number: location for number, location in enumerate(data) if not is_image_text(location)}
    if not robots:
        raise ActuoError("Give at least one dataset of demonstrations with --data.")
    if len(embodiments) not in (0, 1, len(robots)):
        raise ActuoError(
            f"Give one --embodiment, or one for each of the {len(robots)} datasets (`auto` infers)."
        )
    if weights and (len(weights) != len(data) or not all(0 < weight < math.inf for weight in weights)):
        raise ActuoError(f"Give one positive number in --weights for each of the {len(data)} datasets.")
    excluded = [_parse_exclusion(entry, list(robots)) for entry in exclude]
    sources = []
    for place, (number, location) in enumerate(robots.items()):
        name = embodiments[place % len(embodiments)] if embodiments else None
        whole, unwanted = open_dataset(location), {episode for owner, episode in excluded if owner == number}
        dataset = whole.without(unwanted)
        for camera in dataset.missing_cameras:
            logger.warning("%s declares the camera %r, which has no files; it is left out.", location, camera)
        try:
            source = _split(dataset, _embodiment_for(dataset, name, known), held_out)
        except ActuoError as error:
            if len(data) == 1:
                raise
            raise ActuoError(f"In {location} (dataset {number}): {error}") from error
        if os.environ.get("RANK", "0") == "0":  # Under torchrun, every process would say the same.
            warn_of_problems(dataset, source.embodiment)
        marks = _readable_fingerprints([e for e in whole.episodes if e.index in unwanted], source.embodiment)
        sources.append(replace(source, weight=weights[number] if weights else source.weight, excluded=marks))
    return _with_distinct_names(sources)


def _parse_exclusion(entry: str, datasets: list[int]) -> tuple[int, int]:
    owner, _, episode = (
        f"{datasets[0]}:{entry}" if len(datasets) == 1 and ":" not in entry else entry
    ).partition(":")
    if not (owner.isdecimal() and episode.isdecimal() and int(owner) in datasets):
        raise ActuoError(
            f"--exclude {entry}: write EPISODE, or with several datasets DATASET:EPISODE, as in 0:17."
        )
    return int(owner), int(episode)


def _embodiment_for(dataset: Dataset, name: str | None, known: Sequence[Embodiment]) -> Embodiment:
    """With no `name`, a `known` embodiment that fits is kept, so that its features keep their meaning."""
    by_name = {embodiment.name: embodiment for embodiment in known}
    if name is not None:
        return describe(dataset, None if name == "auto" else by_name.get(name) or load_embodiment(name))

    def fit(embodiment: Embodiment) -> Embodiment:
        if (described := describe(dataset, embodiment)).widths != embodiment.widths:
            raise ActuoError(f"Its widths are not those of {embodiment.name}.")
        return described

    try:
        kept = choose(
            () if declared_embodiment(dataset) else known, fit, lambda _: dataset.robot or dataset.name
        )[1]
    except NoneFits:
        return describe(dataset)
    logger.info("Reading %s as %s, like --from. `--embodiment auto` infers it anew.", dataset.path, kept.name)
    return kept


def _readable_fingerprints(episodes: Sequence[Episode], embodiment: Embodiment) -> tuple[str, ...]:
    marks = []
    for episode in episodes:
        with suppress(ActuoError):
            marks.append(fingerprint(episode, embodiment))
    return tuple(marks)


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
    held_out = Table(held, embodiment) if held else None
    weight = len(training) ** 0.5  # The square root keeps a large dataset from drowning a small one.
    return Source(dataset.path, embodiment, training, held_out, weight, tuple(trainable[count:]))


def _with_distinct_names(sources: list[Source]) -> list[Source]:
    """Datasets of one robot share an embodiment. Different robots that share a name are numbered."""
    renamed = []
    for source in sources:
        name = source.embodiment.name
        namesakes = [other.embodiment for other in sources if other.embodiment.name == name]
        if any(other != source.embodiment for other in namesakes):
            name = f"{name}-{namesakes.index(source.embodiment) + 1}"
        renamed.append(replace(source, embodiment=replace(source.embodiment, name=name)))
    # Embodiments compare without their settings, which are what tells one simulated arm from another.
    names = {s.embodiment.name: (replace(s.embodiment, name=""), s.embodiment.settings) for s in renamed}
    if twins := [name for name, described in names.items() if list(names.values()).count(described) > 1]:
        logger.warning(
            "%s differ only in name, and are learned as different robots. If they are one, give them one "
            "--embodiment file; `actuo inspect` prints it.",
            " and ".join(twins),
        )
    return renamed
