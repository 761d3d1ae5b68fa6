"""Draws the controller beside holding each target: `python -m actuo.bench.control_plot FILE.png`."""

import sys

import numpy as np
from matplotlib.figure import Figure

from actuo.bench.control import FPS, RATE, line_targets, simulate, trace_line
from actuo.control import ARMS, PID, Arm, Command, joints_for, load_arm
from actuo.control.laws import make_servo
from actuo.control.tracker import Tracker


def trace_holding(arm: Arm, ticks: int) -> np.ndarray:
    """The tool [ticks, 3] when each target's joints go straight to the same PID and torque limits."""
    targets = [joints_for(arm, pose) for pose in line_targets(arm)]
    simulated, servo, held = simulate(arm), make_servo(PID(), arm, 1 / RATE), Tracker(arm.limits, 1 / RATE)
    simulated.reset(targets[0])
    points = []
    for tick in range(ticks):
        held.reset(targets[min(int(tick * FPS / RATE), len(targets) - 1)])
        points.append(simulated.tool_pose.position)
        torque = servo.torque(held, simulated.position, simulated.velocity)
        simulated.apply(Command(held.position, held.velocity, torque, {}))
    return np.array(points)


def draw(path: str) -> None:
    figure = Figure(figsize=(10, 5.5), dpi=80, layout="constrained")
    grid = figure.subplots(3, len(ARMS), sharex=True, sharey="row")
    for name, axes in zip(ARMS, grid.T, strict=True):
        arm = load_arm(name)
        followed = trace_line(simulate(arm))
        times = np.arange(len(followed)) / RATE
        traces = {"each target held": trace_holding(arm, len(times)), "controller": followed}
        for (label, points), colour in zip(traces.items(), ("#e0a070", "#1f5fa8"), strict=True):
            velocity = np.gradient(points, times, axis=0)
            acceleration = np.linalg.norm(np.gradient(velocity, times, axis=0), axis=1)
            axes[0].plot(times, points[:, 1], colour, label=label)
            axes[1].plot(times, np.linalg.norm(velocity, axis=1), colour)
            axes[2].plot(times, acceleration, colour)
        targets = [pose.position[1] for pose in line_targets(arm)]
        axes[0].plot(np.arange(len(targets)) / FPS, targets, "k.", label="targets")
        axes[0].set_title(name)
        axes[2].set_xlabel("time, s")
    for axis, label in zip(grid[:, 0], ("position, m", "speed, m/s", "acceleration, m/s²"), strict=True):
        axis.set_ylabel(label)
    grid[0, 0].legend(frameon=False, loc="upper left", fontsize="small")
    figure.savefig(path)


if __name__ == "__main__":
    draw(sys.argv[1])
