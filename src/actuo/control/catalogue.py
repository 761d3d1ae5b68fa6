"""Three arms, built of primitive shapes on their published kinematics, masses and limits.

docs/robots.md lists the sources, and which figures are Actuo's own.
"""

from dataclasses import dataclass

import mujoco
import numpy as np
from numpy import pi

from actuo import rotations
from actuo.control.limits import Limits

Triple = tuple[float, float, float]
FINGERS = ("left_finger", "right_finger")
_DARK = (0.2, 0.2, 0.22, 1.0)
# The arm touches a scene's shapes, whose masks are 1 by default, and not itself.
_TOUCHES_SCENE = {"contype": 2, "conaffinity": 1}
_TOUCHES_NOTHING = {"contype": 0, "conaffinity": 0}


@dataclass(frozen=True)
class Link:
    """A body that turns about its own z axis, placed in the body before it as URDF would place it."""

    joint: str
    xyz: Triple
    rpy: Triple
    mass: float  # kg
    radius: float  # Of the capsule that reaches to the next link.


@dataclass(frozen=True)
class Design:
    links: tuple[Link, ...]
    flange_xyz: Triple  # In the last link. The hand points along the flange's z, and opens along its y.
    flange_rpy: Triple
    limits: Limits
    home: tuple[float, ...]  # The tool is ahead of the base, along x, and points down.
    armature: float  # A motor's inertia as its joint feels it, kg·m².
    damping: float  # N·m·s/rad
    hand_scale: float  # At 1 the hand opens 0.1 m, and the tool point is 0.12 m from the flange.
    hand_mass: float
    grip_force: float  # N, of each finger.
    colour: tuple[float, float, float, float]

    @property
    def opening(self) -> float:
        return 0.1 * self.hand_scale


ARMS = {
    "panda": Design(
        links=(
            Link("joint1", (0, 0, 0.333), (0, 0, 0), 4.971, 0.06),
            Link("joint2", (0, 0, 0), (-pi / 2, 0, 0), 0.647, 0.055),
            Link("joint3", (0, -0.316, 0), (pi / 2, 0, 0), 3.229, 0.055),
            Link("joint4", (0.0825, 0, 0), (pi / 2, 0, 0), 3.588, 0.05),
            Link("joint5", (-0.0825, 0.384, 0), (-pi / 2, 0, 0), 1.226, 0.05),
            Link("joint6", (0, 0, 0), (pi / 2, 0, 0), 1.667, 0.045),
            Link("joint7", (0.088, 0, 0), (pi / 2, 0, 0), 0.736, 0.04),
        ),
        flange_xyz=(0, 0, 0.107),
        flange_rpy=(0, 0, -pi / 4),
        limits=Limits(
            lower=(-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973),
            upper=(2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973),
            velocity=(2.175, 2.175, 2.175, 2.175, 2.61, 2.61, 2.61),
            acceleration=(15, 7.5, 10, 12.5, 15, 20, 20),
            jerk=(7500, 3750, 5000, 6250, 7500, 10000, 10000),
            torque=(87, 87, 87, 87, 12, 12, 12),
        ),
        home=(0, -0.2, 0, -2.3, 0, 2.1, pi / 4),
        armature=0.1,
        damping=1.0,
        hand_scale=1.0,
        hand_mass=0.7,
        grip_force=40.0,
        colour=(0.92, 0.92, 0.92, 1.0),
    ),
    "ur5e": Design(
        links=(
            Link("shoulder_pan", (0, 0, 0), (0, 0, 0), 3.761, 0.06),
            Link("shoulder_lift", (0, 0, 0.1625), (pi / 2, 0, 0), 8.058, 0.055),
            Link("elbow", (-0.425, 0, 0), (0, 0, 0), 2.846, 0.045),
            Link("wrist_1", (-0.3922, 0, 0), (0, 0, 0), 1.37, 0.04),
            Link("wrist_2", (0, 0, 0.1333), (pi / 2, 0, 0), 1.3, 0.04),
            Link("wrist_3", (0, 0, 0.0997), (-pi / 2, 0, 0), 0.365, 0.038),
        ),
        flange_xyz=(0, 0, 0.0996),
        flange_rpy=(0, 0, 0),
        limits=Limits(
            lower=(-2 * pi, -2 * pi, -pi, -2 * pi, -2 * pi, -2 * pi),
            upper=(2 * pi, 2 * pi, pi, 2 * pi, 2 * pi, 2 * pi),
            velocity=pi,
            acceleration=10,
            jerk=500,
            torque=(150, 150, 150, 28, 28, 28),
        ),
        home=(2.877, -pi / 2, pi / 2, -pi / 2, -pi / 2, 2.877 - 3 * pi / 2),
        armature=0.1,
        damping=1.0,
        hand_scale=1.0,
        hand_mass=0.7,
        grip_force=40.0,
        colour=(0.62, 0.72, 0.8, 1.0),
    ),
    "so101": Design(
        links=(
            Link("shoulder_pan", (0.0388353, 0, 0.0624), (pi, 0, -pi), 0.1, 0.02),
            Link("shoulder_lift", (-0.0303992, -0.0182778, -0.0542), (-pi / 2, -pi / 2, 0), 0.103, 0.016),
            Link("elbow_flex", (-0.11257, -0.028, 0), (0, 0, pi / 2), 0.104, 0.015),
            Link("wrist_flex", (-0.1349, 0.0052, 0), (0, 0, -pi / 2), 0.079, 0.015),
            Link("wrist_roll", (0, -0.0611, 0.0181), (pi / 2, 0.0486795, pi), 0.04, 0.015),
        ),
        flange_xyz=(0, 0, -0.0261274),
        flange_rpy=(pi, 0, 0),
        limits=Limits(
            lower=(-1.91986, -1.74533, -1.69, -1.65806, -2.74385),
            upper=(1.91986, 1.74533, 1.69, 1.65806, 2.84121),
            velocity=2.5,
            acceleration=15,
            jerk=750,
            torque=3.35,
        ),
        home=(0, -0.1, 0.1, pi / 2, 0.0486795),
        armature=0.028,
        damping=0.6,
        hand_scale=0.6,
        hand_mass=0.06,
        grip_force=10.0,
        colour=(0.95, 0.78, 0.15, 1.0),
    ),
}


def build(design: Design) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    body = spec.worldbody.add_body(name="base")
    first = design.links[0]
    half_height = max(first.xyz[2], first.radius) / 2
    body.add_geom(
        type=mujoco.mjtGeom.mjGEOM_CYLINDER,
        size=(1.2 * first.radius, half_height, 0),
        pos=(first.xyz[0], 0, half_height),
        rgba=design.colour,
        **_TOUCHES_NOTHING,
    )
    ends = [link.xyz for link in design.links[1:]] + [design.flange_xyz]
    for i, (link, end) in enumerate(zip(design.links, ends, strict=True)):
        body = body.add_body(name=f"link{i + 1}", pos=link.xyz, quat=_quaternion(link.rpy))
        span = design.limits.lower[i], design.limits.upper[i]
        body.add_joint(name=link.joint, range=span, armature=design.armature, damping=design.damping)
        shape = {"type": mujoco.mjtGeom.mjGEOM_CAPSULE, "fromto": (0, 0, 0, *end)} if any(end) else {}
        contact = _TOUCHES_NOTHING if link is first else _TOUCHES_SCENE  # The first stands in the table.
        body.add_geom(size=(link.radius, 0, 0), mass=link.mass, rgba=design.colour, **shape, **contact)
    hand = body.add_body(name="hand", pos=design.flange_xyz, quat=_quaternion(design.flange_rpy))
    _add_gripper(spec, hand, design)
    return spec


def _add_gripper(spec: mujoco.MjSpec, hand: mujoco.MjsBody, design: Design) -> None:
    """Two sliding fingers, each with a servo whose control is its distance from the middle."""
    scale, travel, force = design.hand_scale, design.opening / 2, design.grip_force
    box = {"type": mujoco.mjtGeom.mjGEOM_BOX, "rgba": _DARK, **_TOUCHES_SCENE}

    def scaled(*lengths: float) -> np.ndarray:
        return scale * np.array(lengths)

    hand.add_geom(
        size=scaled(0.022, 0.062, 0.025), pos=scaled(0, 0, 0.025), mass=0.9 * design.hand_mass, **box
    )
    hand.add_site(name="tool", pos=scaled(0, 0, 0.12), group=4)
    # Beside the palm, looking just past the fingertips, which are at the bottom of its picture.
    hand.add_camera(name="wrist", pos=scaled(0.06, 0, 0.02), xyaxes=(0, 1, 0, 0.94, 0, 0.34), fovy=75)
    stiffness = force / (0.2 * travel)  # Full force on anything wider than a fifth of the opening.
    for name, side in zip(FINGERS, (1, -1), strict=True):
        finger = hand.add_body(name=name, pos=scaled(0, side * 0.006, 0.093))
        finger.add_joint(
            name=name,
            type=mujoco.mjtJoint.mjJNT_SLIDE,
            axis=(0, side, 0),
            range=(0, travel),
            armature=stiffness / 60**2,  # It rings at 60 rad/s, which a 10 ms step can follow.
            damping=2 * stiffness / 60,
        )
        finger.add_geom(
            name=name,
            size=scaled(0.012, 0.006, 0.043),
            mass=0.05 * design.hand_mass,
            friction=(1.5, 0.02 * scale, 0.0001),
            condim=4,
            solimp=(0.97, 0.995, 0.001, 0.5, 2),
            priority=1,
            **box,
        )
        servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=stiffness)
        servo.ctrlrange, servo.forcerange = (0, travel), (-force, force)
    mirror = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=FINGERS[0], name2=FINGERS[1])
    mirror.data[:5] = (0, 1, 0, 0, 0)


def _quaternion(rpy: Triple) -> np.ndarray:
    return rotations.from_matrix(rotations.to_matrix(np.array(rpy), "euler_xyz"), "quat_wxyz")
