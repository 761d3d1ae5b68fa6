"""gym-pusht's Push-T, under the keys of the published demonstrations."""

from typing import Any

import gymnasium
import numpy as np
from gym_pusht.envs import PushTEnv
from gymnasium import spaces

_MAX_STEPS = 300


class _Scene(PushTEnv):
    """Working out the coverage is most of a step's cost, and in most steps the block lies still."""

    _measured_pose: object = None
    _coverage = 0.0

    def _get_coverage(self) -> float:
        if (pose := (self.block.position, self.block.angle)) != self._measured_pose:
            self._measured_pose, self._coverage = pose, super()._get_coverage()
        return self._coverage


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
