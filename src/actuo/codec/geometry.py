"""Makes states and actions continuous features, so that equal poses are equal numbers.

| Part | Absolute | Relative to the state, or a delta |
|---|---|---|
| angle | cosine and sine | the wrapped difference, in radians |
| rotation | two rows of the matrix | the composed turn, as axis × angle |
| anything else | as it is | the difference |

An embodiment with `conventions` follows those in place of all this.
"""

from collections.abc import Iterator
from types import EllipsisType

import numpy as np

from actuo import rotations
from actuo.codec import conventions
from actuo.codec.view import Viewpoint
from actuo.embodiment import Embodiment, Part, split_parts

_Steps = np.ndarray | EllipsisType  # An index that makes chunks of actions.


def state_width(embodiment: Embodiment) -> int:
    return sum(_widths(embodiment, embodiment.state)) + 3 * _has_closeup(embodiment)


def action_width(embodiment: Embodiment) -> int:
    return sum(_widths(embodiment, embodiment.action))


def is_relative(embodiment: Embodiment) -> bool:
    """Whether any action is learned as an offset from the state."""
    if embodiment.conventions:
        return bool(embodiment.conventions.relative)
    return any(part.relative_to for part in embodiment.action)


def motion_features(embodiment: Embodiment) -> np.ndarray:
    """bool [action features]: those of deltas and velocities."""
    return np.repeat(
        [part.mode != "absolute" for part in embodiment.action], _widths(embodiment, embodiment.action)
    )


def state_features(embodiment: Embodiment, state: np.ndarray) -> np.ndarray:
    """[..., state size] to [..., state features]."""
    if embodiment.conventions:
        return conventions.state_features(embodiment.conventions, state)
    view, features = Viewpoint.of(embodiment, state), []
    for part, values in split_parts(embodiment.state, state):
        share = _encode(part, values, None)
        features.append(view.enter(part, share) if view else share)
    if view and _has_closeup(embodiment):
        features.append(view.closeup())
    return np.concatenate(features, axis=-1) if features else state


def action_features(embodiment: Embodiment, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Chunks [B, H, action size] that begin at `state` [B, state size], to [B, H, features]."""
    return np.concatenate(list(action_features_by_part(embodiment, actions, state)), axis=-1)


def action_features_by_part(
    embodiment: Embodiment, actions: np.ndarray, state: np.ndarray, steps: _Steps = ...
) -> Iterator[np.ndarray]:
    """Chunks that overlap may be given as frames [N, action size], and `steps` [B, H] among those."""
    if embodiment.conventions:
        yield conventions.action_features(embodiment.conventions, actions[steps], state)
        return
    view = Viewpoint.of(embodiment, state[:, None])
    for part, values in split_parts(embodiment.action, actions):
        share = _encode(part, values, _anchor(embodiment, part, state), steps)
        yield view.enter(part, share) if view else share


def actions_from_features(
    embodiment: Embodiment, features: np.ndarray, state: np.ndarray, middle: np.ndarray
) -> np.ndarray:
    """The inverse of `action_features`. Angles and rotations come back without a jump along the chunk.

    A chunk starts near its state if it is relative, and else near `middle` [action size], so that data in
    0 to 2π is not answered in -π to π.
    """
    if embodiment.conventions:
        return conventions.actions_from_features(embodiment.conventions, features, state)
    view, actions = Viewpoint.of(embodiment, state[:, None]), []
    shares = np.split(features, np.cumsum([_width(part) for part in embodiment.action])[:-1], axis=-1)
    for (part, near), share in zip(split_parts(embodiment.action, middle[None, None]), shares, strict=True):
        share = view.leave(part, share) if view else share
        actions.append(_decode(part, share, _anchor(embodiment, part, state), near))
    return np.concatenate(actions, axis=-1)


def _has_closeup(embodiment: Embodiment) -> bool:
    return bool(embodiment.view and embodiment.view.near and not embodiment.conventions)


def _widths(embodiment: Embodiment, parts: tuple[Part, ...]) -> list[int]:
    return [part.size if embodiment.conventions else _width(part) for part in parts]


def _width(part: Part) -> int:
    if part.rotation:
        return 3 if part.is_difference else 6
    return 2 * part.size if part.kind == "angle" and not part.is_difference else part.size


def _anchor(embodiment: Embodiment, action: Part, state: np.ndarray) -> np.ndarray | None:
    """[B, 1, size]: the state that `action` is relative to, in the action's own form."""
    anchor = embodiment.anchor(action)
    if anchor is None:
        return None
    values = next(values for part, values in split_parts(embodiment.state, state) if part is anchor)[:, None]
    if action.rotation and (action.rotation, action.to_si) != (anchor.rotation, anchor.to_si):
        return action.from_matrix(anchor.to_matrix(values))
    return values


def _encode(part: Part, values: np.ndarray, anchor: np.ndarray | None, steps: _Steps = ...) -> np.ndarray:
    if part.rotation:  # Each frame is converted once, however many chunks it is in.
        matrix = part.to_matrix(values)
        if anchor is None:
            return rotations.from_matrix(matrix, "axis_angle" if part.is_difference else "rot6d")[steps]
        origins = rotations.from_matrix(part.to_matrix(anchor[:, 0]), "quat_xyzw")
        return rotations.chunk_differences(rotations.from_matrix(matrix, "quat_xyzw")[steps], origins)
    values = values[steps]
    if anchor is not None:
        values = values - anchor
    if part.kind != "angle":
        return values
    radians = values * part.to_si
    if anchor is not None:  # A chunk may turn by more than half a circle in all.
        return np.unwrap(rotations.wrap_angle(radians), axis=1)
    if part.mode == "absolute":
        return np.concatenate([np.cos(radians), np.sin(radians)], axis=-1)
    return rotations.wrap_angle(radians) if part.mode == "delta" else radians


def _decode(part: Part, features: np.ndarray, anchor: np.ndarray | None, near: np.ndarray) -> np.ndarray:
    if part.rotation:
        matrix = rotations.to_matrix(features, "axis_angle" if part.is_difference else "rot6d")
        if anchor is not None:
            matrix = matrix @ part.to_matrix(anchor)
        return part.chunk_from_matrices(matrix, near if anchor is None else anchor)
    if part.kind == "angle":
        if not part.is_difference:
            cosine, sine = np.split(features, 2, axis=-1)
            centre = near * part.to_si
            features = centre + np.unwrap(rotations.wrap_angle(np.arctan2(sine, cosine) - centre), axis=1)
        features = features / part.to_si
    return features if anchor is None else features + anchor
