"""Targets of every kind are reached, smoothly."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from actuo import rotations
from actuo.bench.control import (
    POSE_ACTION,
    cartesian_stiffness_error,
    follow_line,
    joint_stiffness_error,
    settling,
)
from actuo.control import ARMS, Controller, JointImpedance, Limits, Settings, delta_pose_action, load_arm
from actuo.embodiment import Part
from actuo.errors import ActuoError

PANDA = load_arm("panda")


def started(action, robot=PANDA, fps=10, position=None, **settings):
    controller = Controller(robot, action, fps, Settings(**{"rate": 200} | settings))
    controller.reset(robot.home if position is None else position, controller.usual_others)
    return controller


def play(controller, actions):
    """The commands of every tick, until the arm is at rest after the last action."""
    commands = []
    for action in actions:
        controller.send(action)
        commands += [controller.tick() for _ in range(round(controller.period / controller.dt))]
    while not controller.at_rest:
        commands.append(controller.tick())
    return commands


@pytest.mark.parametrize("name", ARMS)
def test_a_slow_policy_is_followed_within_limits_and_settles(name):
    simulated, millimetres, degrees = settling(load_arm(name), tours=1)
    assert not simulated.monitor.violations
    assert millimetres < 1
    assert degrees < 0.5


@pytest.mark.parametrize("name", ARMS)
@pytest.mark.parametrize("jitter", [0, 0.1])
def test_a_line_is_followed_without_stopping(name, jitter):
    line = follow_line(load_arm(name), jitter, rate=250)
    assert line.ripple <= 0.1
    assert line.lag <= 1.5
    assert line.overshoot < 2e-4


@pytest.mark.parametrize("name", ARMS)
def test_deflection_matches_the_stiffness(name):
    assert cartesian_stiffness_error(load_arm(name), rate=250) < 0.03
    assert joint_stiffness_error(load_arm(name), rate=250) < 0.03


def test_a_stiffness_that_would_shake_is_refused():
    with pytest.raises(ActuoError, match="Divide the stiffness by"):
        started(POSE_ACTION, law=JointImpedance(1e5))


@pytest.mark.parametrize("form", rotations.WIDTHS)
@pytest.mark.parametrize(("mode", "frame"), [("absolute", "base"), ("delta", "base"), ("delta", "tool")])
def test_a_pose_is_read_in_its_declared_frame_form_and_unit(form, mode, frame):
    unit = "deg" if rotations.WIDTHS[form] == 3 else None
    turning = Part("a", "turn", kind="rotation", rotation=form, unit=unit, mode=mode, frame=frame)
    moving = Part("b", "move", size=3, kind="position", unit="mm", mode=mode, frame=frame)
    controller = started((turning, moving), position=PANDA.home + 0.2)
    start = controller.target
    shift, turn = np.array([0.02, -0.01, 0.03]), Rotation.from_rotvec([0.1, -0.05, 0.08]).as_matrix()
    position = start.position + (start.rotation @ shift if frame == "tool" else shift)
    rotation = start.rotation @ turn if frame == "tool" else turn @ start.rotation
    given = (rotation, position) if mode == "absolute" else (turn, shift)
    commands = play(controller, [np.concatenate([turning.from_matrix(given[0]), 1000 * given[1]])])
    reached = controller.tool_pose(commands[-1].position)
    np.testing.assert_allclose(reached.position, position, atol=1e-4)
    np.testing.assert_allclose(reached.rotation, rotation, atol=1e-3)


def test_a_tool_velocity_is_integrated():
    linear = Part("a", "linear", size=3, kind="position", unit="m/s", mode="velocity")
    controller = started((linear, Part("a", "angular", 3, 3, unit="deg/s", mode="velocity")))
    start = controller.target
    reached = controller.tool_pose(play(controller, [[0, 0.1, 0, 0, 0, 20]] * 10)[-1].position)
    np.testing.assert_allclose(reached.position - start.position, [0, 0.1, 0], atol=1e-4)
    turn = rotations.difference(reached.rotation, start.rotation)
    np.testing.assert_allclose(np.degrees(turn), [0, 0, 20], atol=0.05)


def test_an_action_with_no_rotation_keeps_the_orientation():
    controller = started((Part("a", size=3, kind="position"),))
    start = controller.target
    commands = play(controller, [[3, 0, 0.5]] * 10 + [[0.4, 0.2, 0.2]] * 20)
    assert np.linalg.norm(controller.tool_pose(commands[-1].position).turn_to(start)) < 1e-3


def test_the_tool_goes_straight_to_a_far_target():
    controller = started(POSE_ACTION, fps=1)
    start = controller.target
    commands = play(controller, [[*(start.position + np.array([0, 0.4, 0])), *start.quaternion]])
    points = np.array([controller.tool_pose(command.position).position for command in commands])
    assert np.abs(points - start.position)[:, [0, 2]].max() < 0.01
    assert points[-1, 1] == pytest.approx(0.4, abs=1e-4)


def test_circling_does_not_wind_the_elbow_up():
    controller = started(POSE_ACTION, rate=50)
    start, angles = controller.target, np.arange(401) * 2 * np.pi / 20
    circle = start.position + 0.12 * np.stack([np.cos(angles) - 1, np.sin(angles), np.sin(angles)], axis=1)
    commands = play(controller, [[*point, *start.quaternion] for point in circle])
    assert np.abs(commands[-1].position - PANDA.home).max() < 0.3


def test_a_delta_may_add_to_the_measured_pose():
    controller = started(delta_pose_action(), delta_from="measured")
    start = controller.target.position
    for _ in range(3):
        controller.send([0.01, 0, 0, 0, 0, 0, 1])
        for _ in range(20):
            controller.tick(PANDA.home)
    np.testing.assert_allclose(controller.target.position - start, [0.01, 0, 0], atol=1e-9)


def test_turns_that_five_joints_cannot_make_do_not_wind_up():
    controller = started(delta_pose_action(), load_arm("so101"))
    for _ in range(40):
        controller.send([0, 0, 0, 0.05, 0, 0, 1])
        commands = [controller.tick() for _ in range(20)]
    assert np.linalg.norm(controller.tool_pose(commands[-1].position).turn_to(controller.target)) < 0.6


def test_joint_velocities_are_held_and_add_up():
    controller = started((Part("a", size=7, unit="deg/s", mode="velocity"),))
    commands = play(controller, [[30, 0, 0, 0, 0, 0, -15]] * 10)
    cruising = np.degrees([command.velocity for command in commands[100:200]])
    np.testing.assert_allclose(cruising[:, 0], 30, rtol=0.05)
    np.testing.assert_allclose(np.degrees(commands[-1].position - PANDA.home)[[0, 6]], [30, -15])


def test_limits_alone_are_enough_for_joint_targets_in_a_robots_own_units():
    action = (
        Part("a", "joints", size=2, unit="percent"),
        Part("a", "claw", 2, 1, kind="gripper", open=0, closed=80),
    )
    controller = started(action, Limits([-100, -100], 100), position=[0, 104], rate=50)
    last = play(controller, [[30, 60, 60]] * 10)[-1]
    np.testing.assert_allclose(last.position, [30, 60])
    assert last.others["claw"] == pytest.approx([0.25])
    assert last.torque is None


def test_an_angle_takes_the_short_way_round():
    controller = started((Part("a", size=1, kind="angle"),), Limits(velocity=5), position=[3.0])
    assert play(controller, [[-3.0]])[-1].position == pytest.approx([2 * np.pi - 3])


@pytest.mark.parametrize("name", ARMS)
def test_going_home_is_gentle(name):
    arm = load_arm(name)
    controller = started(delta_pose_action(), arm, position=arm.home - 0.7)
    controller.go_home()
    commands = play(controller, [])
    np.testing.assert_allclose(commands[-1].position, arm.home, atol=1e-9)
    assert max(np.abs(command.velocity / arm.limits.velocity).max() for command in commands) < 0.27
    assert not controller.events


BASE = Part("b", "base", size=2, unit="m/s", mode="velocity")


def test_a_base_and_a_lift_pass_through_within_their_own_limits():
    action = (*delta_pose_action(), BASE, Part("c", "lift", size=1, unit="cm"))
    limits = {"base": Limits(velocity=0.5, acceleration=1), "lift": Limits(0, 0.2, velocity=0.1)}
    controller = started(action, passthrough=limits)
    commands = play(controller, [[0, 0, 0, 0, 0, 0, 1, 0.3, -9, 50]] * 30)
    base, lift = (np.array([command.others[name] for command in commands]) for name in limits)
    assert base[500].tolist() == [0.3, -0.5]
    assert base[-1].tolist() == [0, 0]  # The watchdog stopped it.
    assert np.abs(np.diff(base, axis=0)).max() <= 1 * controller.dt
    assert lift.max() == pytest.approx(0.2)
    assert np.diff(lift, axis=0).max() <= 0.1 * controller.dt
    assert controller.events["passthrough_limit"]


def test_a_lift_driven_by_velocity_stops_at_its_end():
    action = (*delta_pose_action(), Part("c", "lift", size=1, mode="velocity"))
    controller = started(action, passthrough={"lift": Limits(0, 0.2, velocity=0.2)})
    controller.reset(PANDA.home, {"lift": 0.15, "gripper": 1})
    speeds = [command.others["lift"] for command in play(controller, [[0, 0, 0, 0, 0, 0, 1, 0.1]] * 20)]
    assert np.sum(speeds) * controller.dt == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize(
    ("action", "robot", "options", "message"),
    [
        ((Part("a", size=6),), PANDA, {}, "has 7 joints"),
        ((Part("a", size=7, unit="percent"),), PANDA, {}, "cannot follow"),
        ((*delta_pose_action(), BASE), PANDA, {}, "limits in `passthrough`"),
        ((*delta_pose_action(), BASE), PANDA, {"passthrough": {"bass": Limits(0, 1)}}, "no part 'bass'"),
        (delta_pose_action(), PANDA.limits, {}, "MJCF or URDF"),
        (delta_pose_action(), PANDA, {"fps": None}, "`fps`"),
        (delta_pose_action(), PANDA, {"rate": float("nan")}, "`rate`"),
    ],
    ids=range(7),
)
def test_an_action_that_does_not_fit_is_refused_before_anything_moves(action, robot, options, message):
    with pytest.raises(ActuoError, match=message):
        started(action, robot, position=PANDA.home, **options)
