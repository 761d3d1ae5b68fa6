"""Seeded sequences of targets that no policy should send, against a simulated arm."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

import mujoco
import numpy as np

from actuo.bench.control import POSE_ACTION
from actuo.bench.figures import Figure
from actuo.bench.setup import Setup
from actuo.control import (
    ARMS,
    PID,
    Arm,
    Box,
    CartesianImpedance,
    Controller,
    JointImpedance,
    Settings,
    SimulatedArm,
    delta_pose_action,
    load_arm,
)
from actuo.control.kinematics import Kinematics
from actuo.embodiment import Part

_ATTACK_S = 1.0  # Then silence, until the arm is at rest.
_LONGEST_S = 5.0
_MOVES = (
    "jump",
    "jump",
    "reverse",
    "again",
    "again",
    "far",
    "huge",
    "zero",
    "not finite",
    "silence",
    "command",
)


def hostile(setup: Setup) -> Iterator[Figure]:
    violations, events, ticks = run_sequences(range(setup.sequences))
    subject = f"{setup.sequences:,} sequences"
    note = f"of {ticks:,} ticks" + "".join(f", {name} {count}" for name, count in violations.items())
    yield Figure("hostile", subject, "limit violations", violations.total(), limit=0, note=note)
    for name, count in events.most_common():
        yield Figure("hostile", subject, f"events: {name}", count)


def run_sequences(seeds: Iterable[int]) -> tuple[Counter[str], Counter[str], int]:
    """Violations and events by name, and the number of ticks."""
    violations, events, ticks = Counter[str](), Counter[str](), 0
    for seed in seeds:
        simulated = run_sequence(seed)
        controller = simulated.controller
        violations += simulated.monitor.violations + Counter(never_stopped=int(not controller.at_rest))
        events += controller.events
        ticks += round(controller.time / controller.dt)
    return violations, events, ticks


def run_sequence(seed: int) -> SimulatedArm:
    """The seed picks the arm, the law, the rates, the kind of action, the box and the starting pose too."""
    generator = np.random.default_rng(seed)
    simulated = _scene(generator)
    controller, action = simulated.controller, None
    while controller.time < _ATTACK_S:
        move, wait = generator.choice(_MOVES), controller.period * generator.choice((0, 0.3, 1, 1, 1, 1.5))
        if action is None or move == "jump":
            action = _jump(simulated, generator)
        elif move in ("reverse", "far", "huge", "zero"):
            factor = {"reverse": -1.0, "far": 10.0, "huge": 1e300, "zero": 0.0}[move]
            action = factor * (action if move == "reverse" else _jump(simulated, generator))
        if move == "silence":
            wait = generator.uniform(0, 0.4)
        elif move == "command":  # A stop, or a camera that may be about to go stale.
            controller.stop() if generator.random() < 0.7 else controller.saw(
                "top", generator.uniform(0, 0.3)
            )
        elif move == "not finite":
            spoilt = generator.random(len(action)) < 0.4
            controller.send(np.where(spoilt, generator.choice((np.nan, np.inf, -np.inf)), action))
        else:
            controller.send(action)
        for _ in range(round(wait / controller.dt)):
            simulated.tick()
    while not controller.at_rest and controller.time < _LONGEST_S:
        simulated.tick()
    return simulated


def _scene(generator: np.random.Generator) -> SimulatedArm:
    arm, model = _arm(list(ARMS)[generator.integers(len(ARMS))])
    size, kinematics, torque = len(arm.joints), Kinematics(arm), arm.limits.torque
    actions = [POSE_ACTION, delta_pose_action()]
    actions += [(Part("action", size=size, mode=mode),) for mode in ("absolute", "velocity")]
    laws = (PID(), PID(), JointImpedance(8 * torque), CartesianImpedance(20 * torque[0], torque[0]))
    box, home = None, kinematics.pose(arm.home).position
    start = arm.home
    if generator.random() < 0.5:
        below, above = generator.uniform(0.01, 0.4 * arm.reach, (2, 3))
        box = Box(tuple(home - below), tuple(home + above))
    else:  # Anywhere above the table, and often at a joint's end stop, or stretched out and singular.
        while start is arm.home or kinematics.point(start)[2] < 0.01:
            start = generator.uniform(1.15 * arm.limits.lower, 1.15 * arm.limits.upper)
            start = np.where(generator.random(size) < 0.2, 0.0, start)
            start = start.clip(arm.limits.lower + 0.01, arm.limits.upper - 0.01)
    rate, fps = float(generator.choice((250, 500, 1000))), float(generator.choice((3, 10, 30, 50)))
    settings = Settings(rate, laws[generator.integers(len(laws))], box, log_events=False)
    model.opt.timestep = 1 / rate
    simulated = SimulatedArm(Controller(arm, actions[generator.integers(len(actions))], fps, settings), model)
    simulated.reset(start)
    return simulated


@cache
def _arm(name: str) -> tuple[Arm, mujoco.MjModel]:
    arm = load_arm(name)
    model = arm.spec().compile()
    model.jnt_limited[: len(arm.joints)] = False  # End stops would hide an overshoot.
    return arm, model


def _jump(simulated: SimulatedArm, generator: np.random.Generator) -> np.ndarray:
    """Any pose in a cube around the arm's reach, or any joint values up to 4 radians."""
    parts = simulated.controller.action
    action = generator.uniform(-4, 4, sum(part.size for part in parts))
    if parts[0].kind == "position":
        action[:3] *= simulated.arm.reach / 4
    return action
