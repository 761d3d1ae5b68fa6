"""States and actions as a model that was trained elsewhere takes them: see `Conventions`."""

import numpy as np

from actuo.embodiment import Conventions

# openpi's models see an ALOHA with two joints of each arm reversed, and its grippers as motor angles.
_SIGNS = np.array([1, -1, -1, 1, 1, 1, 1] * 2)
_GRIPPERS = [6, 13]
_FINGER_M = (0.01844, 0.058)  # Where a finger is at the state's 0 and 1.
_HORN_M, _LINK_M = 0.022, 0.036  # The crank that moves it.
_MODEL_RAD = (0.5476, 1.6296)  # The motor's angle at the model's 0 and 1. Its actions are offset, not scaled.
_COMMAND_RAD = (-0.6213, 1.491)  # And at the robot's commands 0 and 1.


def state_features(conventions: Conventions, state: np.ndarray) -> np.ndarray:
    if not conventions.aloha:
        return state
    features = state * _SIGNS
    finger = _FINGER_M[0] + features[..., _GRIPPERS] * np.ptp(_FINGER_M)
    with np.errstate(divide="ignore"):
        sine = (_HORN_M**2 + finger**2 - _LINK_M**2) / (2 * _HORN_M * finger)
    features[..., _GRIPPERS] = (np.arcsin(sine.clip(-1, 1)) - _MODEL_RAD[0]) / np.ptp(_MODEL_RAD)
    return features


def action_features(conventions: Conventions, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Chunks [B, H, size] that begin at `state` [B, state size]."""
    if conventions.aloha:
        actions = actions * _SIGNS
        angles = _COMMAND_RAD[0] + actions[..., _GRIPPERS] * np.ptp(_COMMAND_RAD)
        actions[..., _GRIPPERS] = angles - _MODEL_RAD[0]
    return actions - _anchor(conventions, state, actions.shape[-1])


def actions_from_features(conventions: Conventions, features: np.ndarray, state: np.ndarray) -> np.ndarray:
    actions = features + _anchor(conventions, state, features.shape[-1])
    if conventions.aloha:
        angles = actions[..., _GRIPPERS] + _MODEL_RAD[0]
        actions[..., _GRIPPERS] = (angles - _COMMAND_RAD[0]) / np.ptp(_COMMAND_RAD)
        return actions * _SIGNS
    return actions


def _anchor(conventions: Conventions, state: np.ndarray, width: int) -> np.ndarray:
    """[B, 1, width]: the state in the relative columns, and zero in the others."""
    anchor, columns = np.zeros((len(state), 1, width)), list(conventions.relative)
    anchor[:, 0, columns] = state_features(conventions, state)[:, columns]
    return anchor
