"""Cuts demonstrations into one episode for each subtask, as a low level under a high level learns them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from actuo.data.dataset import PROMPT, Episode, FrameSource
from actuo.data.stored import key_of
from actuo.data.table import Table
from actuo.embodiment import Camera, Embodiment, Part, split_parts
from actuo.errors import ActuoError
from actuo.executor import hold_after
from actuo.grounding import DONE_KEY, TARGET_KEY
from actuo.grounding.phrasebook import split_subtask, with_name
from actuo.training.sources import Source

# A cut goes on past its step's end, to teach that the step is done and that the robot then holds still.
_AFTER_S = 0.5
_ENDING_S = 0.3  # An episode's last step has no frames after it, so its own last ones stand in.


@dataclass(frozen=True)
class Stretch:
    """The rows of a table in which one step is taken with one thing."""

    step: str
    name: str
    prompt: str
    start: int
    stop: int


def stretches(table: Table, steps: Sequence[str]) -> list[list[Stretch]]:
    """Those of each episode."""
    changes = np.flatnonzero(np.diff(table.subtask_numbers) | np.diff(table.prompt_numbers)) + 1
    found: list[list[Stretch]] = [[] for _ in table.episodes]
    for start, stop in pairwise(np.union1d(changes, [0, *table.ends]).tolist()):
        number, subtask = int(table.episode_of(start)), table.subtasks[table.subtask_numbers[start]]
        if (split := split_subtask(subtask, steps)) is None:
            raise ActuoError(
                f"Episode {table.episodes[number].index}, frame {start - table.starts[number]}: the subtask "
                f"{subtask!r:.100} names nothing that has a box in the image-text examples. A high level "
                "needs a subtask for every frame, which calls its target as those examples do."
            )
        found[number].append(Stretch(*split, table.prompts[table.prompt_numbers[start]], start, stop))
    return found


def target_points(table: Table, box_key: str, found: list[list[Stretch]]) -> list[list[np.ndarray]]:
    """For each stretch, its box's centre when the thing became the target: a policy looks only then."""
    boxes, points = table.boxes(box_key), list[list[np.ndarray]]()
    for episode, of_episode in zip(table.episodes, found, strict=True):
        points.append([])
        for name, group in groupby(of_episode, key=lambda stretch: stretch.name):
            run = list(group)
            shown = (box for box in boxes[run[0].start : run[-1].stop] if box.any())
            if (box := next(shown, None)) is None:
                raise ActuoError(
                    f"Episode {episode.index} has no box for {name!r:.100} under {box_key!r}. "
                    f"Give it one, or leave it out with --exclude {episode.index}."
                )
            points[-1] += [(box[:2] + box[2:]) / 2] * len(run)
    return points


def cut_source(source: Source, steps: Sequence[str], box_key: str, cameras: tuple[Camera, ...]) -> Source:
    """The low level sees `cameras`, and is told the centre of the box under `box_key`."""
    robot = source.embodiment
    if robot.fps is None:
        raise ActuoError(f"A high level needs the rate of {robot.name}. Give `fps` in an --embodiment file.")
    embodiment = replace(
        robot,
        cameras=cameras,
        state=(*robot.state, Part(TARGET_KEY, dimensions=("target_x", "target_y"))),
        action=(*robot.action, Part(DONE_KEY, size=1)),
        widths=robot.widths | {TARGET_KEY: 2, DONE_KEY: 1},
    )

    def cut(table: Table) -> Table:
        found = stretches(table, steps)
        each = zip(found, target_points(table, box_key, found), strict=True)
        cuts = (_cuts(table, number, *pair, robot) for number, pair in enumerate(each))
        return Table([episode for episodes in cuts for episode in episodes], embodiment)

    held_out = cut(source.held_out) if source.held_out else None
    return replace(source, embodiment=embodiment, training=cut(source.training), held_out=held_out)


def _cuts(
    table: Table, number: int, found: list[Stretch], points: list[np.ndarray], robot: Embodiment
) -> Iterator[Episode]:
    episode, fps = table.episodes[number], robot.fps or 0
    first, end = table.starts[number], table.ends[number]
    for before, stretch, point in zip([None, *found], found, points, strict=False):
        start, over, stop = stretch.start, stretch.stop, min(stretch.stop + round(_AFTER_S * fps), end)
        if before and before.name == stretch.name:  # So that a step that is begun too soon still works.
            start = (before.start + before.stop) // 2
        if over == end:
            over = max(end - round(_ENDING_S * fps), stretch.start + 1)
        frames = range(int(start - first), int(stop - first))
        given = {PROMPT: np.full(len(frames), with_name(stretch.step), object)}
        given[TARGET_KEY] = np.tile(point, (len(frames), 1))
        rest = hold_after(robot.action, table.actions[over - 1])
        columns = partial(_columns, episode, frames, int(over - start), rest, robot, given)
        cameras = {key: _Excerpt(camera, frames) for key, camera in episode.cameras.items()}
        yield Episode(episode.index, len(frames), columns, cameras, episode.split)


def _columns(
    episode: Episode,
    frames: range,
    over: int,
    rest: np.ndarray,
    robot: Embodiment,
    given: dict[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """From the cut's frame `over` on, the action is `rest`, and nothing is told of the next target."""
    boxes = [camera.box for camera in robot.cameras if camera.box]
    keys = {*(part.key for part in robot.parts), *boxes}
    columns = {key: episode.vectors(key)[frames.start : frames.stop].copy() for key in keys}
    for part, values in split_parts(robot.action, rest):
        columns[part.key][over:, part.columns] = values
    for part in robot.labels:
        columns[part.key][over:, part.columns] = columns[part.key][over - 1, part.columns]
    for key in boxes:
        columns[key][over:] = 0
    return columns | given | {DONE_KEY: (np.arange(len(frames)) >= over).astype(np.float32)}


class _Excerpt(FrameSource):
    def __init__(self, whole: FrameSource, frames: range) -> None:
        self._whole, self._frames, self.location = whole, frames, whole.location

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        self.check_range(start, stop, len(self._frames))
        return self._whole.read(self._frames.start + start, self._frames.start + stop)

    def content_key(self) -> str:
        return key_of(self._whole.content_key(), self._frames.start, self._frames.stop)
