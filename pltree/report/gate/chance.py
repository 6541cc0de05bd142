"""How far apart two shares are, and whether chance could have put them there.

Distances are angles: a share p lies at asin(sqrt(p)). On that scale the noise of a sample is the same at every
share, so one tolerance serves them all. An angle of 0.15 leads from 0% to 2%, from 10% to 21% and from 50% to 65%.
"""

import math
from collections.abc import Sequence

# An honest batch fails any one test with a chance of at most exp(-12), or 1 in 160,000.
SURPRISE = 12.0
# How many standard errors the shares of training may themselves be off.
TRAINING_ERRORS = 3


def highest(share: float, training_rows: int, angle: float) -> float:
    """The most that a share of training may grow to."""
    reach = angle + TRAINING_ERRORS / (2 * math.sqrt(training_rows))
    return math.sin(min(math.asin(math.sqrt(min(max(share, 0), 1))) + reach, math.pi / 2)) ** 2


def exceeds(hits: int, rows: int, allowed: float, tests: int = 1) -> bool:
    """Whether so many hits show a share above `allowed`, by Chernoff's bound, which holds for a batch of any size."""
    if hits <= allowed * rows:
        return False
    surprise = _surprise(hits, rows * allowed) + _surprise(rows - hits, rows * (1 - allowed))
    return surprise > SURPRISE + math.log(tests)


def angle_between(first: Sequence[float], second: Sequence[float]) -> float:
    """Bhattacharyya's angle between two sets of counts. Twice it, squared, is near the population stability index."""
    overlap = sum(math.sqrt(one * other) for one, other in zip(first, second, strict=True))
    return math.acos(min(overlap / math.sqrt(sum(first) * sum(second)), 1))


def differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """The G-test that two sets of counts have one source, with Laurent and Massart's bound on chi-squared."""
    share = sum(first) / (sum(first) + sum(second))
    statistic = 2 * sum(
        _surprise(one, share * (one + other)) + _surprise(other, (1 - share) * (one + other))
        for one, other in zip(first, second, strict=True)
    )
    freedom = len(first) - 1
    return statistic > freedom + 2 * math.sqrt(freedom * SURPRISE) + 2 * SURPRISE


def _surprise(found: float, expected: float) -> float:
    return found * math.log(found / expected) if found else 0.0
