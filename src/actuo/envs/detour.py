"""A disc must get past a round obstacle to a goal. The expert goes left half the time, and right otherwise.

The mean of the two routes runs into the obstacle, so the task shows whether a policy can pick one. On the
level `told`, an instruction names the side, and only that side succeeds. Lengths are in metres.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

LEVELS = ("free", "told")
PROMPTS = {"left": "pass on the left", "right": "pass on the right"}

GOAL = np.array([0.0, 0.55])
GOAL_RADIUS = 0.08
OBSTACLE_RADIUS = 0.25  # About the origin; the disc's own size is included.
_START_Y = -0.5
_MAX_MOVE = 0.1  # In one step.
_SLIP = 0.003  # The deviation of each step's error.
_MAX_STEPS = 80
_PICTURE_SIZE = 256


class Detour(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, level: str = "free") -> None:
        self._told = level == "told"
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        observed: dict[str, spaces.Space] = {"observation.state": spaces.Box(-2, 2, (2,), np.float32)}
        prompt = {"prompt": spaces.Text(32, charset="".join(PROMPTS.values()))} if self._told else {}
        self.observation_space = spaces.Dict(observed | prompt)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._position = np.array([0, _START_Y]) + self.np_random.uniform(-0.05, 0.05, 2)
        self._start = self._position
        # The side is drawn apart from the start, so nothing in the state foretells it.
        self._side, other = (str(side) for side in self.np_random.permutation(list(PROMPTS)))
        if options and "demonstration" in options:  # A dataset is split exactly in half.
            self._side, other = ("left", "right") if options["demonstration"] % 2 else ("right", "left")
        self._berth = self.np_random.uniform(0.4, 0.55)  # How far out the expert swings.
        self._passed: str | None = None
        self._steps = 0
        return self._observation(), {"position": self._position} | (
            {"other_prompt": PROMPTS[other]} if self._told else {}
        )

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before, move = self._position, action - self._position
        move *= min(1, _MAX_MOVE / max(float(np.linalg.norm(move)), 1e-9))
        self._position = before + move + self.np_random.normal(0, _SLIP, 2)
        self._steps += 1
        if before[1] < 0 <= self._position[1]:
            self._passed = "left" if self._position[0] < 0 else "right"
        crashed = bool(np.linalg.norm(np.linspace(before, self._position, 8), axis=1).min() < OBSTACLE_RADIUS)
        arrived = bool(np.linalg.norm(self._position - GOAL) < GOAL_RADIUS)
        success = arrived and (not self._told or self._passed == self._side)
        outcome = (
            "collision" if crashed else self._passed if success else "wrong side" if arrived else "time-out"
        )
        info = {"is_success": success, "outcome": outcome, "position": self._position}
        return self._observation(), float(success), crashed or arrived, self._steps >= _MAX_STEPS, info

    def expert_action(self) -> np.ndarray:
        """The point a little further along a route that is half a sine wave from the start to the goal."""
        y = min(self._position[1] + 0.04, GOAL[1])
        done = (y - self._start[1]) / (GOAL[1] - self._start[1])
        swing, drift = np.sin(np.pi * done), self._start[0] * (1 - done)
        return np.array(
            [drift + (-1 if self._side == "left" else 1) * self._berth * swing, y], dtype=np.float32
        )

    def render(self) -> Any:
        x, y = np.meshgrid(np.linspace(-0.8, 0.8, _PICTURE_SIZE), np.linspace(0.8, -0.8, _PICTURE_SIZE))
        picture = np.full((_PICTURE_SIZE, _PICTURE_SIZE, 3), 250, dtype=np.uint8)
        for centre, radius, colour in (
            (np.zeros(2), OBSTACLE_RADIUS - 0.03, (120, 125, 135)),
            (GOAL, GOAL_RADIUS, (150, 215, 160)),
            (self._position, 0.03, (40, 100, 210)),
        ):
            picture[np.hypot(x - centre[0], y - centre[1]) < radius] = colour
        return picture

    def _observation(self) -> dict[str, Any]:
        prompt = {"prompt": PROMPTS[self._side]} if self._told else {}
        return {"observation.state": self._position.astype(np.float32)} | prompt


def draw_scene(axes: Any) -> None:
    from matplotlib.patches import Circle

    axes.add_patch(Circle((0, 0), OBSTACLE_RADIUS, color="#787d87"))
    axes.add_patch(Circle((GOAL[0], GOAL[1]), GOAL_RADIUS, color="#96d7a0"))
    axes.set(xlim=(-0.7, 0.7), ylim=(-0.7, 0.7), xlabel="x (m)", ylabel="y (m)")
