"""A made-up robot, and policies that are functions."""

import time

import numpy as np

from actuo.control import Limits, Settings
from actuo.embodiment import Camera, Embodiment, Part
from actuo.interface import Policy
from actuo.runtime import Picture, Reading, Robot
from actuo.schema import to_plain

JOINTS = ("pan", "lift")
PAN_TILT = Embodiment(
    "pan-tilt",
    action=(Part("action", "joints", dimensions=JOINTS, unit="deg"),),
    state=(Part("state", "joints", dimensions=JOINTS, unit="deg"),),
    cameras=(Camera("observation.images.top"),),
    fps=50,
    widths={"state": 2, "action": 2},
)


class PanTilt(Robot):
    """Two joints that are at once where they are sent, and a camera that can be frozen."""

    body = Limits([-1, -1], [1, 1], velocity=4, acceleration=40, jerk=2000)
    settings = Settings(rate=200, camera_timeout=60)
    joint_names, cameras = JOINTS, ("top",)
    home = (0, 0)

    def __init__(self, start=(0, 0)):
        self.position, self.commands, self.calls = np.array(start, float), [], []
        self.is_frozen = False

    def connect(self):
        self.calls.append("connect")

    def read(self):
        return Reading(self.position)

    def write(self, command):
        self.position = command.position
        self.commands.append(command)

    def look(self):
        return {"top": Picture(np.zeros((16, 16, 3), np.uint8), time.monotonic() - 100 * self.is_frozen)}

    def close(self):
        self.calls.append("close")


class Scripted(Policy):
    """`script` makes a chunk, or a whole reply, from an observation."""

    def __init__(self, script, embodiment=PAN_TILT, **metadata):
        self._script, self.seen = script, []
        described = {"embodiments": {embodiment.name: to_plain(embodiment)}, "image_size": 16}
        self.metadata = {"history": 1, "horizon": 16, "execute": 4, "max_committed": 8} | described | metadata

    def infer(self, observation, **_):
        self.seen.append(observation)
        reply = self._script(observation)
        return reply if isinstance(reply, dict) else {"actions": np.asarray(reply, np.float32)}


def sweep(observation):
    """Both joints turn by 0.2° a step, on from the committed actions or else from where they are."""
    start = np.concatenate(
        [np.reshape(observation["state"], (1, 2)), observation.get("committed", np.empty((0, 2)))]
    )
    return np.concatenate([start[1:], start[-1] + 0.2 * np.arange(1, 18 - len(start))[:, None]])
