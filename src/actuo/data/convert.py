"""Copies any dataset to LeRobot v3.0, one episode at a time."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from copy import copy
from itertools import repeat
from pathlib import Path
from typing import Any

from actuo.data.dataset import PROMPT, SUBTASK, Dataset, Episode
from actuo.data.describe import describe
from actuo.data.recording.journal import (
    WORKSPACE,
    Journal,
    WriteFailure,
    contents,
    has_unfinished_commit,
    writing_to,
)
from actuo.data.recording.keys import KeyMap, map_keys
from actuo.data.recording.recorder import Recorder, checked_fps
from actuo.data.recording.survey import Survey
from actuo.embodiment import Embodiment, join_parts
from actuo.errors import ActuoError
from actuo.files import check_outside
from actuo.progress import progress

logger = logging.getLogger(__name__)


def convert(
    source: Dataset,
    out: Path,
    embodiment: Embodiment | None = None,
    *,
    fps: float | None = None,
    lossless: bool = False,
    show_progress: bool = False,
) -> None:
    """Writes `source` to the new or empty folder `out`, where no dataset appears until all of it is there."""
    out = out.expanduser().resolve()
    check_outside(out, source.path, "Choose another --out.")
    with writing_to(out):
        if not has_unfinished_commit(out):
            _check_empty(out)
    embodiment = _embodiment_of(source, embodiment)
    rate = _rate(source, embodiment, fps)
    survey = Survey(source, rate)
    keys = map_keys(list(survey.dtypes), source.cameras, embodiment)
    for old, new in keys.renamed.items():
        if new != old:
            logger.info("%s becomes %s.", old, new)

    with closing(Journal(out)) as journal, writing_to(out):
        journal.recover()
        _check_empty(out)
        draft = journal.draft()
        names = {keys.renamed[k]: v for k, v in source.dimension_names.items() if k in keys.renamed}
        options: dict[str, Any] = {"names": names, "lossless": lossless, "allow_nan": True}
        try:
            with (
                Recorder(draft, rate, keys.embodiment, source.robot, **options) as recorder,
                progress("Converting", source.frames, show=show_progress) as advance,
            ):
                for episode in _grouped_by_split(source):
                    _copy_episode(episode, recorder, survey, keys, out)
                    advance(len(episode))
            # `meta` goes last, since that is what makes a folder a dataset.
            folders = sorted((path for path in draft.iterdir() if path.name != WORKSPACE), key=_is_meta)
            journal.commit({folder.name: folder for folder in folders})
        finally:
            journal.recover()


def _copy_episode(episode: Episode, recorder: Recorder, survey: Survey, keys: KeyMap, out: Path) -> None:
    try:
        for frame in _frames(episode, survey, keys):
            recorder.add(frame)
        recorder.save_episode(episode.split)
    except WriteFailure as failure:  # Its advice is for a program that goes on recording.
        raise WriteFailure(out, failure.reason, "Nothing was converted.") from failure
    except ActuoError as error:
        raise ActuoError(f"Nothing was converted, because of episode {episode.index}. {error}") from error
    finally:
        recorder.discard_episode()


def _frames(episode: Episode, survey: Survey, keys: KeyMap) -> Iterator[dict[str, Any]]:
    source, length = copy(episode).columns, len(episode)  # The episode itself would keep its table.
    kept = {key: source[key].astype(dtype, copy=False) for key, dtype in survey.dtypes.items()}
    streams: dict[str, Any] = {keys.renamed[key]: values for key, values in kept.items()}
    for key, parts in keys.joined.items():
        if lost := [part.key for part in parts if part.key not in kept]:
            raise ActuoError(f"{key!r} needs {lost[0]!r} as numbers of one shape in every episode.")
        streams[key] = join_parts(parts, {part.key: kept[part.key].reshape(length, -1) for part in parts})
    for key, blank in survey.blanks.items():
        streams[keys.renamed[key]] = repeat(blank, length)
        streams[f"present.{keys.renamed[key]}"] = repeat(key in episode.cameras, length)
    streams |= {keys.renamed[key]: camera.read(0, length) for key, camera in episode.cameras.items()}
    streams[PROMPT] = source.get(PROMPT, repeat("", length))
    if survey.has_subtasks:
        streams[SUBTASK] = source.get(SUBTASK, repeat("", length))
    for values in zip(*streams.values(), strict=True):
        yield dict(zip(streams, values, strict=True))


def _grouped_by_split(source: Dataset) -> list[Episode]:
    """The format holds one range of episodes per split."""
    return sorted(source.episodes, key=lambda episode: (episode.split != "train", episode.split))


def _embodiment_of(source: Dataset, declared: Embodiment | None) -> Embodiment | None:
    try:
        return describe(source, declared)
    except ActuoError as error:
        if declared:
            raise
        logger.warning("The columns keep their keys, so LeRobot may not train on them. %s", error)
        return None


def _rate(source: Dataset, embodiment: Embodiment | None, given: float | None) -> float:
    known = source.fps or (embodiment.fps if embodiment else None)
    if known and given is not None and not math.isclose(known, given, rel_tol=1e-3):
        raise ActuoError(f"{source.path} runs at {known:g} Hz, and is not resampled. Leave out --fps.")
    if known is None and given is None:
        raise ActuoError(f"{source.path} does not state its frame rate. Give it with --fps.")
    return checked_fps(known or given)


def _check_empty(out: Path) -> None:
    if contents(out):
        raise ActuoError(f"{out} is not an empty folder, and is never overwritten. Choose another --out.")


def _is_meta(folder: Path) -> bool:
    return folder.name == "meta"
