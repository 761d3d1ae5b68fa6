"""How a simulated arm follows a 3 Hz policy through a 1 kHz controller."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from actuo.bench.figures import Figure
from actuo.bench.setup import Setup
from actuo.control import (
    ARMS,
    PID,
    Arm,
    CartesianImpedance,
    Controller,
    JointImpedance,
    Pose,
    Settings,
    SimulatedArm,
    joints_for,
    load_arm,
)
from actuo.control.kinematics import Kinematics, length
from actuo.control.laws import Law
from actuo.embodiment import Part

FPS, RATE = 3.0, 1000.0
POSE_ACTION = (
    Part("action", "position", 0, 3, kind="position", unit="m"),
    Part("action", "rotation", 3, kind="rotation", rotation="quat_wxyz"),
)
_LINE_SPEED = 0.1  # m/s


@dataclass(frozen=True)
class Following:
    ripple: float  # The fastest speed less the slowest, as a share of the line's.
    lag: float  # The most, in periods of the targets.
    overshoot: float  # Metres past the line's end.


def tracking(setup: Setup) -> Iterator[Figure]:
    for name in ARMS:
        arm = load_arm(name)
        simulated, millimetres, degrees = settling(arm)
        peaks = ", ".join(f"{rate} {share:.0%}" for rate, share in simulated.monitor.peaks.items())
        line = follow_line(arm)
        for measure, value, limit, note in (
            ("ticks beyond a limit", simulated.monitor.violations.total(), 0, f"peaks: {peaks}"),
            ("settles within, mm", millimetres, 1, ""),
            ("settles within, degrees", degrees, 0.5, ""),
            ("speed ripple on a line, %", 100 * line.ripple, 10, ""),
            ("lag on a line, periods", line.lag, 1.5, f"overshoot {1000 * line.overshoot:.2f} mm"),
            ("Cartesian stiffness error, %", 100 * cartesian_stiffness_error(arm), 10, "worst of x, y, z"),
            ("joint stiffness error, %", 100 * joint_stiffness_error(arm), 10, "worst joint"),
        ):
            yield Figure("tracking", name, measure, float(value), limit=limit, note=note)


def simulate(arm: Arm, law: Law | None = None, rate: float = RATE) -> SimulatedArm:
    return SimulatedArm(Controller(arm, POSE_ACTION, FPS, Settings(rate, law or PID(), log_events=False)))


def tour(arm: Arm, seed: int, count: int = 6) -> list[Pose]:
    """Poses that the arm can reach: a random walk of its joints from home, well above the table."""
    generator, kinematics = np.random.default_rng(seed), Kinematics(arm)
    joints, poses = arm.home, list[Pose]()
    while len(poses) < count:
        trial = joints + generator.uniform(-0.25, 0.25, len(joints))
        pose = kinematics.pose(trial.clip(arm.limits.lower + 0.1, arm.limits.upper - 0.1))
        if pose.position[2] > 0.04:
            joints = trial
            poses.append(pose)
    return poses


def settling(arm: Arm, tours: int = 5) -> tuple[SimulatedArm, float, float]:
    """The worst error, in mm and degrees, a second after the last target of a tour first came.

    The simulated hand carries a load that the controller does not know of, and the joints have friction.
    """
    simulated = simulate(arm)
    simulated.model.body("hand").mass *= 1.5
    simulated.model.dof_frictionloss[: len(arm.joints)] = 0.005 * arm.limits.torque
    errors = []
    for seed in range(100, 100 + tours):
        simulated.controller.go_home()
        while not simulated.controller.at_rest:
            simulated.tick()
        poses = tour(arm, seed)
        for pose in [*poses, poses[-1], poses[-1]]:
            simulated.step(np.concatenate(pose))
        reached = simulated.tool_pose
        errors.append((length(reached.position - pose.position), length(reached.turn_to(pose))))
    metres, radians = np.max(errors, axis=0)
    return simulated, 1000 * metres, np.degrees(radians)


def line_targets(arm: Arm) -> list[Pose]:
    """0.3 m from right to left, through the tool's home position."""
    home = Kinematics(arm).pose(arm.home)
    offsets = np.arange(-0.15, 0.151, _LINE_SPEED / FPS)
    return [Pose(home.position + np.array([0, y, -0.02]), home.quaternion) for y in offsets]


def trace_line(simulated: SimulatedArm, jitter: float = 0.0) -> np.ndarray:
    """The measured tool position [ticks, 3] from the first target on. Each is up to `jitter` periods late."""
    targets, controller = line_targets(simulated.arm), simulated.controller
    simulated.reset(joints_for(simulated.arm, targets[0]))
    due = (np.arange(len(targets)) + np.random.default_rng(0).uniform(0, jitter, len(targets))) / FPS
    sent, points = 0, []
    while controller.time < (len(targets) + 1.4) / FPS:
        if sent < len(targets) and controller.time >= due[sent]:
            controller.send(np.concatenate(targets[sent]))
            sent += 1
        points.append(simulated.tool_pose.position)
        simulated.tick()
    return np.array(points)


def follow_line(arm: Arm, jitter: float = 0.0, rate: float = RATE) -> Following:
    """Under way is from one period after the first moving target to one period after the last."""
    targets, points = line_targets(arm), trace_line(simulate(arm, rate=rate), jitter)
    times = np.arange(len(points)) / rate
    under_way = (times >= 2 / FPS) & (times < len(targets) / FPS)
    speed = np.linalg.norm(np.gradient(points, times, axis=0), axis=1)[under_way]
    lag = times - (points[:, 1] - targets[0].position[1]) / _LINE_SPEED
    overshoot = max(points[:, 1].max() - targets[-1].position[1], 0.0)
    return Following(np.ptp(speed) / _LINE_SPEED, lag[under_way].max() * FPS, overshoot)


def cartesian_stiffness_error(arm: Arm, rate: float = RATE) -> float:
    """Pushes the tool along each axis with the force that should move it 2 cm."""
    stiffness = np.array([300.0, 500.0, 800.0]) * arm.limits.torque.max() / 87 / arm.reach**2
    simulated = simulate(arm, CartesianImpedance(stiffness, stiffness[0] / 15), rate)
    data, errors = simulated.data, []
    for push in 0.02 * np.eye(3):
        simulated.reset()
        start, force = simulated.tool_pose.position, stiffness * push
        for _ in range(round(2 * rate)):
            lever = data.site("tool").xpos - data.body("hand").xipos
            data.body("hand").xfrc_applied = np.concatenate([force, np.cross(lever, force)])
            simulated.tick()
        errors.append(length(simulated.tool_pose.position - start - push) / length(push))
    return max(errors)


def joint_stiffness_error(arm: Arm, rate: float = RATE) -> float:
    """Pushes the hand, and sets each joint's deflection against the torque that the push gives it."""
    stiffness = 4 * arm.limits.torque
    simulated = simulate(arm, JointImpedance(stiffness), rate)
    wrench = arm.limits.torque.min() * np.array([0.3, 0.3, 0.3, 0.03, 0.03, 0.03])
    simulated.data.body("hand").xfrc_applied = wrench
    for _ in range(round(2 * rate)):
        simulated.tick()
    data, size = simulated.data, len(arm.joints)
    moments = wrench[3:] + np.cross(data.body("hand").xipos - data.xanchor[:size], wrench[:3])
    expected = (data.xaxis[:size] * moments).sum(axis=1) / stiffness
    return float(np.abs((simulated.position - arm.home) / expected - 1).max())
