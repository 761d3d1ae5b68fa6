"""What the safety layer had to do: all of it counted, and logged without flooding."""

import logging
from collections import Counter

logger = logging.getLogger(__name__)

MEANINGS = {
    "rejected": "A target was not finite or named no rotation, and was ignored",
    "joint_limit": "A target beyond a joint's range was held at the range's end",
    "speed_limit": "A target moved faster than the limits allow, and is followed at the limit",
    "workspace": "A motion that would leave the workspace was cut short",
    "unreachable": "A target is out of reach, so the arm goes as near as it can",
    "singularity": "The arm is near a singularity, and slows down",
    "passthrough_limit": "A target for a gripper, base or lift was held at its limit",
    "torque_limit": "A torque was held at its limit",
    "blocked": "A joint is far from its set-point, which waits for it",
    "bad_state": "A measurement was not finite, so the arm stops",
    "watchdog": "Targets stopped coming, so the arm stops",
    "stale_camera": "A camera stopped giving frames, so the arm stops",
}


class Events(Counter[str]):
    """Counts by name. Each kind is logged the 1st, 10th, 100th... time."""

    is_logged = True

    def note(self, name: str) -> None:
        self[name] += 1
        if self.is_logged and str(self[name]).rstrip("0") == "1":
            logger.warning("%s (%s, %d so far).", MEANINGS[name], name, self[name])
