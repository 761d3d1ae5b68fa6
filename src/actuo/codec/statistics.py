"""Per-feature statistics, pooled over training frames, and the scalings made from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from actuo.errors import ActuoError

# standard: zero mean and unit deviation. range: min and max go to ±1. quantile: q01 and q99 go to ±1.
Scaling = Literal["standard", "range", "quantile"]

# Standard scaling widens as needed to keep every training value within this, so that a rare event, such as
# a gripper's one close, does not become a huge number.
STANDARD_BOUND = 8.0


@dataclass(frozen=True)
class Statistics:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    min: tuple[float, ...]
    max: tuple[float, ...]
    q01: tuple[float, ...]
    q99: tuple[float, ...]

    def __post_init__(self) -> None:
        if len({len(values) for values in vars(self).values()}) != 1:
            raise ActuoError("The statistics' lists differ in length.")

    @staticmethod
    def of(values: np.ndarray) -> "Statistics":
        """Of [samples, features]."""
        return Statistics.of_columns(values.T)

    @staticmethod
    def of_columns(columns: Iterable[np.ndarray]) -> "Statistics":
        """Of each feature's samples in turn."""
        rows = []
        for column in columns:
            column = column.astype(np.float64)
            rows.append([column.mean(), column.std(), *np.quantile(column, [0, 1, 0.01, 0.99])])
        return Statistics(*map(tuple, np.reshape(rows, (-1, 6)).T.tolist()))

    def centre_and_scale(self, scaling: Scaling | None) -> tuple[np.ndarray, np.ndarray]:
        """Model space is (value - centre) / scale. With no `scaling`, those are `mean` and `std` exactly."""
        mean, std, low, high, q01, q99 = (np.array(values) for values in vars(self).values())
        if scaling is None:
            return mean, std
        centre, scale = (high + low) / 2, (high - low) / 2
        if scaling == "standard":
            centre, scale = mean, np.maximum(std, np.maximum(high - mean, mean - low) / STANDARD_BOUND)
        elif scaling == "quantile":
            usable = q99 - q01 > 0.01 * (high - low)  # Not where the quantiles miss all the movement.
            centre, scale = np.where(usable, [(q99 + q01) / 2, (q99 - q01) / 2], [centre, scale])
        # A constant is left unscaled: dividing by its rounding noise would turn a wobble into a signal.
        constant = high - low <= 1e-4 + 1e-6 * np.abs(mean)
        return centre, np.where(constant, 1.0, scale)
