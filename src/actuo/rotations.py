"""Rotation forms, converted through matrices. Angles are radians; leading axes are batch axes.

- `euler_xyz`: roll, pitch and yaw about the fixed x, y and z axes, so R = Rz·Ry·Rx.
- `axis_angle`: the axis times the angle.
- `quat_xyzw`, `quat_wxyz`: quaternions, normalised when read.
- `rot6d`: the matrix's first two rows, made orthonormal when read.
"""

from typing import Literal

import numpy as np

RotationForm = Literal["euler_xyz", "axis_angle", "quat_xyzw", "quat_wxyz", "rot6d"]
WIDTHS: dict[RotationForm, int] = {
    "euler_xyz": 3,
    "axis_angle": 3,
    "quat_xyzw": 4,
    "quat_wxyz": 4,
    "rot6d": 6,
}


def wrap_angle(angle: np.ndarray) -> np.ndarray:
    """The same angle in [-π, π)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def to_matrix(values: np.ndarray, form: RotationForm) -> np.ndarray:
    """[..., width of the form] to [..., 3, 3]."""
    values = np.asarray(values, dtype=np.float64)
    match form:
        case "euler_xyz":
            angles = np.moveaxis(values, -1, 0)
            (sx, sy, sz), (cx, cy, cz) = np.sin(angles), np.cos(angles)
            entries = [
                *(cy * cz, sx * sy * cz - cx * sz, cx * sy * cz + sx * sz),
                *(cy * sz, sx * sy * sz + cx * cz, cx * sy * sz - sx * cz),
                *(-sy, sx * cy, cx * cy),
            ]
            return np.stack(entries, axis=-1).reshape(*values.shape, 3)
        case "axis_angle":
            angle = np.linalg.norm(values, axis=-1, keepdims=True)
            vector = values * np.sinc(angle / (2 * np.pi)) / 2  # axis·sin(angle/2), finite at 0
            return to_matrix(np.concatenate([vector, np.cos(angle / 2)], axis=-1), "quat_xyzw")
        case "quat_wxyz":
            return to_matrix(np.roll(values, -1, axis=-1), "quat_xyzw")
        case "quat_xyzw":
            x, y, z, w = np.moveaxis(_unit(values), -1, 0)
            halves = [
                *(0.5 - y * y - z * z, x * y - z * w, x * z + y * w),
                *(x * y + z * w, 0.5 - x * x - z * z, y * z - x * w),
                *(x * z - y * w, y * z + x * w, 0.5 - x * x - y * y),
            ]
            return 2 * np.stack(halves, axis=-1).reshape(*x.shape, 3, 3)
        case "rot6d":
            first = _unit(values[..., :3])
            third = _unit(np.cross(first, values[..., 3:]))
            return np.stack([first, np.cross(third, first), third], axis=-2)


def from_matrix(matrix: np.ndarray, form: RotationForm) -> np.ndarray:
    """[..., 3, 3] to [..., width of the form]. Quaternions come back with w ≥ 0."""
    match form:
        case "euler_xyz":
            yaw = np.arctan2(matrix[..., 1, 0], matrix[..., 0, 0])
            # Taking the yaw out first keeps the triple consistent at gimbal lock, where it is arbitrary.
            rest = to_matrix(-yaw[..., None] * np.eye(3)[2], "axis_angle") @ matrix
            roll = np.arctan2(-rest[..., 1, 2], rest[..., 1, 1])
            return np.stack([roll, np.arctan2(-rest[..., 2, 0], rest[..., 0, 0]), yaw], axis=-1)
        case "axis_angle":
            return _axis_angle(_quaternion(matrix))
        case "quat_xyzw":
            return _quaternion(matrix)
        case "quat_wxyz":
            return np.roll(_quaternion(matrix), 1, axis=-1)
        case "rot6d":
            return matrix[..., :2, :].reshape(*matrix.shape[:-2], 6)


def difference(target: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The turn, in the fixed frame, that takes one matrix to another, as axis × angle [..., 3]."""
    return from_matrix(target @ np.swapaxes(origin, -1, -2), "axis_angle")


def chunk_differences(targets: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """`difference` for unit xyzw quaternions: chunks [B, H, 4], each from its origin [B, 4], to [B, H, 3]."""
    x, y, z, w = origins.T
    times_inverse = np.array([[w, z, -y, x], [-z, w, x, y], [y, -x, w, z], [-x, -y, -z, w]])
    return _axis_angle(targets @ np.ascontiguousarray(np.moveaxis(times_inverse, -1, 0)))


def _axis_angle(quaternion: np.ndarray) -> np.ndarray:
    """Of a unit xyzw quaternion, the short way round."""
    vector, cosine = quaternion[..., :3], quaternion[..., 3]
    sine = np.sqrt(np.einsum("...i,...i", vector, vector))  # `norm` takes three times as long.
    angle = 2 * np.arctan2(sine, np.abs(cosine))
    return vector * (np.where(cosine < 0, -angle, angle) / np.where(sine > 0, sine, 1))[..., None]


def _quaternion(matrix: np.ndarray) -> np.ndarray:
    """Every row of the symmetric matrix 4·q·qᵀ is a multiple of q; the longest row is the most precise."""
    trace = np.trace(matrix, axis1=-2, axis2=-1)
    outer = np.empty((*matrix.shape[:-2], 4, 4))
    outer[..., :3, :3] = matrix + np.swapaxes(matrix, -1, -2) + (1 - trace)[..., None, None] * np.eye(3)
    skew = matrix[..., [2, 0, 1], [1, 2, 0]] - matrix[..., [1, 2, 0], [2, 0, 1]]
    outer[..., 3, :3] = outer[..., :3, 3] = skew
    outer[..., 3, 3] = 1 + trace
    longest = np.diagonal(outer, axis1=-2, axis2=-1).argmax(axis=-1)
    quaternion = _unit(np.take_along_axis(outer, longest[..., None, None], axis=-2)[..., 0, :])
    return np.where(quaternion[..., 3:] < 0, -quaternion, quaternion)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def is_valid(values: np.ndarray, form: RotationForm) -> np.ndarray:
    """[...] bool: false where the numbers name no rotation, as an all-zero quaternion does."""
    if form == "rot6d":
        return np.linalg.norm(np.cross(values[..., :3], values[..., 3:]), axis=-1) > 1e-6
    if WIDTHS[form] == 4:
        return np.linalg.norm(values, axis=-1) > 1e-6
    return np.ones(values.shape[:-1], dtype=bool)


def nearest(values: np.ndarray, reference: np.ndarray, form: RotationForm) -> np.ndarray:
    """The same rotations, written as close to `reference` as the form allows: q or -q, yaw or yaw ± 2π."""
    match form:
        case "euler_xyz":
            return reference + wrap_angle(values - reference)
        case "rot6d":
            return values
        case "axis_angle":
            angle = np.linalg.norm(values, axis=-1, keepdims=True)
            other = values * (1 - 2 * np.pi / np.maximum(angle, 1e-9))  # The long way round.
        case _:
            other = -values
    distances = np.linalg.norm(np.stack([values, other]) - reference, axis=-1, keepdims=True)
    return np.where(distances[1] < distances[0], other, values)
