"""95% intervals, and a test for pairs."""

import math
from collections.abc import Sequence
from statistics import NormalDist, stdev

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Unlike the normal interval, it stays meaningful at 0% and 100%."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - margin if successes else 0.0), (centre + margin if successes < trials else 1.0)


def mean_margin(values: Sequence[float]) -> float:
    """Half the width of Student's interval for the mean; 0 for a single value."""
    if len(values) < 2:
        return 0.0
    # With t = √freedom · tan(angle), the angle's density is a power of its cosine.
    freedom, angles = len(values) - 1, np.linspace(0, math.pi / 2, 100_001)
    mass = np.cumsum(np.cos((angles[:-1] + angles[1:]) / 2) ** (freedom - 1))
    quantile = math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, angles[1:]))
    return quantile * stdev(values) / math.sqrt(len(values))


def paired_interval(gained: int, lost: int, pairs: int) -> tuple[float, float]:
    """Tango's score interval for (gained − lost) / pairs, which is to pairs what Wilson's is to one share.

    `gained` and `lost` count the pairs in which only the one, or only the other, succeeded.
    """
    return -_upper_bound(lost, gained, pairs), _upper_bound(gained, lost, pairs)


def paired_p_value(gained: int, lost: int) -> float:
    """McNemar's exact test: how often a fair coin would split the pairs that differ at least as unevenly."""
    tail, ways = 0, 1
    for count in range(min(gained, lost) + 1):
        tail += ways
        ways = ways * (gained + lost - count) // (count + 1)  # Each binomial coefficient gives the next.
    return min(1.0, 2 * tail / 2 ** (gained + lost))


def _upper_bound(gained: int, lost: int, pairs: int) -> float:
    """The largest difference that the counts do not rule out, by bisection."""
    low, high = (gained - lost) / pairs, 1.0
    for _ in range(50):
        difference = (low + high) / 2
        # The likeliest share of lost pairs, were this the true difference, is the root of a quadratic.
        linear = (2 * pairs - gained + lost) * difference - gained - lost
        discriminant = linear**2 + 8 * pairs * lost * difference * (1 - difference)
        lost_share = (math.sqrt(max(discriminant, 0)) - linear) / (4 * pairs)
        variance = pairs * (2 * lost_share + difference * (1 - difference))
        plausible = (gained - lost - pairs * difference) ** 2 <= _Z**2 * variance
        low, high = (difference, high) if plausible else (low, difference)
    return high
