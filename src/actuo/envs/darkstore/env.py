"""`actuo/DarkStore-v0`: put the products that an instruction names into the tote that it names."""

from string import printable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from actuo import rotations
from actuo.envs.darkstore import expert
from actuo.envs.darkstore.judge import Judge
from actuo.envs.darkstore.options import Options
from actuo.envs.darkstore.scene import TOTE_NAMES, draw_scene
from actuo.envs.darkstore.stock import stock_of
from actuo.envs.darkstore.world import LARGE_SIZE, SMALL_SIZE, World
from actuo.errors import ActuoError

STATE, LARGE = "observation.state", "observation.images.large"
CAMERAS = {"observation.images.scene": "scene", "observation.images.wrist": "wrist"}
STEPS_PER_PRODUCT = 120
_MOST = (0.1, 0.1, 0.1, 0.5, 0.5, 0.5, 1)  # In one step: metres in the full-size cell, and radians.
_PLAN_STEPS = 16
_FILM_SIZE = 320


class DarkStore(gymnasium.Env):
    """Takes the fields of `Options`. Without `images` it runs faster, and needs no OpenGL."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, *, images: bool = True, render_mode: str | None = "rgb_array", **options: Any) -> None:
        self.options, self.render_mode = Options(**options), render_mode
        self._stock = stock_of(self.options.split, self.options.products)
        self.world = World(self.options.arm, self.options.tick_hz)
        self._cameras = CAMERAS if images else {}
        self._units = np.array([self.world.scale] * 3 + [1] * 4)  # Of the expert's actions.
        most = (self._units * _MOST).astype(np.float32)
        self._bounds = np.append(-most[:6], np.float32(0)), most
        self.action_space = spaces.Box(*self._bounds)
        letters = frozenset(printable).union(*(product.name for product in self._stock[0]))
        pictures = {key: spaces.Box(0, 255, (SMALL_SIZE, SMALL_SIZE, 3), np.uint8) for key in self._cameras}
        others = {STATE: spaces.Box(-10, 10, (15,), np.float32), "prompt": spaces.Text(512, charset=letters)}
        self.observation_space = spaces.Dict({**pictures, **others})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        (stock, fillers), number = self._stock, (options or {}).get("demonstration")
        self._is_demonstration = number is not None
        featured = (
            [] if number is None else [stock[number % len(stock)]]
        )  # So that every product has its turn.
        level, task = self.options.level, self.options.task
        self.scene = scene = draw_scene(self.np_random, level, task, stock, fillers, featured)
        self.world.reset(scene)
        self._judge, self._other_judge = Judge(scene.request), Judge(scene.other_request)
        self._noise = self.np_random.uniform(0, 1.5)
        self._steps, self._grip = 0, 0.0
        self.now = self.world.situation()
        return self._observation(), self._info() | {"other_prompt": scene.other_request.prompt}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != (7,) or not np.isfinite(action).all():
            raise ActuoError(
                f"An action is seven finite numbers: a move, a turn and the grip. Not {action!r:.200}."
            )
        if self._is_demonstration:
            action = self._units * expert.disturb(action / self._units, self.now, self._noise, self.np_random)
        action = np.clip(action, *self._bounds)
        self.world.step(action)
        self._steps, self._grip = self._steps + 1, action[6]
        self.now = self.world.situation()
        self._judge.watch(self.now)
        self._other_judge.watch(self.now)
        # An episode that serves the other instruction runs on until that one is judged too.
        outcome, other_outcome = self._judge.verdict, self._other_judge.verdict
        ended = outcome == "success" or bool(outcome and other_outcome)
        timed_out = not ended and self._steps >= STEPS_PER_PRODUCT * len(self.scene.request.products)
        info = self._info() | {
            "is_success": outcome == "success",
            "score": float(outcome == "success") if outcome else self._judge.packed_share,
            "outcome": outcome or (self._judge.verdict_at_time_out() if timed_out else None),
            "other_success": other_outcome == "success",
        }
        return self._observation(), float(outcome == "success"), ended, timed_out, info

    def render(self) -> Any:
        """A view from the side, and beside it those of the two cameras."""
        views = [self.world.cameras.take(camera, _FILM_SIZE // 2) for camera in CAMERAS.values()]
        return np.hstack([self.world.cameras.take("film", _FILM_SIZE), np.vstack(views)])

    def closeup(self) -> dict[str, np.ndarray]:
        """The scene camera's view, large enough to read the labels in."""
        return {LARGE: self.world.cameras.take("scene", LARGE_SIZE)}

    def close(self) -> None:
        self.world.close()

    def expert_action(self) -> np.ndarray:
        return (self._units * expert.decide(self.now, self.scene.request)).astype(np.float32)

    def expert_chunk(self, committed: np.ndarray) -> np.ndarray:
        """[16, 7]: the actions that will run before this reply arrives, then the expert's."""
        actions = expert.plan(self.now, self.scene.request, committed / self._units, _PLAN_STEPS)
        return (self._units * actions).astype(np.float32)

    def labels(self) -> dict[str, Any]:
        """The simulator's truth about this step, to train on. It is never part of an observation."""
        now, request, world = self.now, self.scene.request, self.world
        product = expert.next_product(now, request)
        name, offset = self.scene.names[product], now.products[product] - now.hand
        subtask = f"pick up the {name}"
        if expert.is_carrying(now, product) or now.tote_of(product) == request.tote:
            subtask = f"put the {name} in tote {TOTE_NAMES[request.tote]}"
        target = [*world.scale * offset[:2], np.cos(2 * offset[3]), np.sin(2 * offset[3])]
        return {
            "subtask": subtask,
            **{f"box.{camera}": world.box(product, camera) for camera in CAMERAS.values()},
            "target": np.array(target, np.float32),
            "observation.joints": world.robot.position.astype(np.float32),
        }

    def _observation(self) -> dict[str, Any]:
        """Only what a real cell could sense."""
        robot, target = self.world.robot, self.world.controller.target
        hand = robot.tool_pose
        state = [
            *hand.position,
            *rotations.from_matrix(hand.rotation, "rot6d"),
            1 - robot.opening,
            *(target.position - hand.position),
            (hand.rotation @ hand.turn_to(target))[2],
            self._grip,
        ]
        images = {key: self.world.cameras.take(camera, SMALL_SIZE) for key, camera in self._cameras.items()}
        return images | {STATE: np.array(state, np.float32), "prompt": self.scene.request.prompt}

    def _info(self) -> dict[str, Any]:
        robot = self.world.robot
        info = {
            "joints": robot.position,
            "joint_targets": self.world.set_point,
            "limit_violations": robot.monitor.violations.total(),
        }
        return info | ({"labels": self.labels()} if self._is_demonstration else {})
