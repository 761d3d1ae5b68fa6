"""The checks that read no picture, which are cheap enough to run before every training."""

import logging
from collections.abc import Iterator

from actuo.data.checks.motion import Motion
from actuo.data.checks.problems import Problem, grouped, printable, with_files
from actuo.data.checks.records import clock_drift, empty_instructions, lost_columns
from actuo.data.dataset import Dataset
from actuo.embodiment import Embodiment

logger = logging.getLogger(__name__)


def warn_of_problems(dataset: Dataset, embodiment: Embodiment) -> None:
    """Logs one warning for each kind of problem. It expects episodes that `Table` has accepted."""
    kinds = set()
    for group in grouped(with_files(_problems(dataset, embodiment), dataset.episodes)):
        if group.title not in kinds:
            kinds.add(group.title)
            file = f" File: {group.file}" if group.file else ""
            logger.warning("%s", printable(f"{dataset.name}: {group.heading}. {group.example}{file}"))
    if kinds:
        logger.info("`actuo inspect` lists every problem of %s, and checks its videos too.", dataset.path)


def _problems(dataset: Dataset, embodiment: Embodiment) -> Iterator[Problem]:
    yield from Motion(dataset.episodes, embodiment).problems()
    if any(any(episode.prompts) for episode in dataset.episodes):  # A single task needs no instruction.
        yield from empty_instructions(dataset.episodes)
    for episode in dataset.episodes:
        yield from clock_drift(episode, embodiment.fps)
        for key in embodiment.widths:
            yield from lost_columns(dataset, episode, key)
