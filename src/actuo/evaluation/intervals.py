"""95% intervals."""

import math
from collections.abc import Sequence
from statistics import NormalDist, stdev

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Unlike the normal interval, it stays meaningful at 0% and 100%."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - margin if successes else 0.0), (centre + margin if successes < trials else 1.0)


def mean_margin(values: Sequence[float]) -> float:
    """Half the width of the mean's interval; 0 for a single value."""
    return _Z * stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0.0
