"""The cell in MuJoCo: an arm under its controller, products, totes, lights and cameras."""

from functools import cache

import mujoco
import numpy as np

from actuo.control import PID, Arm, Controller, Gripper, Settings, SimulatedArm, load_arm
from actuo.control.cameras import Cameras, project
from actuo.control.catalogue import ARMS, FINGERS
from actuo.control.kinematics import Pose, joints_for
from actuo.embodiment import load_embodiment
from actuo.envs.darkstore.options import ARM_SCALES, TICK_HZ
from actuo.envs.darkstore.packages import add_product, add_tote
from actuo.envs.darkstore.scene import TOTE_NAMES, Scene
from actuo.envs.darkstore.situation import OPEN_GAP, Situation

SMALL_SIZE, LARGE_SIZE = 96, 1024  # Pixels a side.
_LONGEST_STEP_S = 0.005
_STILL_SPEED, _STILL_SPIN = 0.02, 1.0  # m/s in the full-size cell, and rad/s.
_DOWN = np.array([0.0, 1.0, 0.0, 0.0])  # The hand's orientation at a yaw of 0.
_CORNERS = np.array([(x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])


@cache
def store_arm(name: str) -> Arm:
    return load_arm(name, gripper=Gripper(FINGERS, ARM_SCALES[name] * OPEN_GAP / 2, 0.0))


class World:
    """Each scene is a model of its own, compiled at `reset`. Nothing is ever welded to the hand."""

    robot: SimulatedArm

    def __init__(self, arm: str, tick_hz: int = TICK_HZ) -> None:
        self.arm, self.scale = store_arm(arm), ARM_SCALES[arm]
        embodiment = load_embodiment("darkstore")
        settings = Settings(tick_hz, PID(), log_events=False)
        self.controller = Controller(self.arm, embodiment.action, embodiment.fps, settings)
        self._cameras: Cameras | None = None

    def reset(self, scene: Scene) -> None:
        self.close()
        self.scene = scene
        self.model = model = self._build(scene).compile()
        self.data = mujoco.MjData(model)
        self.robot = SimulatedArm(self.controller, model, self.data)
        self.robot.reset(joints_for(self.arm, Pose(self.scale * scene.hand, _DOWN)))
        self._bodies = [model.body(f"product {place}").id for place in range(len(scene.products))]
        self._sizes = np.array([product.size for product in scene.products])
        self._fingers = {model.body(name).id for name in FINGERS}
        self.set_point, self._gripping = self.robot.position, False

    def step(self, action: np.ndarray) -> None:
        self.controller.send(action)
        for _ in range(round(self.controller.period / self.controller.dt)):
            self.set_point = self.robot.tick().position
        self._gripping = bool(action[6] > 0.5)
        mujoco.mj_kinematics(self.model, self.data)  # A step leaves places as they were before it.
        mujoco.mj_camlight(self.model, self.data)

    @property
    def cameras(self) -> Cameras:
        self._cameras = self._cameras or Cameras(self.model, self.data)
        return self._cameras

    def close(self) -> None:
        if self._cameras:
            self._cameras.close()
        self._cameras = None

    def situation(self) -> Situation:
        data, count = self.data, len(self._bodies)
        axes = data.xmat[self._bodies].reshape(count, 3, 3)
        # A product is grasped across its long side, or if it stands on end, across its width.
        along = np.where(np.abs(axes[:, 2:, 0]) < 0.7, axes[:, :, 0], axes[:, :, 2])
        yaws = np.arctan2(along[:, 1], along[:, 0])
        across = np.stack([-np.sin(yaws), np.cos(yaws)], axis=1)
        widest = np.abs(np.einsum("pi,pij->pj", across, axes[:, :2])).argmax(axis=1)
        speeds = np.linalg.norm(data.qvel[-6 * count :].reshape(count, 2, 3), axis=2)
        touching, target = self._touching(), self.controller.target
        return Situation(
            hand=self._flat(self.robot.tool_pose),
            target=self._flat(target),
            tilt=target.rotation[[1, 0], 2] * (1, -1),
            gap=OPEN_GAP * self.robot.opening,
            gripping=self._gripping,
            lowest=0.005 + 0.016 * ARMS[self.arm.name].hand_scale / self.scale,
            products=np.column_stack([data.xpos[self._bodies] / self.scale, yaws]),
            widths=self._sizes[np.arange(count), widest],
            still=(speeds < (_STILL_SPEED * self.scale, _STILL_SPIN)).all(axis=1),
            touched=frozenset(touching),
            held=next((product for product, parts in touching.items() if parts >= self._fingers), None),
            totes=self.scene.totes,
        )

    def box(self, product: int, camera: str = "scene") -> np.ndarray:
        """Left, top, right and bottom, as shares of the picture. Zeros if it is out of view."""
        points = self.project(product, self._sizes[product] * _CORNERS, camera).clip(0, 1)
        low, high = points.min(axis=0), points.max(axis=0)
        return np.concatenate([low, high]).astype(np.float32) * (low < high).all()

    def project(self, product: int, points: np.ndarray, camera: str = "scene") -> np.ndarray:
        """Points [N, 3] in a full-size product's own frame, to [N, 2] in the camera's picture."""
        body = self.data.body(self._bodies[product])
        placed = body.xpos + self.scale * points @ body.xmat.reshape(3, 3).T
        return project(self.model, self.data, camera, placed)

    def _flat(self, pose: Pose) -> np.ndarray:
        forward = pose.rotation[:, 0]
        return np.array([*pose.position / self.scale, np.arctan2(forward[1], forward[0])])

    def _touching(self) -> dict[int, set[int]]:
        """The arm's bodies that touch each product. They come before the totes and products in the model."""
        first_product, first_tote = self._bodies[0], self._bodies[0] - len(TOTE_NAMES)
        touching: dict[int, set[int]] = {}
        for part, body in np.sort(self.model.geom_bodyid[self.data.contact.geom], axis=1).tolist():
            if 0 < part < first_tote and body >= first_product:
                touching.setdefault(body - first_product, set()).add(part)
        return touching

    def _build(self, scene: Scene) -> mujoco.MjSpec:
        spec, scale, tick = self.arm.spec(), self.scale, self.controller.dt
        spec.option.timestep = tick / np.ceil(tick / _LONGEST_STEP_S - 1e-9)
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        spec.option.enableflags = mujoco.mjtEnableBit.mjENBL_SLEEP  # Products that lie still cost nothing.
        spec.memory = 4 << 20
        floor = {"size": (4, 4, 1), "rgba": (*scene.floor_colour, 1)}
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, **floor)
        for letter, centre in zip(TOTE_NAMES, scene.totes, strict=True):
            add_tote(spec, letter, scale * centre, scale)
        for place, product in enumerate(scene.products):
            pose = np.array([*scale * scene.places[place], scene.yaws[place]])
            add_product(spec, f"product {place}", product, pose, scale)
        _add_sight(spec, scene, scale)
        return spec


def _add_sight(spec: mujoco.MjSpec, scene: Scene, scale: float) -> None:
    """Lights and cameras. Shadows, multisampling and finely divided shapes are slow without a GPU."""
    visual = spec.visual
    visual.global_.offwidth = visual.global_.offheight = SMALL_SIZE
    visual.quality.offsamples = visual.quality.shadowsize = 0
    visual.quality.numslices, visual.quality.numstacks, visual.quality.numquads = 12, 2, 1
    visual.headlight.ambient, visual.headlight.diffuse, visual.headlight.specular = (
        (0.45,) * 3,
        (0,) * 3,
        (0,) * 3,
    )
    spec.stat.extent = scale
    spec.worldbody.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        dir=scene.light_direction,
        diffuse=scene.light_colour,
        specular=(0, 0, 0),
        castshadow=False,
    )
    for name, place, aim, right, degrees in (
        ("scene", scene.camera, scene.camera_aim, (1, 0, 0), 30),
        ("film", np.array([1.25, -0.55, 0.8]), np.array([0.4, 0, 0.14]), (0.55, 0.85, 0), 38),
    ):
        up = np.cross(place - aim, right)
        axes = (*np.cross(up, place - aim), *up)
        spec.worldbody.add_camera(name=name, pos=scale * place, xyaxes=axes, fovy=degrees)
    wrist = spec.camera("wrist")  # Wide, and nearly straight down, so that it also sees what lies ahead.
    wrist.fovy, wrist.alt.xyaxes = 95, (0, 1, 0, 0.99, 0, 0.14)
