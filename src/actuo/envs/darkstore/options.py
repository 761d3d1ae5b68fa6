"""How a dark store is set up. Imports nothing heavy, so that a mistake is refused at once."""

from dataclasses import dataclass
from pathlib import Path

from actuo.errors import ActuoError

ARM_SCALES = {"panda": 1.0, "ur5e": 1.0, "so101": 0.4}  # The whole cell, products too, suits the reach.
ORDER_SIZES = {"pick": (1,), "order": (2, 3, 4), "order-2": (2,), "order-3": (3,), "order-4": (4,)}
TICK_HZ = 100  # The controller's. On hardware it runs at 1000, which costs several times as much to simulate.
OWN = "own"  # The split of a user's products.
CHOICES = {
    "level": ("first", "standard"),
    "split": ("seen", "catalogue", "unseen", OWN),
    "arm": tuple(ARM_SCALES),
    "task": tuple(ORDER_SIZES),
}


@dataclass(frozen=True)
class Options:
    level: str = "first"
    split: str = ""  # By default `own` if there are `products`, and else `seen`.
    arm: str = "panda"
    task: str = "pick"
    products: str | Path | None = None  # A user's CSV file, or the folder that holds it.
    tick_hz: int = TICK_HZ
    catalogue: bool = True  # Whether pictures with text show that split, beside the `seen` one.

    def __post_init__(self) -> None:
        object.__setattr__(self, "split", self.split or (OWN if self.products else "seen"))
        for name, value in self.named.items():
            if value not in CHOICES[name]:
                raise ActuoError(f"darkstore's --{name} is one of {', '.join(CHOICES[name])}, not {value!r}.")
        if self.tick_hz not in range(100, 2001, 10):
            raise ActuoError(f"--tick-hz must be a multiple of 10 from 100 to 2000, not {self.tick_hz}.")
        if self.split == OWN and not self.products:
            raise ActuoError("--split own needs --products: a folder of pictures with a CSV file.")
        if (self.level, self.task) == ("first", "order-4"):
            raise ActuoError(
                "The first level has three products. For an order of four, add --level standard."
            )

    @property
    def named(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in CHOICES}
