"""The result of `Tree.check`, and the statistics that decide it.

Distances are angles: a share p lies at asin(sqrt(p)). On that scale the noise of a sample is the same at every
share, so one limit serves them all. An angle of 0.15 leads from 0% to 2%, from 10% to 21% and from 50% to 65%.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import polars as pl

from pltree.errors import PltreeError
from pltree.formats import count, printable

# Chance alone fails a test of independent rows at most once in exp(12). The rows of a real day are not independent.
SURPRISE = 12.0
TRAINING_ERRORS = 3  # how many standard errors the shares of training may themselves be off

PROBLEM_COLUMNS = {
    "check": pl.String,
    "feature": pl.String,
    "share": pl.Float64,
    "training_share": pl.Float64,
    "message": pl.String,
}


class Problem(NamedTuple):
    check: Literal["schema", "rows", "missing", "unseen", "range", "shift"]
    feature: str | None
    share: float | None
    training_share: float | None
    message: str


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """Whether a batch is fit to score. It is true if `ok`.

    `problems` has a row for each finding: the `check` that made it, its `feature`, the `share` of the batch in
    question beside the `training_share`, and a `message`. `notes` name each test that was off.
    """

    rows: int
    problems: pl.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.problems.is_empty()

    def raise_if_failed(self) -> None:
        """Raise a `PltreeError` that lists the problems, if there are any."""
        if not self.ok:
            raise PltreeError(str(self))

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values that are valid JSON."""
        return {"ok": self.ok, "rows": self.rows, "problems": self.problems.to_dicts(), "notes": list(self.notes)}

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        batch = f"The batch of {count(self.rows, 'row')}" if self.rows else "The batch"
        outcome = (
            "passed the check." if self.ok else f"failed the check, with {count(self.problems.height, 'problem')}:"
        )
        problems = [
            f"  {check + ':':9}{printable(message)}" for check, message in self.problems["check", "message"].rows()
        ]
        return "\n".join([f"{batch} {outcome}", *problems, *(f"Note: {printable(note)}" for note in self.notes)])


def highest(share: float, training_rows: float, angle: float) -> float:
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
