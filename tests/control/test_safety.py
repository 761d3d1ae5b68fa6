"""Whatever is sent, or not sent, the arm stays within its limits."""

import logging

import mujoco
import numpy as np
import pytest

from actuo.bench.control import POSE_ACTION
from actuo.bench.control_hostile import run_sequences
from actuo.control import (
    ARMS,
    PID,
    Box,
    Command,
    Controller,
    Limits,
    Monitor,
    Settings,
    SimulatedArm,
    delta_pose_action,
    load_arm,
)
from actuo.control.tracker import Tracker
from actuo.embodiment import Part
from actuo.errors import ActuoError

PANDA = load_arm("panda")
JOINTS = (Part("action", size=7),)


def simulate(action, arm=PANDA, **settings):
    return SimulatedArm(Controller(arm, action, 10, Settings(250, PID(), **settings)))


def run(simulated, seconds):
    return [simulated.tick() for _ in range(round(seconds / simulated.controller.dt))]


def test_by_default_a_jump_is_bounded_nan_rejected_and_silence_stops_the_arm(caplog):
    controller = Controller(PANDA, JOINTS, 10)
    controller.reset(PANDA.home)
    with caplog.at_level(logging.WARNING):
        assert controller.send(PANDA.home + np.eye(7)[0] * 3)
        path = [controller.tick().position for _ in range(100)]
        assert not controller.send(np.full(7, np.nan))
        path += [controller.tick().position for _ in range(900)]
    path = np.array([PANDA.home] * 3 + path)
    for order, limit in enumerate((2.175, 15, 7500), start=1):
        assert np.abs(np.diff(path, order, axis=0)).max() / 0.001**order <= limit
    assert 0.1 < path[-1, 0] < 1  # It set out, and did not go on alone.
    assert (path[-300:] == path[-1]).all()
    for event in ("joint_limit", "speed_limit", "rejected", "watchdog"):
        assert controller.events[event]
        assert event in caplog.text


def test_a_sample_of_hostile_sequences_breaks_no_limit():
    violations, events, _ = run_sequences(range(60))
    assert not violations
    assert {"rejected", "watchdog", "workspace", "unreachable", "singularity", "stale_camera"} <= set(events)


@pytest.mark.parametrize("seed", [201, 929, 5505, 6102])
def test_an_outstretched_arm_is_not_asked_for_more_torque_than_it_has(seed):
    violations, events, _ = run_sequences([seed])
    assert not violations
    assert not events["torque_limit"]


def test_a_trajectory_that_would_turn_beyond_the_range_is_refused():
    tracker = Tracker(Limits(-1, 1, velocity=1, acceleration=2), 0.01)
    assert tracker.move(np.array([0.99]))
    while tracker.position[0] < 0.5:
        tracker.tick()
    tracker.effort = 0.3  # Too little to stop in time.
    assert not tracker.move(np.array([-0.5]))
    assert not tracker.brake()
    while not tracker.at_rest:
        tracker.tick()
    assert tracker.position == pytest.approx([0.99])


def test_a_flood_of_events_is_all_counted_and_little_logged(caplog):
    controller = simulate(POSE_ACTION).controller
    for _ in range(500):
        controller.send([0.4, 0, 0.3, 0, 0, 0, 0])  # No rotation at all.
    assert controller.events["rejected"] == 500
    assert len(caplog.records) == 3


@pytest.mark.parametrize("name", ARMS)
def test_the_arm_comes_to_rest_before_a_target_out_of_reach_and_returns(name):
    simulated = simulate(POSE_ACTION, load_arm(name))
    home = simulated.tool_pose
    for _ in range(40):
        simulated.step([3, 0, 0.3, *home.quaternion])
    assert simulated.tool_pose.position[0] > 1.4 * home.position[0]
    assert np.abs(simulated.velocity).max() < 0.02
    assert simulated.controller.events["unreachable"]
    for _ in range(30):
        simulated.step(np.concatenate(home))
    np.testing.assert_allclose(simulated.tool_pose.position, home.position, atol=1e-3)
    assert np.linalg.norm(simulated.tool_pose.turn_to(home)) < 0.01
    assert not simulated.monitor.violations


def test_the_tool_slides_along_the_box_and_deltas_do_not_wind_up_behind_it():
    simulated = simulate(delta_pose_action(), workspace=Box((0.3, -0.4, 0.25), (0.6, 0.4, 0.5)))
    for _ in range(12):
        simulated.step([0, 0.03, -0.05, 0, 0, 0, 1])
    for action in [[0, 0, 0.02, 0, 0, 0, 1]] + [[0, 0, 0, 0, 0, 0, 1]] * 5:
        simulated.step(action)
    np.testing.assert_allclose(simulated.tool_pose.position[1:], [0.36, 0.275], atol=1e-3)
    assert not simulated.monitor.violations


def test_joint_targets_cannot_drive_the_tool_into_the_table():
    simulated = simulate(JOINTS)
    for _ in range(20):
        simulated.step(PANDA.home + np.eye(7)[1] * 1.5)
    assert 0 < simulated.tool_pose.position[2] < 0.03
    assert simulated.controller.events["workspace"]
    assert not simulated.monitor.violations


def test_an_arm_that_starts_outside_the_box_may_only_come_in():
    simulated = simulate(JOINTS, workspace=Box((0.3, -0.1, 0.2), (0.6, 0.1, 0.5)))
    outside = PANDA.home + np.eye(7)[0] * 0.6
    simulated.reset(outside)
    start = simulated.tool_pose.position[1]
    for target, most in ((outside + np.eye(7)[0], start + 0.005), (PANDA.home, 0.001), (outside, 0.1)):
        for _ in range(10):
            simulated.step(target)
        assert simulated.tool_pose.position[1] < most


@pytest.mark.parametrize("cause", ["stop", "watchdog", "stale_camera", "bad_state"])
def test_the_arm_stops_smoothly_keeps_its_grip_and_resumes(cause):
    simulated = simulate(delta_pose_action(), camera_timeout=0.25)
    controller, onward = simulated.controller, [0, 0.02, 0, 0, 0, 0, 0]

    def go(steps, with_camera=True):
        for _ in range(steps):
            if with_camera and cause == "stale_camera":
                controller.saw("top")
            simulated.step(onward)

    go(5)
    if cause == "stale_camera":
        go(8, with_camera=False)
    elif cause == "bad_state":
        command = controller.tick(np.full(7, np.nan), np.zeros(7))
        assert np.isfinite(command.torque).all()
        assert not controller.send(onward)
        simulated.monitor.record(command)
        simulated.apply(command)
    elif cause == "stop":
        controller.stop()
    run(simulated, 0.5)
    assert controller.at_rest
    assert controller.events == ({} if cause == "stop" else {cause: 1})
    assert simulated.opening < 0.01
    stopped = simulated.tool_pose.position[1]
    go(5)
    assert stopped + 0.05 < simulated.tool_pose.position[1] < stopped + 0.1
    assert not simulated.monitor.violations


def test_a_set_point_waits_for_a_blocked_joint():
    controller = Controller(PANDA, JOINTS, 10, Settings(250))
    controller.reset(PANDA.home)
    for tick in range(1000):
        if tick % 25 == 0:
            controller.send(PANDA.home + np.eye(7)[0] * tick / 500)
        command = controller.tick(PANDA.home)
    assert command.position[0] < 0.35
    assert controller.events["blocked"]


def test_torque_is_held_at_its_limit_under_an_overload():
    simulated = simulate(JOINTS)
    simulated.data.body("hand").xfrc_applied[2] = -400
    torques = np.array([command.torque for command in run(simulated, 0.2)])
    assert np.abs(torques / PANDA.limits.torque).max() == 1
    assert simulated.controller.events["torque_limit"]


def test_the_monitor_sees_each_kind_of_breach():
    monitor = Monitor(PANDA.limits, 0.001, PANDA, PANDA.default_workspace())
    monitor.reset(PANDA.home)
    wrong = PANDA.home + np.eye(7)[1] * 2
    monitor.record(Command(wrong, 0 * wrong, np.full(7, np.nan), {}), (wrong, np.full(7, 3.0)))
    commanded = {"position", "velocity", "acceleration", "jerk", "torque", "workspace"}
    assert set(monitor.violations) == commanded | {
        "measured_position",
        "measured_velocity",
        "measured_workspace",
    }


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Limits(1, 0), "below its upper"),
        (lambda: Limits([0, 0], [1, 1, 1]), "one number or 3"),
        (lambda: Limits(velocity=[1, [2]]), "flat list"),
        (lambda: Limits(0, "wide"), "flat list"),
        (lambda: Limits(), "finite `velocity`"),
        (lambda: Limits(0, 1, jerk=float("nan")), "finite `jerk`"),
        (lambda: Box((0, 0, 0), (1, 1, float("nan"))), "upper corner"),
        (lambda: simulate(JOINTS, workspace=Box((1, 1, 1), (2, 2, 2))), "At home the tool is at"),
        (lambda: Controller(PANDA, JOINTS, 10).tick(), "call `reset`"),
        (lambda: Controller(PANDA, JOINTS, 10).reset([np.nan] * 7), "must be finite"),
        (lambda: Controller(PANDA, JOINTS, 10).reset([0.0]), "7 numbers"),
        (lambda: Controller(PANDA, delta_pose_action(), 10).reset(PANDA.home), "where 'gripper' is"),
        (lambda: simulate(JOINTS).controller.tick(), "measured position and velocity"),
        (lambda: simulate(JOINTS).controller.send([0] * 6), "must be 7 numbers"),
        (lambda: simulate(JOINTS).controller.send("left"), "must be 7 numbers"),
        (lambda: SimulatedArm(simulate(JOINTS).controller, mujoco.MjSpec().compile()), "scene has no panda"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises(ActuoError, match=message):
        attempt()


@pytest.mark.parametrize("seed", range(10))
def test_set_points_and_a_lift_keep_any_limits_at_any_rate(seed):
    generator = np.random.default_rng(seed)
    limits = Limits(-100, 100, *(generator.uniform(0.2, 5, (3, 4)) * [[100], [500], [5000]]))
    lift, rate = Limits(0, 0.3), generator.choice((30, 100, 1000))
    action = (Part("joints", size=4), Part("lift", size=1))
    controller = Controller(limits, action, 30, Settings(rate, passthrough={"lift": lift}, log_events=False))
    start = np.array([0, 50, 103, -101.0])  # Parked beyond two ends of the range.
    controller.reset(start, {"lift": 0.2})
    monitors = Monitor(limits, 1 / rate), Monitor(lift, 1 / rate)
    monitors[0].reset(start)
    monitors[1].reset(np.array([0.2]))
    for _ in range(3000):
        if generator.random() < 10 / rate:
            controller.send(
                generator.uniform(-200, 200, 5)
            ) if generator.random() < 0.9 else controller.stop()
        elif generator.random() < 0.5 / rate:
            controller.go_home(np.zeros(4))
        command = controller.tick()
        monitors[0].record(command)
        monitors[1].record(command._replace(position=command.others["lift"]))
    for monitor in monitors:
        assert not monitor.violations
        assert monitor.peaks["acceleration"] > 0.3
