"""Errors and means of actions, in which angles and rotations are treated as such."""

import numpy as np

from actuo import rotations
from actuo.embodiment import Embodiment, split_parts


def action_errors(robot: Embodiment, guess: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """[..., dimensions], absolute. Angles wrap; a rotation is one dimension, the angle between the two."""
    errors = []
    guesses = split_parts(robot.action, np.broadcast_to(guess, truth.shape))
    for (part, guessed), (_, true) in zip(guesses, split_parts(robot.action, truth), strict=True):
        if part.rotation:
            turn = rotations.difference(part.to_matrix(guessed), part.to_matrix(true))
            errors.append(np.linalg.norm(turn, axis=-1, keepdims=True) / part.to_si)
        elif part.kind == "angle" and part.mode != "velocity":
            errors.append(np.abs(rotations.wrap_angle((guessed - true) * part.to_si)) / part.to_si)
        else:
            errors.append(np.abs(guessed - true))
    return np.concatenate(errors, axis=-1)


def mean_action(robot: Embodiment, actions: np.ndarray) -> np.ndarray:
    """Angles and rotations are averaged on their circle or sphere, so that the baseline is a fair one."""
    means = []
    for part, values in split_parts(robot.action, actions.astype(np.float64)):
        if part.rotation:
            quaternions = rotations.from_matrix(part.to_matrix(values), "quat_xyzw")
            principal = np.linalg.eigh(quaternions.T @ quaternions).eigenvectors[:, -1]
            means.append(part.from_matrix(rotations.to_matrix(principal, "quat_xyzw")))
        elif part.kind == "angle" and part.mode != "velocity":
            means.append(np.angle(np.exp(1j * values * part.to_si).mean(axis=0)) / part.to_si)
        else:
            means.append(values.mean(axis=0))
    return np.concatenate(means)
