"""Runs a policy once per robot, so that no client pays for the first call."""

from typing import Any

import numpy as np

from actuo.embodiment import Embodiment
from actuo.interface import Policy


def warm_up(policy: Policy) -> None:
    for embodiment in policy.embodiments.values():
        policy.infer(blank_observation(embodiment, policy.metadata["history"], policy.metadata["image_size"]))


def blank_observation(embodiment: Embodiment, history: int, image_size: int) -> dict[str, Any]:
    observation: dict[str, Any] = {"embodiment": embodiment.name, "prompt": "warm up"}
    for camera in embodiment.cameras:
        observation[camera.key] = np.zeros((history, image_size, image_size, 3), dtype=np.uint8)
    for part in embodiment.state:
        values = observation.setdefault(
            part.key, np.zeros((history, embodiment.widths[part.key]), np.float32)
        )
        if part.rotation:
            values[:, part.columns] = part.from_matrix(np.eye(3))
    return observation
