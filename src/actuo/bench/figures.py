"""One measured quantity, and how it is shown."""

from dataclasses import asdict, dataclass
from typing import Any

HEADER = ("Case", "On", "Measure", "Actuo", "LeRobot", "Ratio", "Target", "Notes")


@dataclass(frozen=True)
class Figure:
    case: str
    subject: str  # The data or the policy.
    measure: str  # With its unit.
    actuo: float
    lerobot: float | None = None
    min_ratio: float | None = None  # A target for Actuo's value over LeRobot's,
    limit: float | None = None  # or the most that Actuo's value may be.
    note: str = ""
    floor: float | None = None  # Or the least.

    @property
    def ratio(self) -> float | None:
        return self.actuo / self.lerobot if self.lerobot else None

    @property
    def met(self) -> bool | None:
        """None where there is no target, or no peer to hold it against."""
        if self.limit is not None:
            return self.actuo <= self.limit
        if self.floor is not None:
            return self.actuo >= self.floor
        return None if self.min_ratio is None or self.ratio is None else self.ratio >= self.min_ratio

    def plain(self) -> dict[str, Any]:
        return asdict(self) | {"ratio": self.ratio, "met": self.met}

    def row(self) -> tuple[str, ...]:
        """The cells under `HEADER`."""
        target = ""
        if self.met is not None:
            forms = {"≤ {:g}": self.limit, "≥ {:g}": self.floor, "≥ {:g}×": self.min_ratio}
            bound = next(form.format(value) for form, value in forms.items() if value is not None)
            target = f"{bound}: {'met' if self.met else 'MISSED'}"
        numbers = map(_rounded, (self.actuo, self.lerobot, self.ratio))
        return self.case, self.subject, self.measure, *numbers, target, self.note


def _rounded(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
