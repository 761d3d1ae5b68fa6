"""Runs `actuo run` on LeRobot's own SO-101 driver, with simulated servos behind a pseudo-terminal.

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
MODEL, LOWEST, HIGHEST, TORQUE, GOAL, POSITION = 3, 9, 11, 40, 42, 56
MOTORS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
RANGE = (1024, 3072)


class Servos:
    """Six, each at once where it is sent."""

    def __init__(self):
        self._line, device = os.openpty()
        tty.setraw(device)
        self.port, self.goals = os.ttyname(device), []
        self.memory = {number: bytearray(256) for number in range(1, 7)}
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
                assert given[:2] == [GOAL, 2]
                goals = {given[i]: bytes(given[i + 1 : i + 3]) for i in range(2, len(given), 3)}
                for number, goal in goals.items():
                    self.memory[number][POSITION : POSITION + 2] = goal
                self.goals.append([int.from_bytes(goals[number], "little") for number in sorted(goals)])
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
    servos, out = Servos(), io.StringIO()
    driver = f'type = "so101_follower"\nport = "{servos.port}"\nid = "left"\ncalibration_dir = "{folder}"\n'
    (folder / "robot.toml").write_text(case["robot"].replace("DRIVER", driver))
    try:
        with redirect_stdout(out):
            main(["run", *case["arguments"], "--robot", str(folder / "robot.toml"), "--json"])
        result = json.loads(out.getvalue())
    except SystemExit as stop:
        result = {"error": stop.code}
    return result | {"goals": servos.goals, "torque": [memory[TORQUE] for memory in servos.memory.values()]}


if __name__ == "__main__":
    # These servos always answer, but on a busy machine not within the milliseconds that real ones get.
    scservo_sdk.PortHandler.isPacketTimeout = lambda _: False
    folder = Path(sys.argv[1])
    calibration = {
        name: {"id": i, "drive_mode": 0, "homing_offset": 0, "range_min": RANGE[0], "range_max": RANGE[1]}
        for i, name in enumerate(MOTORS, 1)
    }
    (folder / "left.json").write_text(json.dumps(calibration))
    cases = json.loads((folder / "cases.json").read_text())
    (folder / "results.json").write_text(json.dumps({name: run_case(folder, c) for name, c in cases.items()}))
