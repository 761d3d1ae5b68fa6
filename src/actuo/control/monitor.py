"""Counts breaches of the limits from what was commanded and measured. It shares no logic with the limiter."""

from collections import Counter

import numpy as np

from actuo.control.arm import Arm
from actuo.control.controller import Command
from actuo.control.kinematics import Kinematics
from actuo.control.limits import Box, Limits

_BATCH = 1024  # Ticks are checked many at a time, which costs far less than one by one.
_RATES = ("velocity", "acceleration", "jerk")


class Monitor:
    """Velocity, acceleration and jerk are differences of the commanded positions, tick to tick."""

    def __init__(
        self, limits: Limits, dt: float, arm: Arm | None = None, workspace: Box | None = None
    ) -> None:
        self._limits, self._dt, self._box = limits, dt, workspace
        self._kinematics = Kinematics(arm) if arm else None
        self._counts: Counter[str] = Counter()
        self._peaks: dict[str, float] = {}
        self._commands: list[Command] = []
        self._measured: list[tuple[np.ndarray, np.ndarray]] = []
        self._lower, self._upper = limits.lower, limits.upper
        self._before = np.empty((0, len(limits)))

    def reset(self, position: np.ndarray) -> None:
        """Clears the counts. The arm is at rest at `position`, and may start beyond a joint's range."""
        self._lower = np.minimum(self._limits.lower, position) - 1e-9
        self._upper = np.maximum(self._limits.upper, position) + 1e-9
        for record in (self._counts, self._peaks, self._commands, self._measured):
            record.clear()
        self._before = np.tile(position, (3, 1))

    def record(self, command: Command, measured: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        """`measured` is the joints' position and velocity, in arrays that will not change."""
        self._commands.append(command)
        if measured:
            self._measured.append(measured)
        if len(self._commands) >= _BATCH:
            self._check()

    @property
    def violations(self) -> Counter[str]:
        """Ticks beyond each limit. It is empty when all is well."""
        self._check()
        return +self._counts

    @property
    def peaks(self) -> dict[str, float]:
        """The largest share of each rate's limit, and of the torque's, that any joint has used."""
        self._check()
        return dict(self._peaks)

    def _check(self) -> None:
        if not self._commands:
            return
        positions = np.array([command.position for command in self._commands])
        self._check_places("", positions)
        series = np.concatenate([self._before, positions])
        self._before = series[-3:]
        for name in _RATES:
            series = np.diff(series, axis=0) / self._dt
            self._check_share(name, series[-len(positions) :], getattr(self._limits, name))
        if torques := [command.torque for command in self._commands if command.torque is not None]:
            self._check_share("torque", np.array(torques), self._limits.torque)
        if self._measured:
            measured = np.array(self._measured)
            self._check_places("measured_", measured[:, 0])
            self._check_share("measured_velocity", measured[:, 1], self._limits.velocity)
        self._commands.clear()
        self._measured.clear()

    def _check_places(self, prefix: str, positions: np.ndarray) -> None:
        inside = (positions >= self._lower) & (positions <= self._upper)
        self._counts[f"{prefix}position"] += int((~inside.all(axis=1)).sum())
        if self._box and self._kinematics:
            points = np.array([self._kinematics.point(joints).tolist() for joints in positions])
            inside = (points >= self._box.lower) & (points <= self._box.upper)
            self._counts[f"{prefix}workspace"] += int((~inside.all(axis=1)).sum())

    def _check_share(self, name: str, values: np.ndarray, limit: np.ndarray) -> None:
        shares = (np.abs(values) / limit).max(axis=1)
        self._counts[name] += int((~(shares <= 1)).sum())  # Written so that NaN counts.
        if len(shares):
            self._peaks[name] = max(self._peaks.get(name, 0.0), float(shares.max()))
