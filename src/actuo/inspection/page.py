"""The findings as one HTML page, whose size does not grow with the dataset."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
from PIL import Image

from actuo.data.checks.problems import TITLES, Group, Problem, grouped, printable
from actuo.data.dataset import Dataset, Episode, FrameSource
from actuo.embodiment.files import embodiment_toml
from actuo.errors import ActuoError
from actuo.inspection.findings import Findings
from actuo.inspection.lanes import Lane, lanes_of
from actuo.inspection.text import ORIGINS, camera_notes, instruction_lines, shortened
from actuo.parallel import map_on_cores
from actuo.report import data_uri, write_page

MAX_EPISODES = 16
_MAX_FAULTY = 12  # Leaves room for sound episodes to compare with.
_MAX_CAMERAS = 4
_THUMBNAILS = 6
_THUMBNAIL_PIXELS = 192
_MAX_INSTRUCTIONS = 12


@dataclass(frozen=True)
class Card:
    """One episode on the page."""

    episode: Episode
    instruction: str
    problems: Sequence[Problem]
    strips: dict[str, list[tuple[int, str | None]]]  # By camera: frames, with a picture if they can be read.
    lanes: Sequence[Lane]
    hidden_lanes: int

    def marks(self, field: str) -> list[tuple[int, int]]:
        """The first and last frames of each problem in that field."""
        return [p.frames or (0, len(self.episode) - 1) for p in self.problems if p.field == field]


def write_findings(path: Path, findings: Findings) -> None:
    groups = grouped(findings.problems)
    cards = list(map_on_cores(lambda episode: _card(episode, findings), _shown(findings.dataset, groups)))
    write_page(
        path,
        "inspect.html",
        title=printable(findings.dataset.name or findings.dataset.path.name),
        findings=findings,
        dataset=findings.dataset,
        faulty=len({problem.episode for problem in findings.problems} - {None}),
        groups=groups,
        cards=cards,
        titles=TITLES,
        cameras=camera_notes(findings),
        instructions=instruction_lines(findings, _MAX_INSTRUCTIONS),
        origin=ORIGINS[findings.origin],
        toml=embodiment_toml(findings.embodiment) if findings.embodiment else None,
        printable=printable,
    )


def _shown(dataset: Dataset, groups: Sequence[Group]) -> list[Episode]:
    """An episode of each group of problems in turn, then others spread over the dataset."""
    turns = chain.from_iterable(zip_longest(*(group.problems for group in groups)))
    faulty = dict.fromkeys(problem.episode for problem in turns if problem and problem.episode is not None)
    chosen = list(faulty)[:_MAX_FAULTY]
    for rest in ([e.index for e in dataset.episodes if e.index not in faulty], list(faulty)[_MAX_FAULTY:]):
        chosen += [rest[at] for at in _spread(len(rest), MAX_EPISODES - len(chosen))]
    return [episode for episode in dataset.episodes if episode.index in chosen]


def _spread(length: int, count: int) -> list[int]:
    return np.linspace(0, length - 1, min(length, count)).round().astype(int).tolist()


def _card(episode: Episode, findings: Findings) -> Card:
    problems = [problem for problem in findings.problems if problem.episode == episode.index]
    faulty = {problem.field for problem in problems}
    strips = {}
    for key in sorted(episode.cameras, key=lambda key: key not in faulty)[: _MAX_CAMERAS * findings.decoded]:
        spans = [problem.frames for problem in problems if problem.field == key and problem.frames]
        strips[key] = [(at, _thumbnail(episode.cameras[key], at)) for at in _frames(len(episode), spans)]
    if any(problem.kind == "unreadable_episode" for problem in problems):
        return Card(episode, "", problems, strips, (), 0)
    lanes, hidden = lanes_of(episode, findings.embodiment)
    return Card(episode, shortened(episode.prompts[0]), problems, strips, lanes, hidden)


def _frames(length: int, spans: Sequence[tuple[int, int]]) -> list[int]:
    """Spread evenly, but with the start of each problem in place of the frame nearest to it."""
    frames = np.array(_spread(length, _THUMBNAILS))
    for first, _ in spans:
        frames[np.abs(frames - first).argmin()] = first
    return frames.tolist()


def _thumbnail(source: FrameSource, frame: int) -> str | None:
    with suppress(ActuoError):  # The camera's check has reported it.
        [pixels] = source.read(frame, frame + 1)
        image, buffer = Image.fromarray(pixels), io.BytesIO()
        image.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
        image.save(buffer, "JPEG", quality=75)
        return data_uri("image/jpeg", buffer.getvalue())
    return None
