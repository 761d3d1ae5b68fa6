"""What a robot's driver gives `actuo run`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from actuo.control import Arm, Command, Limits, Settings
from actuo.embodiment import Embodiment


@dataclass(frozen=True)
class Reading:
    position: ArrayLike  # [joints]
    velocity: ArrayLike | None = None  # Needed for torque control, and by a policy that sees it.
    # By name: each gripper's opening from 0 (closed) to 1, and the value of each part that passes through.
    others: Mapping[str, ArrayLike] = field(default_factory=dict)


class Picture(NamedTuple):
    image: np.ndarray  # uint8 [H, W, 3], RGB.
    taken_at: float  # By `time.monotonic()`.


class Robot(ABC):
    """Its attributes must be set before `connect`, so that an unfit policy is refused with the power off.

    `read` and `write` are called from the control thread at every tick, and `look` from another thread.
    """

    body: Arm | Limits  # The joints' limits are enough for a policy that sees and commands only joints.
    settings: Settings = Settings(rate=100)
    unit: str = "rad"  # Of the joints, where `body` is only their limits.
    joint_names: Sequence[str] = ()  # Likewise. With them, a policy may list the joints in another order.
    grippers: Sequence[str] = ()
    cameras: Sequence[str] = ()
    home: ArrayLike | None = None  # By default the arm's, or else where the robot is found.
    # What the numbers mean in datasets recorded with this driver, for policies that state only their names.
    recorded_as: Embodiment | None = None

    def connect(self) -> None:  # noqa: B027
        """Must not move the robot."""

    @abstractmethod
    def read(self) -> Reading | None:
        """None if there is no reading this tick. The robot is stopped if that lasts."""

    @abstractmethod
    def write(self, command: Command) -> None:
        """Sends one tick's set-points, or torques."""

    def look(self) -> Mapping[str, Picture]:
        """Each camera's newest picture, without waiting for a new one."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Called last, once the robot is at rest, and also after a failure."""
