"""Fitting a policy to a robot, and the robots that `--robot` names."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from robots import PAN_TILT, PanTilt, Scripted
from scipy.spatial.transform import Rotation

from actuo import ActuoError, open_dataset
from actuo.control import CartesianImpedance, delta_pose_action, load_arm
from actuo.embodiment import Camera, Embodiment, Part, load_embodiment
from actuo.runtime import Reading
from actuo.runtime.inference import Lanes
from actuo.runtime.opening import open_robot
from actuo.runtime.plant import ControlledRobot
from actuo.runtime.scene import Scene
from actuo.runtime.session import Programme, Session
from actuo.runtime.terms import Terms

TOOL = Embodiment(
    "tool",
    action=delta_pose_action(),
    state=(
        Part("state", "hand", 0, 3, kind="position", unit="mm"),
        Part("state", "wrist", 3, kind="rotation", rotation="euler_xyz", unit="deg"),
        Part("state", "fingers", 6, 1, kind="gripper", open=0, closed=255),
    ),
    cameras=(Camera("observation.images.wrist"), Camera("side", optional=True)),
    fps=20,
)
SLIDER = """<mujoco><worldbody><body name="tip" pos="0 0 1"><joint name="x" type="slide" axis="1 0 0"
range="-1 1"/><geom size=".1"/></body></worldbody></mujoco>"""


def with_part(group, **changes):
    return replace(PAN_TILT, **{group: (replace(getattr(PAN_TILT, group)[0], **changes),)})


def test_the_tool_and_the_gripper_are_seen_in_the_policys_units():
    arm, joints = load_arm("ur5e"), np.array([0.3, -1.2, 1.0, -0.7, 0.9, 0.2])
    data = mujoco.MjData(arm.model)
    data.qpos = joints
    mujoco.mj_forward(arm.model, data)
    angles = Rotation.from_matrix(data.site("tool").xmat.reshape(3, 3)).as_euler("xyz", degrees=True)
    seen = Terms(TOOL, open_robot("ur5e")).state(Reading(joints, others={"gripper": 0.8}))
    assert seen["state"] == pytest.approx([*1000 * data.site("tool").xpos, *angles, 51], abs=1e-3)


def test_joints_listed_in_another_order_are_matched_by_name():
    swapped = {"dimensions": ("lift.pos", "pan.pos")}
    policy = replace(with_part("state", **swapped), action=with_part("action", **swapped).action)
    robot = PanTilt()
    adapter = ControlledRobot(robot, policy).adapter
    sensed = Terms(policy, robot).state(Reading(np.radians([10, 20])))
    assert adapter.observation(sensed)["state"] == pytest.approx([20, 10])
    assert adapter.actions(np.array([[20, 10]])).tolist() == [[10, 20]]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (replace(PAN_TILT, fps=None), "rate is not stated"),
        (replace(PAN_TILT, fps=500), "ticks at 200"),
        (replace(PAN_TILT, cameras=(Camera("wrist"),)), "needs the camera 'wrist'. Found: top"),
        (with_part("action", unit=None), "unit of joints is not stated.*--embodiment"),
        (with_part("state", unit=None), "unit of joints is not stated"),
        (with_part("action", unit="mm"), "joints is in mm, and the joints are in rad"),
        (with_part("state", unit="percent"), "joints is in percent"),
        (with_part("action", size=3, dimensions=()), "2 joints"),
        (with_part("state", size=3, dimensions=()), "the robot has 2"),
        (with_part("state", mode="delta"), "not the joints, the tool or a gripper"),
        (with_part("action", kind="position", unit="m"), "joints is in m"),
        (replace(TOOL, cameras=()), "needs the gripper"),
        (replace(PAN_TILT, state=TOOL.state[:1]), "needs the arm's MJCF or URDF"),
        (load_embodiment("pusht-state"), "in px"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_before_connecting(policy, message):
    robot = PanTilt()
    with pytest.raises(ActuoError, match=f"does not fit this robot: .*{message}"):
        ControlledRobot(robot, policy)
    assert robot.calls == []


def test_an_objects_position_is_not_taken_for_the_tools():
    box = Part("box", size=3, kind="position", unit="m")
    with pytest.raises(ActuoError, match="not the joints, the tool or a gripper"):
        ControlledRobot(open_robot("panda"), replace(TOOL, state=(*TOOL.state, box)))


def test_a_mujoco_arm_follows_a_policy_that_sees_its_camera(tmp_path):
    def reach(observation):
        shift = np.clip(goal - observation["state"][:3], -20, 20) / 5000
        if np.abs(goal - observation["state"][:3]).max() < 2 and observation["state"][6] > 250:
            session.stopping.set()
        return np.tile([*shift, 0, 0, 0, 0], (2, 1))

    (tmp_path / "arm.toml").write_text('arm = "panda"\nrate = 100\ncamera_timeout = 60')
    robot, policy = open_robot(str(tmp_path / "arm.toml")), Scripted(reach, TOOL, execute=1)
    goal = Terms(TOOL, robot).state(robot.read())["state"][:3] + np.array([20, -15, 10])
    session = Session(ControlledRobot(robot, TOOL), Lanes(policy, policy), Programme(seconds=60))
    summary = session.run()
    assert session.stopping.is_set
    assert Terms(TOOL, robot).state(robot.read())["state"][:3] == pytest.approx(goal, abs=8)
    assert summary["limit_violations"] == 0
    assert policy.seen[-1]["observation.images.wrist"].std() > 0


def test_a_task_runs_as_a_robot():
    def around(observation):
        y = observation["observation.state"][1]
        return np.tile([0.5, y + 0.1] if y < 0.3 else [0, 0.55], (1, 1))

    detour = load_embodiment("detour")
    policy = Scripted(around, detour, execute=1)
    assert Session(Scene("detour", detour, 0), Lanes(policy, policy), Programme()).run()["successes"] == 1


def test_a_task_is_recorded_without_the_camera_that_nobody_looks_through(tmp_path):
    robot = load_embodiment("pusht-state")
    policy = Scripted(lambda _: np.full((16, 2), 256), robot)
    Session(Scene("pusht", robot, 0), Lanes(policy, policy), Programme(seconds=0.2, record=tmp_path)).run()
    assert open_dataset(tmp_path).episodes[0].columns["action"].tolist() == [[256, 256]] * 2


def test_a_robots_file_finds_its_arm_beside_it_and_sets_limits_and_law(tmp_path):
    (tmp_path / "slider.xml").write_text(SLIDER)
    text = 'arm = "slider.xml"\r\nhome = [0.2]\r\n[limits]\r\nvelocity = 0.1\r\n[cartesian_impedance]\r\n'
    (tmp_path / "cell.toml").write_bytes(text.encode("utf-8-sig"))
    robot = open_robot(str(tmp_path / "cell.toml"))
    assert (robot.read().position.tolist(), robot.body.limits.velocity.tolist()) == ([0.2], [0.1])
    assert robot.settings.law == CartesianImpedance()
    assert open_robot(str(tmp_path / "slider.xml")).body.joints == ("x",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs an `arm`"),
        ("arm = panda", "not valid UTF-8 TOML"),
        ('arm = "panda"\nspeed = 1', "unknown entry 'speed'"),
        ('arm = "panda"\nrate = 0', "`rate` must be positive"),
        ('arm = "panda"\nhome = [0, 0]', "`home` must be"),
        ('arm = "panda"\nlimits = {speed = 1}', "Known entries: lower"),
        ('arm = "panda"\nlimits = {velocity = "fast"}', "must be a number"),
        ('arm = "panda"\n[joint_impedance]', "stiffness"),
    ],
)
def test_a_faulty_robots_file_is_refused(tmp_path, text, message):
    (tmp_path / "robot.toml").write_text(text)
    with pytest.raises(ActuoError, match=message):
        open_robot(str(tmp_path / "robot.toml"))
