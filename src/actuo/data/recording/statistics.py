"""Statistics pooled over any number of frames, in a fixed amount of memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
CLUSTERS = 512
_BLOCK_VALUES = 1 << 20  # Summarising takes a dozen copies, so dimensions go in blocks of about this size.


class Moments(NamedTuple):
    """One value per dimension in each field."""

    samples: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Summary:
    """The distribution of each dimension: exact moments, and a t-digest for the quantiles.

    The digest keeps sorted values as clusters, which are smallest in the tails, so that neither an outlier
    nor a gap between episodes moves q01 or q99. Up to `CLUSTERS` samples are kept exactly.
    """

    moments: Moments
    centres: np.ndarray  # [dimensions, clusters], ascending wherever the weight is not 0.
    weights: np.ndarray

    @classmethod
    def of(cls, samples: np.ndarray) -> "Summary":
        """Summarises the finite values of `samples` [count, dimensions]."""
        width = max(1, _BLOCK_VALUES // max(1, len(samples)))
        blocks = (samples[:, first : first + width] for first in range(0, samples.shape[1], width))
        return cls.from_array(np.vstack([cls._of_block(block).to_array() for block in blocks]))

    @classmethod
    def _of_block(cls, samples: np.ndarray) -> "Summary":
        values = np.sort(np.array(samples.T, dtype=np.float64, order="C"))
        finite = np.isfinite(values)
        values[~finite] = 0
        count = finite.sum(axis=1)
        mean = values.sum(axis=1) / count.clip(1)
        variance = np.square(values - mean[:, None]).sum(axis=1, where=finite) / count.clip(1)
        low = values.min(axis=1, where=finite, initial=np.inf)
        high = values.max(axis=1, where=finite, initial=-np.inf)
        return cls(Moments(count, low, high, mean, variance), *_cluster(values, finite.astype(np.float64)))

    def __add__(self, other: "Summary") -> "Summary":
        a, b = self.moments, other.moments
        share = b.samples / (a.samples + b.samples).clip(1)
        gap = b.mean - a.mean
        moments = Moments(
            a.samples + b.samples,
            np.minimum(a.low, b.low),
            np.maximum(a.high, b.high),
            a.mean + share * gap,
            (1 - share) * a.variance + share * b.variance + share * (1 - share) * gap**2,
        )
        centres, weights = np.hstack([self.centres, other.centres]), np.hstack([self.weights, other.weights])
        order = centres.argsort(axis=1)
        return Summary(moments, *_cluster(*(np.take_along_axis(x, order, 1) for x in (centres, weights))))

    def statistics(self) -> dict[str, np.ndarray]:
        """LeRobot's statistics by name, [dimensions] each. A dimension without a finite value gives zeros."""
        count, low, high, mean, variance = self.moments
        levels = np.array(list(QUANTILES.values()))
        ranks = self.weights.cumsum(axis=1) - (self.weights + 1) / 2  # Of each cluster's middle, from 0.
        quantiles = np.zeros((len(levels), len(count)))
        for i in np.flatnonzero(count):
            used = self.weights[i] > 0
            quantiles[:, i] = np.interp(levels * (count[i] - 1), ranks[i, used], self.centres[i, used])
        low, high = np.where(count, low, 0), np.where(count, high, 0)
        named = dict(zip(QUANTILES, quantiles.clip(low, high), strict=True))
        return {"min": low, "max": high, "mean": mean, "std": np.sqrt(variance), **named}

    def to_array(self) -> np.ndarray:
        return np.column_stack([*self.moments, self.centres, self.weights])

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Summary":
        count = len(Moments._fields)
        return cls(Moments(*array[:, :count].T), *np.hsplit(array[:, count:], 2))


def _cluster(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merges neighbours in each sorted row until at most `CLUSTERS` are left."""
    rows, columns = values.shape
    if columns <= CLUSTERS:
        return values, weights
    ends = weights.cumsum(axis=1)
    levels = (ends - weights / 2) / ends[:, -1:].clip(1)
    slots = (np.arccos(1 - 2 * levels) * (CLUSTERS / np.pi)).astype(np.int64).clip(max=CLUSTERS - 1)
    slots += CLUSTERS * np.arange(rows)[:, None]
    sums, sizes = (
        np.bincount(slots.ravel(), x.ravel(), rows * CLUSTERS).reshape(rows, CLUSTERS)
        for x in (values * weights, weights)
    )
    return sums / sizes.clip(1), sizes
