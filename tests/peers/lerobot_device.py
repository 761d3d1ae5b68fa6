"""Runs `actuo run` on LeRobot's own drivers, with simulated servos behind pseudo-terminals.

Usage, in LeRobot's environment: lerobot_device.py FOLDER. For each case in FOLDER/cases.json it writes the
command's result, and the goals that the servos were sent, to FOLDER/results.json.
"""

import io
import json
import os
import sys
import threading
import tty
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scservo_sdk
from lerobot.cameras import Camera, CameraConfig

sys.path.insert(0, str(Path(__file__).parents[2] / "src"))

from actuo.cli import main

# The STS3215's instructions, and the addresses of its two-byte registers.
PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 1, 2, 3, 0x82, 0x83
MODEL, LOWEST, HIGHEST, TORQUE, GOAL, GOAL_SPEED, POSITION, SPEED = 3, 9, 11, 40, 42, 46, 56, 58
MOTORS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
WHEELS = ("base_left_wheel", "base_back_wheel", "base_right_wheel")
RANGE = (1024, 3072)


class Servos:
    """Six for an arm, each at once where it is sent, and three for wheels."""

    def __init__(self):
        self._line, device = os.openpty()
        tty.setraw(device)
        self.port, self.goals, self.speeds = os.ttyname(device), [], []
        self.memory = {number: bytearray(256) for number in range(1, 10)}
        for memory in self.memory.values():
            for address, value in ((MODEL, 777), (LOWEST, RANGE[0]), (HIGHEST, RANGE[1]), (POSITION, 2148)):
                memory[address : address + 2] = value.to_bytes(2, "little")
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        line = os.fdopen(self._line, "rb")
        while True:
            _, _, number, length = line.read(4)
            instruction, *given, _ = line.read(length)
            if instruction == SYNC_WRITE:
                shown, log = {(GOAL, 2): (POSITION, self.goals), (GOAL_SPEED, 2): (SPEED, self.speeds)}[
                    tuple(given[:2])
                ]
                goals = {given[i]: bytes(given[i + 1 : i + 3]) for i in range(2, len(given), 3)}
                for number, goal in goals.items():
                    self.memory[number][shown : shown + 2] = goal
                values = [int.from_bytes(goals[number], "little") for number in sorted(goals)]
                log.append([value if value < 0x8000 else 0x8000 - value for value in values])  # A sign bit.
                continue
            for asked in given[2:] if instruction == SYNC_READ else [number]:
                if instruction == WRITE:
                    self.memory[asked][given[0] : given[0] + len(given) - 1] = given[1:]
                data = (
                    self.memory[asked][given[0] : sum(given[:2])] if instruction in (READ, SYNC_READ) else b""
                )
                body = bytes([asked, len(data) + 2, 0, *data])
                os.write(self._line, b"\xff\xff" + body + bytes([~sum(body) & 0xFF]))


@CameraConfig.register_subclass("grey")
@dataclass
class GreyConfig(CameraConfig):
    frames: int = 10**9  # After so many, it fails as LeRobot's cameras do when their newest frame is old.


class Grey(Camera):
    is_connected = True
    connect = disconnect = find_cameras = lambda *_: None

    def __init__(self, config):
        super().__init__(config)
        self._left = config.frames

    def read(self, **_):
        self._left -= 1
        if self._left < 0:
            raise TimeoutError("latest frame is too old")
        return np.full((self.height, self.width, 3), 128, np.uint8)

    async_read = read_latest = read


def run_case(folder, case):
    servos, right, out = Servos(), Servos(), io.StringIO()
    robot = case["robot"].replace("FOLDER", str(folder))
    (folder / "robot.toml").write_text(robot.replace("RIGHT", right.port).replace("PORT", servos.port))
    try:
        with redirect_stdout(out):
            main(["run", *case["arguments"], "--robot", str(folder / "robot.toml"), "--json"])
        result = json.loads(out.getvalue())
    except SystemExit as stop:
        result = {"error": stop.code}
    torque = [memory[TORQUE] for memory in servos.memory.values()][:6]
    return result | {"goals": servos.goals, "right": right.goals, "speeds": servos.speeds, "torque": torque}


if __name__ == "__main__":
    # These servos always answer, but on a busy machine not within the milliseconds that real ones get.
    scservo_sdk.PortHandler.isPacketTimeout = lambda _: False
    folder = Path(sys.argv[1])
    calibrated = {"drive_mode": 0, "homing_offset": 0, "range_min": RANGE[0], "range_max": RANGE[1]}
    mobile = (*(f"arm_{motor}" for motor in MOTORS), *WHEELS)
    for robot, motors in {"one": MOTORS, "two_left": MOTORS, "two_right": MOTORS, "mobile": mobile}.items():
        calibration = {name: {"id": i, **calibrated} for i, name in enumerate(motors, 1)}
        (folder / f"{robot}.json").write_text(json.dumps(calibration))
    cases = json.loads((folder / "cases.json").read_text())
    (folder / "results.json").write_text(json.dumps({name: run_case(folder, c) for name, c in cases.items()}))
