"""Checks that each column holds numbers. Training refuses the first such fault; this finds them all."""

from collections.abc import Iterator

import numpy as np

from actuo import rotations
from actuo.data.checks.problems import Problem, listed, or_exclude
from actuo.data.dataset import Episode
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError

_UNUSED = "The embodiment does not use this field, so training ignores it."


def column_problems(episode: Episode, embodiment: Embodiment | None) -> Iterator[Problem]:
    """Of an episode whose table can be read."""
    used = embodiment.widths if embodiment else {}
    floats = [key for key, values in episode.columns.items() if values.dtype.kind == "f"]
    for key in dict.fromkeys([*used, *episode.left_out, *floats]):
        unused = embodiment is not None and key not in used
        try:
            with np.errstate(over="ignore"):  # What float32 cannot hold is reported as infinite.
                values = episode.vectors(key)
        except ActuoError as error:
            mend = _UNUSED if unused else f"Repair it, {or_exclude(episode.index)}"
            yield Problem("damaged_column", episode.index, key, f"{error} {mend}")
            continue
        mend = _UNUSED if unused else f"Repair the values, {or_exclude(episode.index)}"
        if key in used and values.shape[1] != used[key]:
            cause = f"It has {values.shape[1]} columns, but {used[key]} in the first episode."
            yield Problem("damaged_column", episode.index, key, f"{cause} {mend}")
        elif not (finite := np.isfinite(values)).all():
            frames, columns = (np.flatnonzero(~finite.all(axis=axis)).tolist() for axis in (1, 0))
            cause = (
                f"It is {values[~finite][0]} at frame {frames[0]}, and not finite in {len(frames)} of "
                f"{len(episode)} frames, in column {listed([str(column) for column in columns])}."
            )
            yield Problem("not_finite", episode.index, key, f"{cause} {mend}", frames=(frames[0], frames[-1]))
        elif embodiment:
            yield from _false_rotations(episode, embodiment, key, values)


def _false_rotations(
    episode: Episode, embodiment: Embodiment, key: str, values: np.ndarray
) -> Iterator[Problem]:
    for part in embodiment.parts:
        if part.key != key or not part.rotation:
            continue
        if frames := np.flatnonzero(~rotations.is_valid(values[:, part.columns], part.rotation)).tolist():
            message = (
                f"{part.name} is no {part.rotation} rotation at frame {frames[0]}. Correct its `rotation` in "
                f"the embodiment, {or_exclude(episode.index)}"
            )
            yield Problem("damaged_column", episode.index, key, message, frames=(frames[0], frames[-1]))
