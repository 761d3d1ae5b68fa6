"""A subtask, and its text. That holds all that must be remembered, so that the policy keeps no state."""

import re
from dataclasses import dataclass

from actuo.errors import ActuoError
from actuo.grounding.phrasebook import Phrasebook, with_name

# What stands in place of a step while the robot holds still.
MISSING, HINDERED, FINISHED = WAITS = "cannot find {}", "cannot begin with {}", "finished with {}"

_SHARE = r"[01]\.\d{3}"
_NOTE = re.compile(
    rf"(?P<words>.+) \((?P<number>[1-9]\d?\d?) of (?P<count>\d{{1,3}})"
    rf"(?:, at (?P<x>{_SHARE}) (?P<y>{_SHARE}))?(?:, job (?P<job>[0-9a-f]{{6}}))?\)"
)


@dataclass(frozen=True)
class Subtask:
    step: str  # One of the phrasebook's, or of `WAITS`.
    name: str
    place: int = 0  # Of the name,
    count: int = 1  # among so many in the instruction.
    job: str | None = None  # Tells that instruction from others.
    point: tuple[float, float] | None = None  # The target's x and y, as shares of the picture.
    box: tuple[float, ...] = ()  # Only in the call that found it.

    @property
    def waits(self) -> bool:
        return self.step in WAITS

    @property
    def words(self) -> str:
        return with_name(self.step, self.name)

    @property
    def text(self) -> str:
        notes = [f"{self.place + 1} of {self.count}"]
        notes += ["at {:.3f} {:.3f}".format(*self.point)] if self.point else []
        notes += [f"job {self.job}"] if self.job else []
        return f"{self.words} ({', '.join(notes)})"

    @staticmethod
    def read(text: str, book: Phrasebook) -> "Subtask":
        """The inverse of `text`. A caller's own subtask has no note in brackets."""
        if (note := _NOTE.fullmatch(text[:1024])) is None:
            return Subtask(*book.split(text))
        point = (float(note["x"]), float(note["y"])) if note["x"] else None
        step, name = book.split(note["words"], WAITS)
        if not (point or step in WAITS) or int(note["number"]) > int(note["count"]):
            raise ActuoError(f"The subtask {text!r:.200} is damaged. Pass it on as the policy gave it.")
        return Subtask(step, name, int(note["number"]) - 1, int(note["count"]), note["job"], point)
