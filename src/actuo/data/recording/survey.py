"""Finds what of a dataset the format can hold, and says what it cannot."""

import logging
from collections import Counter
from copy import copy

import numpy as np

from actuo.data.dataset import PROMPT, SUBTASK, Dataset
from actuo.data.recording.features import BOOKKEEPING, SUBTASKS

logger = logging.getLogger(__name__)

# Written afresh, from the episodes' order and their text.
_REWRITTEN = {PROMPT, SUBTASK, SUBTASKS, *BOOKKEEPING} - {"timestamp", "task_index"}
_CLOCK_TOLERANCE_S = 1e-5


class Survey:
    """What all episodes have in common, since the format fixes the features before the first is written."""

    def __init__(self, source: Dataset, fps: float) -> None:
        kinds: dict[str, Counter[tuple[np.dtype | None, tuple[int, ...]]]] = {}
        keep_clock = has_prompts = self.has_subtasks = False
        unread: set[str] = set()
        not_finite: dict[str, int] = {}
        unreadable: dict[str, str] = {}
        for episode in map(copy, source.episodes):  # An episode keeps its table for as long as it lives.
            columns = episode.columns
            unreadable |= episode.left_out
            unread |= episode.unread
            has_prompts |= PROMPT in columns
            self.has_subtasks |= SUBTASK in columns and any(columns[SUBTASK])
            keep_clock |= "timestamp" in columns and not _is_steady(columns["timestamp"], fps)
            for key in (key for key in columns if key not in _REWRITTEN):
                values = columns[key]
                kinds.setdefault(key, Counter())[_storable_dtype(values), values.shape[1:] or (1,)] += 1
                if values.dtype.kind == "f" and not np.isfinite(values).all():
                    not_finite.setdefault(key, episode.index)
        # These are written afresh too, but are kept beside that where they say something more.
        redundant = {
            "timestamp": not keep_clock,
            "task_index": has_prompts,
            "subtask_index": self.has_subtasks,
        }
        kinds = {key: found for key, found in kinds.items() if not redundant.get(key)}
        for phrase in sorted(unread):
            logger.warning("Not copied, as Actuo does not read it: %s.", phrase)
        for key, reason in unreadable.items():
            kinds.pop(key, None)
            logger.warning("%r is left out: %s", key, reason)
        for key, index in not_finite.items():
            logger.warning("%r has NaN or infinite values, first in episode %d. They are kept.", key, index)

        self.dtypes: dict[str, np.dtype] = {}
        for key, found in kinds.items():
            dtypes = [dtype for dtype, _ in found if dtype is not None]
            if len(dtypes) < len(found) or len({dtype.kind == "O" for dtype in dtypes}) > 1:
                logger.warning("%r is left out: it holds neither plain numbers nor plain text.", key)
            elif found.total() < len(source.episodes) or len({shape for _, shape in found}) > 1:
                logger.warning("%r is left out: the format needs it in one shape in every episode.", key)
            else:
                self.dtypes[key] = np.result_type(*dtypes)

        for key in source.missing_cameras:
            logger.warning("Camera %r is left out: it has no files.", key)
        self.blanks: dict[str, np.ndarray] = {}  # For the cameras that only some episodes have.
        for key in source.cameras:
            sources = [episode.cameras[key] for episode in source.episodes if key in episode.cameras]
            if len(sources) < len(source.episodes):
                [first] = sources[0].read(0, 1)
                self.blanks[key] = np.zeros_like(first)
                logger.warning(
                    "Camera %r is black in the episodes that lack it; `present.*` marks them.", key
                )


def _storable_dtype(values: np.ndarray) -> np.dtype | None:
    if values.dtype.kind in "biuf":
        return values.dtype if values.size else None
    return np.dtype(object) if all(isinstance(value, str) for value in values) else None


def _is_steady(timestamps: np.ndarray, fps: float) -> bool:
    """Whether they say no more than the frame's index, from which the copy's own are made."""
    if timestamps.dtype.kind != "f" or timestamps.size != len(timestamps):
        return False
    return np.allclose(timestamps.ravel(), np.arange(len(timestamps)) / fps, 1e-7, _CLOCK_TOLERANCE_S)
