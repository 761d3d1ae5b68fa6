"""The options of a simulated task, which `collect` and `eval` share."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    level: str | None = None
    """detour has `free` and `told`; darkstore has `first` and `standard`. A policy remembers darkstore's."""
    split: str | None = None
    """darkstore's products: seen (the default), catalogue, unseen, or own (the default with --products)."""
    arm: str | None = None
    """darkstore's arm: panda, ur5e or so101."""
    task: str | None = None
    """darkstore's job: pick; order, of 2 to 4 products; or order-2, order-3 or order-4."""
    products: str | None = None
    """Your own products for darkstore: a CSV file, or its folder, with pictures."""
    tick_hz: int | None = None
    """darkstore's control rate: by default 100, which is quicker to simulate than the full 1000."""

    def choices(self) -> dict[str, Any]:
        """Those that were given, but for the level."""
        names = ("split", "arm", "task", "products", "tick_hz")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}
