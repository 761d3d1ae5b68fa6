"""gym-pusht's Push-T, under the keys of the published demonstrations."""

from typing import Any

import cv2
import gymnasium
import numpy as np
import pygame
from gym_pusht.envs import PushTEnv
from gymnasium import spaces

_MAX_STEPS = 300


class _Scene(PushTEnv):
    """The same scene and pictures, without most of a step's cost."""

    _measured_pose: object = None
    _coverage = 0.0

    def _get_coverage(self) -> float:
        """In most steps the block lies still."""
        if (pose := (self.block.position, self.block.angle)) != self._measured_pose:
            self._measured_pose, self._coverage = pose, super()._get_coverage()
        return self._coverage

    def _get_img(
        self, screen: pygame.Surface, width: int, height: int, render_action: bool = False
    ) -> np.ndarray:
        """Shrinks the screen as it lies in memory, so that only the small picture is rearranged."""
        small = pygame.Surface((width, height), 0, screen)
        _bytes_of(small)[:] = cv2.resize(_bytes_of(screen), (width, height))
        return super()._get_img(small, width, height, render_action)


def _bytes_of(surface: pygame.Surface) -> np.ndarray:
    """A view, uint8 [H, W, 4], in the surface's own order of colours."""
    return pygame.surfarray.pixels2d(surface).T[..., None].view(np.uint8)


class PushT(gymnasium.Wrapper):
    """The score is the peak over time of min(coverage / 0.95, 1); success is coverage above 0.95."""

    def __init__(self, images: bool) -> None:
        kind = "pixels" if images else "state"
        env = _Scene(obs_type=kind, visualization_width=288, visualization_height=288)
        super().__init__(gymnasium.wrappers.TimeLimit(env, _MAX_STEPS))
        self._images = images
        self._score = 0.0
        picture = {"img": env.observation_space} if images else {}
        self.observation_space = spaces.Dict({"state": spaces.Box(-np.inf, np.inf, (5,))} | picture)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observed, info = self.env.reset(seed=seed, options=options)
        self._score = 0.0
        return self._observation(observed, info), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observed, reward, success, timed_out, info = self.env.step(action)
        self._score = max(self._score, float(reward))
        report = {"is_success": bool(success), "score": self._score}
        return self._observation(observed, info), float(reward), bool(success), timed_out, report

    def _observation(self, observed: np.ndarray, info: dict[str, Any]) -> dict[str, np.ndarray]:
        x, y, angle = info["block_pose"]
        state = np.array([*info["pos_agent"], x, y, angle % (2 * np.pi)], dtype=np.float32)
        return {"state": state} | ({"img": observed} if self._images else {})
