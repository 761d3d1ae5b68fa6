"""What a LeRobot episode holds in parquet: its columns, its texts, and any images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from actuo.data.dataset import PROMPT, SUBTASK, Columns
from actuo.data.formats import parquet
from actuo.data.formats.columns import add_prompt, as_text
from actuo.data.formats.lerobot_files import Files, inside
from actuo.data.formats.lerobot_meta import Listed
from actuo.data.frames import EncodedFrames
from actuo.data.stored import check_array_size, file_digest, key_of, reading, stamp_of
from actuo.errors import ActuoError

_ANNOTATIONS = "language_persistent"
_EVENTS = "language_events"


def holds_images(field: pa.Field, declared: bool) -> bool:
    """Whether a column is a camera: `{bytes, path}` always is, and other forms where they are declared."""
    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    return declared and not pa.types.is_null(field.type)


@dataclass(frozen=True)
class Tables:
    files: Files
    visual: frozenset[str]  # The keys of images and videos, which are not columns.
    depth: frozenset[str]  # Those of them that are not read.
    tasks: dict[int, str]
    subtasks: Callable[[], dict[int, str]]
    fps: float | None

    def columns(self, episode: Listed) -> Columns:
        path, rows = self.files.rows(episode)
        names = [
            f.name
            for f in parquet.layout(path)[0]
            if f.name not in self.visual and not holds_images(f, False)
        ]
        annotated = [name for name in names if name in (_ANNOTATIONS, _EVENTS)]
        names = [name for name in names if name not in annotated]
        columns = Columns(path)
        columns.unread = {f"the depth camera {key!r}" for key in self.depth}
        with reading(path):
            table = pa.concat_tables(parquet.read_rows(path, names, rows.start, rows.stop)).flatten()
            for key, column in zip(table.column_names, table.columns, strict=True):
                if (values := parquet.to_numpy(column.combine_chunks())) is None:
                    columns.left_out[key] = f"its rows in {path} differ in length. Give each the same length."
                else:
                    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
                    columns[key] = as_text(values) if is_text else values
                    if key.startswith("annotation.") and values.dtype.kind in "iu":  # As GR00T writes them.
                        columns.unread.add(f"the texts in meta/tasks that the numbers in {key!r} stand for")
            _check_order(columns, episode, path)
            self._add_prompt(columns, episode, len(rows))
            if "subtask_index" in columns and self.subtasks():
                columns[SUBTASK] = self._look_up(columns, "subtask", self.subtasks(), episode)
            for key in annotated:  # Each row may repeat all of the episode's annotations.
                annotations = parquet.read_without_repeats(path, key, rows.start, rows.stop)
                columns.unread |= _unread_annotations(key, annotations)
                if key == _ANNOTATIONS:
                    self._add_annotated_subtasks(columns, annotations, len(rows))
        return columns

    def row_times(self, episode: Listed) -> np.ndarray | None:
        times = self.columns(episode).get("timestamp")
        return times if times is not None and times.dtype.kind in "iuf" else None

    def images(self, episode: Listed, key: str, length: int) -> EncodedFrames:
        location = f"{key!r} in episode {episode.index} of {self.files.root}"
        fetch = partial(self._stored_images, episode, key)
        return EncodedFrames(fetch, length, location, partial(self._images_key, episode, key))

    def _add_prompt(self, columns: Columns, episode: Listed, length: int) -> None:
        if "task_index" in columns and self.tasks:
            known = set(columns["task_index"].ravel().tolist()) <= self.tasks.keys()
            if known or len(episode.tasks) != 1:
                columns[PROMPT] = self._look_up(columns, "task", self.tasks, episode)
                return
        add_prompt(columns, length, episode.tasks[0] if episode.tasks else "")

    def _look_up(self, columns: Columns, noun: str, texts: dict[int, str], episode: Listed) -> np.ndarray:
        column = columns[f"{noun}_index"]
        indices = column.reshape(len(column), -1)[:, 0].tolist()
        if unknown := [index for index in indices if index not in texts and index >= 0]:  # -1 is "none".
            raise ActuoError(
                f"Episode {episode.index} has {noun}_index {unknown[0]}, which the list of {noun}s in "
                f"{self.files.root / 'meta'} lacks. Add it there."
            )
        return as_text(map(texts.get, indices))

    def _add_annotated_subtasks(self, columns: Columns, annotations: pa.Array, length: int) -> None:
        """An annotation of style `subtask` holds from its timestamp until the next one's."""
        if not parquet.is_list(annotations.type) or not len(entries := annotations.flatten()):
            return
        fields = (entries.field(name).to_pylist() for name in ("style", "timestamp", "content"))
        starts = {time: text for style, time, text in zip(*fields, strict=True) if style == "subtask"}
        if starts:
            times = columns.get("timestamp", np.arange(length) / (self.fps or 1)).ravel()
            order = sorted(starts)
            # Annotations' times are float32, which may round to just after a float64 row's.
            begun = np.searchsorted(np.array(order, np.float32), times.astype(np.float32), side="right")
            columns[SUBTASK] = as_text(["", *(starts[time] for time in order)])[begun]

    def _cells(self, episode: Listed, key: str, start: int, stop: int) -> Iterator[bytes | Path | np.ndarray]:
        path, rows = self.files.rows(episode)
        for table in parquet.read_rows(path, [key], rows.start + start, rows.start + stop):
            for cell in table[0]:
                if isinstance(cell, pa.ListScalar) and cell.is_valid:
                    yield np.asarray(parquet.to_numpy(cell.values))
                    continue
                value = cell.as_py()
                value = (value["bytes"] or value.get("path")) if isinstance(value, dict) else value
                if not value or not isinstance(value, bytes | str):
                    raise ActuoError(
                        f"{path} has rows without an image under {key!r}. Repair episode {episode.index}, "
                        f"or leave it out with --exclude {episode.index}."
                    )
                yield inside(self.files.root, value) if isinstance(value, str) else value

    def _stored_images(
        self, episode: Listed, key: str, start: int, stop: int
    ) -> Iterator[bytes | np.ndarray]:
        for cell in self._cells(episode, key, start, stop):
            if isinstance(cell, Path):
                check_array_size(stamp_of(cell).size, cell)
            yield cell.read_bytes() if isinstance(cell, Path) else cell

    def _images_key(self, episode: Listed, key: str) -> str:
        path, rows = self.files.rows(episode)
        with reading(path):  # The table may only name files, whose bytes then count too.
            named = [file_digest(c) for c in self._cells(episode, key, 0, len(rows)) if isinstance(c, Path)]
        return key_of(file_digest(path), key, rows.start, *named)


def _unread_annotations(key: str, annotations: pa.Array) -> set[str]:
    entries = (annotations.flatten() if parquet.is_list(annotations.type) else annotations).drop_null()
    styled = pa.types.is_struct(entries.type) and entries.type.get_field_index("style") >= 0
    styles = entries.field("style").unique().to_pylist() if styled else [None] if len(entries) else []
    return {
        f"the annotations {f'of style {style!r} ' if style else ''}in {key!r}"
        for style in styles
        if (key, style) != (_ANNOTATIONS, "subtask")
    }


def _check_order(columns: Columns, episode: Listed, path: Path) -> None:
    """Rows are paired with frames, and with the actions that follow them, by their order."""
    frames = columns.get("frame_index")
    if frames is not None and frames.dtype.kind in "if" and np.any(np.diff(frames.ravel()) < 0):
        raise ActuoError(
            f"The rows of episode {episode.index} in {path} are not in order of `frame_index`. Sort them, "
            f"or leave the episode out with --exclude {episode.index}."
        )
