"""Checks on how episodes were written down: their instructions, clocks and the layout of their columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from actuo.data.checks.problems import Problem, or_exclude
from actuo.data.dataset import PROMPT, Dataset, Episode

_CLOCK = "timestamp"
_MAX_DRIFT_FRAMES = 0.5  # Beyond this, a row is nearer to another frame's time than to its own.
_OPENING_SHARE = 0.1
_ZIGZAG = 1.5  # Path over range. A gripper that closes once and stays so has 1.


def is_empty(instruction: str) -> bool:
    """Separators alone say nothing: DROID joins three absent instructions as ` |  | `."""
    return not any(character.isalnum() for character in instruction)


def empty_instructions(episodes: Sequence[Episode]) -> Iterator[Problem]:
    """A dataset that stores no instructions at all, as for a single task, has no empty ones."""
    for episode in episodes if any(PROMPT in episode.columns for episode in episodes) else ():
        prompts = episode.prompts
        empty = {text for text in set(prompts) if is_empty(text)}
        if frames := [frame for frame, text in enumerate(prompts if empty else ()) if text in empty]:
            yield Problem(
                "empty_instruction",
                episode.index,
                PROMPT,
                f"The instruction is {prompts[frames[0]][:40]!r} in {len(frames)} of {len(episode)} frames. "
                "If the policy is to follow instructions, write what the robot does there.",
                frames=None if len(frames) == len(episode) else (frames[0], frames[-1]),
            )


def clock_drift(episode: Episode, fps: float | None) -> Iterator[Problem]:
    """Without a stated rate, the clock is held against its own usual step."""
    column = episode.columns.get(_CLOCK)
    if column is None or column.dtype.kind not in "iuf" or not 1 < len(column) == column.size:
        return
    times = column.ravel().astype(np.float64)
    if not np.isfinite(times).all():
        return
    period = 1 / fps if fps else float(np.median(np.diff(times)))
    if period <= 0:
        return
    drift = (times - times[0]) / period - np.arange(len(times))
    if len(beyond := np.flatnonzero(np.abs(drift) > _MAX_DRIFT_FRAMES)):
        worst = int(np.abs(drift).argmax())
        error = f"{abs(drift[worst]):.1f} frames {'late' if drift[worst] > 0 else 'early'}"
        rate = f"{fps:g} Hz" if fps else "the clock's usual step"
        yield Problem(
            "clock_drift",
            episode.index,
            _CLOCK,
            f"Frame {worst} is stamped {error} for {rate}. Frames are used in order, as if evenly spaced, so "
            "a policy's timing will differ. Record at a rate that the robot keeps up.",
            frames=(int(beyond[0]), int(beyond[-1])),
        )


def lost_columns(dataset: Dataset, episode: Episode, key: str) -> Iterator[Problem]:
    if cause := why_columns_are_lost(dataset, episode, key):
        mend = f"Convert it again from its source, drop it from the embodiment, {or_exclude(episode.index)}"
        yield Problem("damaged_column", episode.index, key, f"It {cause}. {mend}")


def why_columns_are_lost(dataset: Dataset, episode: Episode, key: str) -> str | None:
    """The sign, if any, that `key` once held more numbers a frame than are stored."""
    column = episode.columns.get(key)
    if column is None or column.dtype.kind not in "iuf":
        return None
    stored, declared = column.size // len(column), dataset.declared_widths.get(key, 1)
    # A wrong shape alone is common and harmless. Not so where a name for each column bears it out.
    if stored < declared and (stored == 1 or len(dataset.dimension_names.get(key, ())) == declared):
        return f"stores {stored} of the {declared} numbers a frame that the dataset declares"
    return _transposed_vector(column) if stored == 1 and column.dtype.kind == "f" else None


def _transposed_vector(column: np.ndarray) -> str | None:
    """A faulty converter writes one frame's vector down the rows, and pads the rest with its last value."""
    if not np.isfinite(column).all():
        return None
    steps = np.abs(np.diff(column.ravel()))
    changes = np.count_nonzero(steps)
    only_at_first = 2 <= changes <= _OPENING_SHARE * len(column) and steps[:changes].all()
    if only_at_first and steps.sum() > _ZIGZAG * np.ptp(column):
        return (
            f"has one number a frame, which jumps about for {changes + 1} frames and then never changes, "
            "as if one vector had been written down the rows"
        )
    return None
