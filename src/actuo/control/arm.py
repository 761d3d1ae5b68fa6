"""An arm's description: built in, or read from an MJCF or URDF file."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from actuo.control.catalogue import ARMS, FINGERS, build
from actuo.control.limits import Box, Limits
from actuo.errors import ActuoError, choices_hint

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 16 << 20
_TOOL_SITES = ("tool", "tcp", "attachment_site", "gripperframe")
_HINGE, _SLIDE = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)
_DEFAULT_SPEED = {_HINGE: 1.0, _SLIDE: 0.25}  # rad/s and m/s


@dataclass(frozen=True)
class Gripper:
    """The actuators that work a simulated gripper, and their control when it is open and closed."""

    actuators: tuple[str, ...]
    open: float
    closed: float


@dataclass(frozen=True, eq=False)
class Arm:
    """A serial chain from the base frame, which is the file's world frame, to a tool."""

    name: str
    joints: tuple[str, ...]  # From the base outwards.
    tool: str  # A site.
    limits: Limits
    home: np.ndarray
    gripper: Gripper | None
    model: mujoco.MjModel  # With only the chain's joints, for kinematics and dynamics.
    source: mujoco.MjSpec

    def spec(self) -> mujoco.MjSpec:
        """A copy to attach to a scene. The chain has no actuators: `SimulatedArm` applies its torques."""
        return self.source.copy()

    def with_limits(self, **changes: ArrayLike) -> "Arm":
        return replace(self, limits=self.limits.replace(**changes))

    def default_workspace(self) -> Box | None:
        """Everything above the plane that the base stands on, unless the arm hangs below it at home."""
        data = mujoco.MjData(self.model)
        data.qpos = self.home
        mujoco.mj_kinematics(self.model, data)
        return Box((-np.inf, -np.inf, 0.0), (np.inf,) * 3) if data.site(self.tool).xpos[2] > 0.01 else None

    @property
    def reach(self) -> float:
        """An upper bound on the distance from the first joint to the tool, in metres."""
        model, site = self.model, self.model.site(self.tool)
        offsets = [site.pos, *model.jnt_pos, *model.jnt_pos]
        offsets += [model.body_pos[b] for b in _ancestors(model, site.bodyid[0]) if b > model.jnt_bodyid[0]]
        travel = np.abs(model.jnt_range[model.jnt_type == _SLIDE]).sum()
        return max(float(np.linalg.norm(offsets, axis=1).sum() + travel), 0.01)


def load_arm(
    source: str | Path, tool: str | None = None, home: ArrayLike | None = None, gripper: Gripper | None = None
) -> Arm:
    """`panda`, `ur5e`, `so101`, or an MJCF or URDF file.

    `tool` names a site or a body; the joints between the world and it are the arm. `home` defaults to the
    file's keyframe of that name, or else to its zero pose.
    """
    if source in ARMS:
        design = ARMS[str(source)]
        arm = _from_spec(str(source), build(design), tool, {}, design.limits)
        home = design.home if home is None else home
        gripper = gripper or Gripper(FINGERS, design.opening / 2, 0.0)
    else:
        path = Path(source).expanduser()
        if not path.is_file():
            raise ActuoError(f"{str(source)!r} is neither a file nor one of {', '.join(ARMS)}.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ActuoError(f"{path} is too large for an arm: the limit is {MAX_FILE_BYTES >> 20} MiB.")
        try:
            spec, speeds = _read(path)
            arm = _from_spec(path.stem, spec, tool, speeds, None)
        except (ValueError, OSError, LookupError, RecursionError, ElementTree.ParseError) as error:
            raise ActuoError(f"Cannot read {path} as MJCF or URDF: {' '.join(str(error).split())}") from error
    actuators = [actuator.name for actuator in arm.source.actuators]
    for name in (name for name in (gripper.actuators if gripper else ()) if name not in actuators):
        raise ActuoError(f"{arm.name} has no gripper actuator {name!r}. {choices_hint(name, actuators)}")
    return replace(arm, home=arm.home if home is None else arm.limits.checked_home(home), gripper=gripper)


def _read(path: Path) -> tuple[mujoco.MjSpec, dict[str, float]]:
    """The file, and the speed limits by joint that URDF states and MuJoCo drops."""
    root = ElementTree.parse(path).getroot()
    if (
        root.tag != "robot" and path.suffix == ".xml"
    ):  # MuJoCo opens no other name, but only so finds includes.
        return mujoco.MjSpec.from_file(str(path)), {}
    speeds = {
        joint.get("name", ""): float(limit.get("velocity", 0))
        for joint in root.findall("joint")
        for limit in joint.findall("limit")
    }
    # Control needs no meshes where a link states its inertia, and theirs are often `package://` addresses.
    for link in root.findall("link"):
        meshed = [shape for shape in link if shape.find("geometry/mesh") is not None]
        for shape in meshed:
            name = next(shape.iter("mesh")).get("filename", "")
            if shape.tag == "visual" or not (path.parent / name).is_file():
                link.remove(shape)
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"))
    spec.modelfiledir = str(path.parent.resolve())
    if root.tag == "robot":
        spec.strippath = False
        spec.compiler.fusestatic = False  # The tool is often a link on a fixed joint.
    return spec, speeds


def _from_spec(
    name: str, spec: mujoco.MjSpec, tool: str | None, speeds: dict[str, float], limits: Limits | None
) -> Arm:
    tool = _tool_site(name, spec, tool)
    for i, joint in enumerate(spec.joints):
        joint.name = joint.name or f"unnamed_joint_{i}"
    for body in spec.bodies:
        body.gravcomp = 0.0  # The controller bears the weight, and would else bear it a second time.
    whole = spec.compile()
    bodies = _ancestors(whole, whole.site(tool).bodyid[0])
    ids = [i for i in range(whole.njnt) if whole.jnt_bodyid[i] in bodies]
    joints = tuple(whole.joint(i).name for i in ids)
    if not ids or any(whole.jnt_type[i] not in (_HINGE, _SLIDE) for i in ids):
        raise ActuoError(
            f"Between the world and {tool!r}, {name} must have hinge or slide joints and no others; it has "
            f"{list(joints)}. Fix the base to the world, or name another `tool`."
        )
    pose = whole.key("home").qpos if any(key.name == "home" for key in spec.keys) else whole.qpos0
    drives = [actuator for actuator in spec.actuators if actuator.target in joints]
    model = _chain_only(spec, joints)
    if limits is None:
        torques = {drive.target: _drive_torque(whole, drive.id) for drive in drives}
        limits = _file_limits(name, model, speeds, torques)
    home = np.clip(pose[whole.jnt_qposadr[ids]], limits.lower, limits.upper)
    for element in (
        *spec.keys,
        *(s for s in spec.sensors if s.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR),
        *drives,
    ):
        spec.delete(element)
    return Arm(name, joints, tool, limits, home, None, model, spec)


def _tool_site(name: str, spec: mujoco.MjSpec, tool: str | None) -> str:
    sites = [site.name for site in spec.sites if site.name]
    bodies = [body.name for body in spec.bodies[1:] if body.name]
    if tool is None:
        usual = [site for site in _TOOL_SITES if site in sites]
        tips = [body.name for body in spec.bodies[1:] if not body.bodies]
        if not usual and (len(tips) != 1 or not tips[0]):
            raise ActuoError(f"Say which site or body of {name} is the `tool`: {', '.join(sites + bodies)}.")
        tool = (usual or tips)[0]
    if tool not in sites:
        if tool not in bodies:
            raise ActuoError(f"{name} has no site or body {tool!r}. {choices_hint(tool, sites + bodies)}")
        spec.body(tool).add_site(name=tool, group=4)
    return tool


def _ancestors(model: mujoco.MjModel, body: int) -> list[int]:
    """The body and those that carry it, without the world."""
    chain = []
    while body:
        chain.append(body)
        body = model.body_parentid[body]
    return chain


def _chain_only(spec: mujoco.MjSpec, joints: tuple[str, ...]) -> mujoco.MjModel:
    """The model with fingers and all else frozen, so that its coordinates are the arm's joints."""
    spec = spec.copy()
    for element in (*spec.keys, *spec.sensors, *spec.actuators, *spec.equalities, *spec.tendons):
        spec.delete(element)
    for joint in [joint for joint in spec.joints if joint.name not in joints]:
        spec.delete(joint)
    return spec.compile()


def _drive_torque(model: mujoco.MjModel, actuator: int) -> float:
    """The most that an actuator gives its joint, or infinity where the file does not say."""
    force = np.inf
    if model.actuator_forcelimited[actuator]:
        force = np.abs(model.actuator_forcerange[actuator]).min()
    elif model.actuator_ctrllimited[actuator] and not model.actuator_biastype[actuator]:
        force = np.abs(model.actuator_ctrlrange[actuator]).min() * model.actuator_gainprm[actuator, 0]
    return abs(force * model.actuator_gear[actuator, 0]) or np.inf


def _file_limits(
    name: str, model: mujoco.MjModel, speeds: dict[str, float], torques: dict[str, float]
) -> Limits:
    """What the file states, and cautious values for the rest."""
    names = [model.joint(i).name for i in range(model.njnt)]
    lower, upper = np.where(model.jnt_limited[:, None], model.jnt_range, (-np.inf, np.inf)).T
    velocity = [speeds.get(n) or _DEFAULT_SPEED[kind] for n, kind in zip(names, model.jnt_type, strict=True)]
    stated = np.where(model.jnt_actfrclimited, np.abs(model.jnt_actfrcrange).min(axis=1), np.inf)
    stated = np.minimum(stated, [torques.get(joint, np.inf) for joint in names])
    # Stated speeds are often a motor's free speed, or a placeholder, so they do not set the acceleration.
    gentle = Limits(velocity=np.minimum(velocity, [_DEFAULT_SPEED[kind] for kind in model.jnt_type]))
    limits = Limits(lower, upper, velocity, gentle.acceleration, gentle.jerk)
    limits = limits.replace(torque=np.where(np.isfinite(stated), stated, _needed_torque(model, limits)))
    logger.info(
        "Limits of %s, with defaults where its file has none: velocity %s, acceleration %s, torque %s.",
        *(name, limits.velocity, limits.acceleration, limits.torque.round(1)),
    )
    return limits


def _needed_torque(model: mujoco.MjModel, limits: Limits) -> np.ndarray:
    """Half as much again as the arm needs to carry and accelerate itself, over a fixed sample of poses."""
    data, generator = mujoco.MjData(model), np.random.default_rng(0)
    most, torque = np.zeros(model.nv), np.zeros(model.nv)
    for _ in range(200):
        data.qpos = generator.uniform(*np.nan_to_num([limits.lower, limits.upper], posinf=4, neginf=-4))
        mujoco.mj_fwdPosition(model, data)
        data.qacc = limits.acceleration * generator.choice((-1, 1), model.nv)
        mujoco.mj_rne(model, data, 1, torque)
        most = np.maximum(most, np.abs(torque))
    drag = model.dof_damping * limits.velocity + model.dof_frictionloss
    return 1.5 * (most + drag + model.dof_armature * limits.acceleration)
