"""Numbers as equal bins: RT-2's actions, π0.5's state, and the edges of boxes."""

import numpy as np
from numpy.typing import ArrayLike

from actuo.errors import ActuoError

BINS = 256
_STATE_EDGES = np.linspace(-1, 1, BINS + 1)[:-1]


def to_bins(values: ArrayLike, low: ArrayLike = -1.0, high: ArrayLike = 1.0, count: int = BINS) -> np.ndarray:
    """int64, in the shape of `values` [..., dim], which are clipped to each dimension's range.

    The top edge belongs to the last bin.
    """
    offset, span = finite(values) - low, np.subtract(high, low, dtype=np.float64)
    fraction = offset / np.where(span > 0, span, np.inf)
    return np.floor(fraction * count).clip(0, count - 1).astype(np.int64)


def from_bins(bins: ArrayLike, low: ArrayLike = -1.0, high: ArrayLike = 1.0, count: int = BINS) -> np.ndarray:
    """Each bin's midpoint."""
    return low + (np.asarray(bins) + 0.5) * np.subtract(high, low, dtype=np.float64) / count


def state_text(state: ArrayLike) -> str:
    """A normalised state [dim] as π0.5's prompt spells it. As in the released model, below -1 is bin -1."""
    return " ".join(map(str, (_STATE_EDGES.searchsorted(finite(state), "right") - 1).tolist()))


def finite(values: ArrayLike) -> np.ndarray:
    """As float64. NaN would otherwise turn into some token without a word."""
    array = np.asarray(values, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ActuoError("Values that are not finite have no tokens. Look for NaN in the state and actions.")
    return array
