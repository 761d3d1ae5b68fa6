"""Finds what `--robot` names, and runs a policy on it."""

import re
import runpy
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from actuo.control import ARMS
from actuo.embodiment import Embodiment
from actuo.embodiment.declaring import require_declared
from actuo.errors import ActuoError, choices_hint
from actuo.interface import Policy
from actuo.runtime.control_loop import driver_faults
from actuo.runtime.inference import in_own_process, over_network
from actuo.runtime.plant import ControlledRobot
from actuo.runtime.robot import Robot
from actuo.runtime.robot_file import RobotFile
from actuo.runtime.session import Programme, Session
from actuo.runtime.simulated import SimulatedRobot

SCENES = ("darkstore", "detour", "pusht")
_SIMULATED_RATE = 1000.0


def run_policy(
    load: Callable[[], Policy], is_remote: bool, robot: str, programme: Programme, seed: int = 0
) -> dict[str, Any]:
    """`load` is called in another process unless the policy `is_remote`. Gives the run's summary."""
    driver = None if robot in SCENES else open_robot(robot)
    with (over_network if is_remote else in_own_process)(load) as lanes:
        embodiment = _only_embodiment(lanes.chunks)
        if driver is None:
            from actuo.runtime.scene import Scene

            return Session(Scene(robot, embodiment, seed), lanes, programme).run()
        return Session(ControlledRobot(driver, embodiment), lanes, programme).run()


def open_robot(name: str) -> Robot:
    """It is not yet connected."""
    if match := re.fullmatch(r"(.+):(\w+)", name):
        return _users_robot(*match.groups())
    path = Path(name).expanduser()
    if name not in ARMS and not path.is_file():
        raise ActuoError(
            f"--robot {name} is no file, and none of {', '.join([*ARMS, *SCENES])}. "
            "For a driver of your own, write FILE.py:CLASS."
        )
    if path.suffix == ".py":
        raise ActuoError(f"Say which class of that file is the robot: --robot {name}:CLASS.")
    file = RobotFile.read(path) if path.suffix.lower() == ".toml" else RobotFile(name)
    if file.lerobot is None:
        return SimulatedRobot(file.load_arm(), file.settings(_SIMULATED_RATE, file.law()))
    try:
        from actuo.runtime.lerobot_robot import LeRobot
    except ModuleNotFoundError as error:
        raise ActuoError(
            f"This robot needs {error.name}. Install Actuo with its `lerobot` extra, on Python 3.12 or later."
        ) from error
    return LeRobot(file)


def _users_robot(home: str, name: str) -> Robot:
    with driver_faults("import"):
        is_file = home.endswith(".py")
        members = runpy.run_path(str(Path(home).expanduser())) if is_file else vars(import_module(home))
    if not callable(members.get(name)):
        offered = [key for key, member in members.items() if callable(member)]
        raise ActuoError(f"{home} has no class {name!r}. {choices_hint(name, offered)}")
    with driver_faults("__init__"):
        robot = members[name]()
    if not isinstance(robot, Robot) or not hasattr(robot, "body"):
        raise ActuoError(f"{name} must be a subclass of actuo.runtime.Robot, and set `body`.")
    return robot


def _only_embodiment(policy: Policy) -> Embodiment:
    require_declared(policy)
    if len(policy.embodiments) > 1:
        names = ", ".join(policy.embodiments)
        raise ActuoError(f"This policy drives several robots. Pick one of {names} with --embodiment.")
    [embodiment] = policy.embodiments.values()
    return embodiment
