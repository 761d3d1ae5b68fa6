"""The simulator's truth at one moment, for the expert, the judge and training labels. No policy sees it."""

from dataclasses import dataclass

import numpy as np

from actuo.envs.darkstore.scene import TOTE_HALF_SIZE

OPEN_GAP = 0.09  # Between open fingers.
_SHUT = 0.02  # Fingers that are closer than this, in metres, hold no product.


@dataclass(frozen=True)
class Situation:
    """Lengths are metres in the full-size cell. A pose is x, y, z and yaw; fingers close across the yaw."""

    hand: np.ndarray  # The pose of the point between the fingers,
    target: np.ndarray  # and where the controller is taking it.
    tilt: np.ndarray  # [2]: the target's lean from straight down, about x and y.
    gap: float  # Between the fingers.
    gripping: bool  # Whether the gripper was last told to close.
    lowest: float  # The hand's height at which the fingertips just clear the floor.
    products: np.ndarray  # [products, 4]: poses
    widths: np.ndarray  # [products]: across the yaw
    still: np.ndarray  # bool [products]
    touched: frozenset[int]  # Products that the arm touches,
    held: int | None  # and the one that both fingers do.
    totes: np.ndarray  # [totes, 2]

    def tote_of(self, product: int) -> int | None:
        """The tote that the product's centre is in or above."""
        inside = (np.abs(self.totes - self.products[product, :2]) < TOTE_HALF_SIZE).all(axis=1)
        return int(inside.argmax()) if inside.any() else None

    @property
    def closed_on_nothing(self) -> bool:
        return self.gripping and self.gap < _SHUT
