"""The time of one tick of the controller, and how late ticks are on the wall clock."""

import time
from collections.abc import Iterator

import numpy as np

from actuo.bench.control import FPS, RATE, simulate, tour
from actuo.bench.figures import Figure
from actuo.bench.setup import Setup
from actuo.control import ARMS, PID, CartesianImpedance, SimulatedArm, load_arm
from actuo.control.laws import Law

_TARGETS = 15  # Five seconds.


def tick(setup: Setup) -> Iterator[Figure]:
    laws: dict[str, Law] = {"PID": PID(), "Cartesian impedance": CartesianImpedance(300, 3)}
    for name in ARMS:
        for label, law in laws.items():
            costs, lateness = 1e6 * _timed(simulate(load_arm(name), law)).T
            subject, missed = f"{name}, {label}", f"{np.mean(lateness > 1e6 / RATE):.2%} over a tick late"
            yield Figure("tick", subject, "median, µs", np.median(costs).item(), limit=150)
            yield Figure(
                "tick", subject, "p99, µs", np.quantile(costs, 0.99).item(), note=f"most {costs.max():.0f}"
            )
            yield Figure("tick", subject, "lateness median, µs", np.median(lateness).item())
            yield Figure("tick", subject, "lateness p99, µs", np.quantile(lateness, 0.99).item(), note=missed)


def _timed(simulated: SimulatedArm) -> np.ndarray:
    """[ticks, 2]: each tick's cost and lateness in seconds, in a loop that sleeps until the next is due.

    The cost is all but the physics: new targets, inverse kinematics, planning, the checks and the torques.
    """
    controller, per_target = simulated.controller, round(RATE / FPS)
    actions = [np.concatenate(pose) for pose in tour(simulated.arm, 0, _TARGETS)]
    times, start = [], time.perf_counter()
    for i in range(per_target * len(actions)):
        due = start + i / RATE
        time.sleep(max(due - time.perf_counter(), 0.0))
        woke = time.perf_counter()
        if i % per_target == 0:
            controller.send(actions[i // per_target])
        command = controller.tick(simulated.position, simulated.velocity)
        times.append((time.perf_counter() - woke, woke - due))
        simulated.apply(command)
    return np.array(times)
