"""The built-in arms against their published parameters, and arms from files."""

import mujoco
import numpy as np
import pytest
from numpy import pi
from scipy.spatial.transform import Rotation

from actuo.control import (
    ARMS,
    PID,
    Controller,
    Gripper,
    Settings,
    SimulatedArm,
    delta_pose_action,
    joints_for,
    load_arm,
)
from actuo.control.kinematics import Kinematics
from actuo.embodiment import Part
from actuo.errors import ActuoError


def frame(xyz=(0, 0, 0), rpy=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", rpy).as_matrix(), xyz
    return matrix


def about_z(angle, d=0):
    return frame((0, 0, d), (0, 0, angle))


def about_x(alpha, a=0):
    return frame((a, 0, 0), (alpha, 0, 0))


def panda(q):
    """Franka's table, in Craig's convention."""
    a, d = (0, 0, 0, 0.0825, -0.0825, 0, 0.088), (0.333, 0, 0.316, 0, 0.384, 0, 0)
    alpha = np.array([0, -1, 1, 1, -1, 1, 1]) * pi / 2
    steps = [about_x(alpha[i], a[i]) @ about_z(q[i], d[i]) for i in range(7)]
    return np.linalg.multi_dot([*steps, about_z(0, 0.107), about_z(-pi / 4, 0.12)])


def ur5e(q):
    """Universal Robots' table, in the classic convention."""
    a, d = (0, -0.425, -0.3922, 0, 0, 0), (0.1625, 0, 0, 0.1333, 0.0997, 0.0996)
    alpha = np.array([1, 0, 0, 1, -1, 0]) * pi / 2
    steps = [about_z(q[i], d[i]) @ about_x(alpha[i], a[i]) for i in range(6)]
    return np.linalg.multi_dot([*steps, about_z(0, 0.12)])


def so101(q):
    """The joint origins of so101_new_calib.urdf, and its fingertip's distance along the last axis."""
    origins = (
        frame((0.0388353, 0, 0.0624), (3.14159, 0, -3.14159)),
        frame((-0.0303992, -0.0182778, -0.0542), (-1.5708, -1.5708, 0)),
        frame((-0.11257, -0.028, 0), (0, 0, 1.5708)),
        frame((-0.1349, 0.0052, 0), (0, 0, -1.5708)),
        frame((0, -0.0611, 0.0181), (1.5708, 0.0486795, 3.14159)),
    )
    steps = [origin @ about_z(angle) for origin, angle in zip(origins, q, strict=True)]
    return np.linalg.multi_dot([*steps, frame((0, 0, -0.0981274), (pi, 0, 0))])


@pytest.mark.parametrize("published", [panda, ur5e, so101])
def test_forward_kinematics_match_the_published_parameters(published):
    arm = load_arm(published.__name__)
    kinematics = Kinematics(arm)
    for joints in np.random.default_rng(0).uniform(arm.limits.lower, arm.limits.upper, (30, len(arm.joints))):
        pose, expected = kinematics.pose(joints), published(joints)
        np.testing.assert_allclose(pose.position, expected[:3, 3], atol=1e-5)
        np.testing.assert_allclose(pose.rotation, expected[:3, :3], atol=3e-5)
    np.testing.assert_allclose(kinematics.pose(arm.home).rotation, np.diag([1, -1, -1]), atol=1e-3)


@pytest.mark.parametrize("name", ARMS)
@pytest.mark.parametrize("rate", [100, 250])
def test_an_arm_in_a_scene_lifts_a_can_by_contact(name, rate):
    arm, scale = load_arm(name), ARMS[name].hand_scale
    home = Kinematics(arm).pose(arm.home).position
    scene = mujoco.MjSpec.from_string(f"""
        <mujoco><option timestep="{1 / rate}" cone="elliptic" impratio="10"/><worldbody>
          <geom type="plane" size="2 2 1"/>
          <body name="can" pos="{1 + home[0]} 0.005 {0.04 * scale}"><freejoint/>
            <geom type="cylinder" size="{0.033 * scale} {0.04 * scale}" mass="{0.4 * scale**4}"/></body>
        </worldbody></mujoco>""")
    scene.attach(arm.spec(), prefix="arm/", frame=scene.worldbody.add_frame(pos=(1, 0, 0)))
    controller = Controller(arm, delta_pose_action(), 10, Settings(rate, PID()))
    simulated = SimulatedArm(controller, scene.compile(), prefix="arm/")
    drop = (home[2] - 0.045 * scale) / 8
    for rise, opening, steps in ((-drop, 1, 8), (0, 1, 3), (0, 0, 4), (drop, 0, 8), (0, 0, 15)):
        for _ in range(steps):
            simulated.step([0, 0, rise, 0, 0, 0, opening])
    assert simulated.data.body("can").xpos[2] == pytest.approx(home[2] - 0.005 * scale, abs=0.002)
    assert simulated.opening == pytest.approx(0.66, abs=0.03)
    assert not simulated.monitor.violations
    assert not controller.events


URDF = """<?xml version="1.0"?>
<robot name="café">
  <link name="base"/>
  {links}
  <link name="tip"/>
  <joint name="lift" type="prismatic"><parent link="base"/><child link="l0"/><origin xyz="0 0 0.3"/>
    <axis xyz="0 0 1"/><limit lower="-0.2" upper="0.2" effort="200" velocity="0.3"/></joint>
  <joint name="shoulder" type="continuous"><parent link="l0"/><child link="l1"/><axis xyz="0 0 1"/></joint>
  <joint name="elbow" type="revolute"><parent link="l1"/><child link="l2"/><origin xyz="0.3 0 0"/>
    <axis xyz="0 0 1"/><limit lower="0.5" upper="2.5" effort="9" velocity="2"/></joint>
  <joint name="mount" type="fixed"><parent link="l2"/><child link="tip"/><origin xyz="0.2 0 0"/></joint>
</robot>""".format(
    links="".join(
        f"""<link name="l{i}"><inertial><origin xyz="0.1 0 0"/><mass value="1"/>
        <inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
        <visual><geometry><mesh filename="package://arm/l.dae"/></geometry></visual>
        <collision><geometry><mesh filename="package://arm/l.stl"/></geometry></collision></link>"""
        for i in range(3)
    )
)
MJCF = """<mujoco><compiler angle="radian"/>
  <default><geom type="capsule" size="0.02" fromto="0 0 0 0.2 0 0" contype="0"/></default>
  <worldbody>
    <body name="ball" pos="1 0 1"><freejoint/><geom/></body>
    <body name="a" pos="0 0 0.4" gravcomp="1"><joint name="pan" range="-2 2"/><geom/>
      <body name="b" pos="0.2 0 0" gravcomp="1"><joint name="lift" axis="0 1 0" range="-2 2"/><geom/>
        <body name="c" pos="0.2 0 0"><joint name="flex" axis="0 1 0"/><geom/><site name="tcp" pos="0.2 0 0"/>
          <body name="jaw"><joint name="jaw" type="slide" range="0 0.04" damping="20"/><geom/></body>
  </body></body></body></worldbody>
  <actuator>
    <motor joint="pan" gear="2" ctrlrange="-3 3"/><position name="l" joint="lift" kp="99" forcerange="-7 7"/>
    <position name="grip" joint="jaw" kp="900"/>
  </actuator>
  <sensor><actuatorfrc actuator="l"/><jointpos joint="jaw"/></sensor>
  <keyframe><key name="home" qpos="1 0 1 1 0 0 0  0.1 -0.6 1.2 0" ctrl="0 0 0"/></keyframe>
</mujoco>"""


def reach_for(arm, shift):
    action = (Part("action", size=3, kind="position"),)
    simulated = SimulatedArm(Controller(arm, action, 5, Settings(500, PID())))
    target = simulated.tool_pose.position + shift
    for _ in range(10):
        simulated.step(target)
    assert not simulated.monitor.violations
    return np.linalg.norm(simulated.tool_pose.position - target)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_urdf_arm_works_without_its_meshes(tmp_path, encoding):
    (tmp_path / "my arm.URDF").write_text(URDF.replace("\n", "\r\n"), encoding=encoding)
    arm = load_arm(tmp_path / "my arm.URDF", home=(0, 0, 1))
    assert (arm.joints, arm.tool) == (("lift", "shoulder", "elbow"), "tip")
    assert arm.limits.velocity.tolist() == [0.3, 1.0, 2.0]
    assert arm.limits.upper.tolist() == [0.2, np.inf, 2.5]
    assert arm.limits.torque[[0, 2]].tolist() == [200, 9]
    assert 0 < arm.limits.torque[1] < 10
    assert reach_for(arm, (-0.05, 0.05, 0.05)) < 1e-3


@pytest.mark.parametrize("name", ["arm.xml", "arm.MJCF"])
def test_an_mjcf_arm_gets_limits_home_and_gripper_from_its_file(tmp_path, name):
    (tmp_path / name).write_text(MJCF, encoding="utf-8-sig")
    arm = load_arm(tmp_path / name, gripper=Gripper(("grip",), open=0.04, closed=0.0))
    assert (arm.joints, arm.tool) == (("pan", "lift", "flex"), "tcp")
    assert arm.home.tolist() == [0.1, -0.6, 1.2]
    assert arm.limits.torque[:2].tolist() == [6, 7]
    assert arm.limits.velocity.tolist() == [1, 1, 1]
    assert reach_for(arm, (-0.05, 0.05, 0.05)) < 1e-3


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "Cannot read"),
        ("<html/>", {}, "Cannot read"),
        (MJCF[:300], {}, "Cannot read"),
        (URDF.replace('velocity="2"', 'velocity="fast"'), {}, "Cannot read"),
        (URDF.replace('velocity="2"', 'velocity="nan"'), {}, "velocity|Cannot read"),
        (MJCF, {"tool": "tpc"}, "no site or body 'tpc'"),
        (MJCF, {"tool": "ball"}, "hinge or slide joints"),
        (MJCF.replace('"tcp"', '"point"'), {}, "Say which site or body"),
        (MJCF, {"home": (0, 0)}, "must be 3 numbers"),
        (MJCF, {"home": (3, 0, 0)}, "must lie between"),
        (MJCF, {"gripper": Gripper(("claw",), 1, 0)}, "no gripper actuator 'claw'"),
    ],
    ids=range(11),
)
def test_a_bad_arm_is_refused_with_its_cause(tmp_path, text, options, message):
    (tmp_path / "arm.xml").write_text(text, encoding="utf-8")
    with pytest.raises(ActuoError, match=message):
        load_arm(tmp_path / "arm.xml", **options)


def test_an_unknown_name_lists_the_built_in_arms():
    with pytest.raises(ActuoError, match="panda, ur5e, so101"):
        load_arm("franka")


def test_with_five_joints_orientation_yields_to_position():
    arm = load_arm("so101")
    kinematics = Kinematics(arm)
    sideways_tilt = np.array([0.8, 0, 0])
    target = kinematics.pose(arm.home).moved(np.array([0, 0.03, 0]), sideways_tilt)
    reached = kinematics.pose(joints_for(arm, target))
    assert np.linalg.norm(reached.position - target.position) < 2e-4
    assert np.linalg.norm(reached.turn_to(target)) > 0.5
