"""Targets so far out that their squares would decide every split, and the size of the tree."""

from dataclasses import dataclass
from functools import partial
from typing import cast

import polars as pl

from pltree.errors import PltreeError
from pltree.learn.encode.census import Census, amount
from pltree.learn.encode.survey import SAMPLE_ROWS
from pltree.learn.encode.table import Table
from pltree.learn.queries import indices, loaded, run
from pltree.learn.roles import Roles
from pltree.learn.store.rows import Shard
from pltree.tree.model import Training

TAIL_SHARE, TAIL_ROWS = 0.005, 2  # at each end, lie outside the bulk
TIGHT_TAIL_SHARE = 0.1
DROWNING = 2  # times the variance within tight fences
FEW_EVENTS = 25.0
_FEWEST_ROWS = 20
_MARK = 1e20

Fences = tuple[float, float]


@dataclass(frozen=True)
class Tight:
    """Fences for a second try, which is worth making if the first tree leaves over `most_left` of the loss."""

    fences: Fences
    most_left: float
    share_outside: float


def all_fences(table: Table, training: Training) -> tuple[Fences | None, Tight | None]:
    if table.census.task != "regression":
        return None, None
    amounts = _sorted_amounts(table, training.weights_are_counts)
    if len(amounts) < _FEWEST_ROWS:
        return None, None
    if training.criterion == "poisson":
        rate = 2 * _bulk(amounts)[1]
        return (0.0, rate) if _has_counts_beyond(rate, table) else None, None
    loose = loose_fences(amounts, table, training.weights_are_counts)
    return loose, tight_fences(amounts, table.census, loose)


def loose_fences(amounts: pl.Series, table: Table, are_counts: bool) -> Fences | None:
    """The range of the bulk, widened by as much again on each side. None if no target lies beyond."""
    census, (low, high) = table.census, _bulk(amounts)
    if low == high and (are_counts or census.rows - rows_with(low, table)[1] > TAIL_ROWS):
        return None  # the sample may have missed a sharp, rare rule
    found = _widened(low, high, census)
    return None if found == (census.lowest, census.highest) else found


def tight_fences(amounts: pl.Series, census: Census, loose: Fences | None) -> Tight | None:
    """Around a smaller bulk. None unless the targets beyond them hold most of the variance."""
    # Where most targets are equal, as claims are 0, half of the others stay in the bulk.
    median, tail = amounts[len(amounts) // 2], int(len(amounts) * TIGHT_TAIL_SHARE)
    below, above = (min(int(others.sum()) // 2, tail) for others in (amounts < median, amounts > median))
    tight = _widened(amounts[below], amounts[-1 - above], census)
    bulk, whole = (_variance(amounts, ends) for ends in (tight, loose or (amounts[0], amounts[-1])))
    if whole <= DROWNING * bulk:
        return None
    return Tight(tight, DROWNING * bulk / whole, 1 - int(amounts.is_between(*tight).sum()) / len(amounts))


def drawn_in(roles: Roles, fences: Fences | None, is_poisson: bool) -> pl.Expr:
    """Each row's amount, no farther out than the fences. A few events are no outlier, however short the exposure."""
    if fences is None:
        return amount(roles)
    if not is_poisson:
        return amount(roles).clip(*fences)
    few = pl.lit(FEW_EVENTS) if roles.exposure is None else FEW_EVENTS / pl.col("exposure")
    return amount(roles).clip(upper_bound=few.clip(lower_bound=fences[1]))


def refuse_marks(table: Table) -> None:
    """A target such as 3.4e38 stands for a missing value, and would leave the sums no digits for the others."""
    sizes = table.survey.sample["target"].cast(pl.Float64).abs()
    farthest = max(-table.census.lowest, table.census.highest)
    if farthest > _MARK and (usual := sizes.filter(sizes > 0).quantile(0.25, "lower")) and farthest > _MARK * usual:
        raise PltreeError(
            f"The target {table.roles.target_name!r} reaches {farthest:.3g}, while many of its values are near "
            f"{usual:.3g}. Set marks for missing values to null, or predict the logarithm."
        )


def rows_with(target: float, table: Table) -> tuple[int, int, float]:
    """The position of the first among the usable rows, how many there are, and their weight."""
    firsts, counts, weights = zip(*table.rows.ask(partial(_find, target=target)), strict=True)
    found = zip(table.census.starts, firsts, strict=True)
    return next(start + first for start, first in found if first is not None), sum(counts), sum(weights)


def _sorted_amounts(table: Table, are_counts: bool) -> pl.Series:
    """Of the sample. A row that stands for many comes about as much more often."""
    sample, amounts = table.survey.sample.lazy(), amount(table.roles)
    if not are_counts:
        return run(sample.select(amounts.sort())).to_series()
    values, ends = run(sample.select(amounts.sort(), pl.col("weight").sort_by(amounts).cum_sum()))
    size = min(int(ends[-1]), SAMPLE_ROWS)
    return values.gather(ends.search_sorted((indices(size) + 0.5) * (ends[-1] / size)))


def _bulk(amounts: pl.Series) -> tuple[float, float]:
    tail = max(int(len(amounts) * TAIL_SHARE), TAIL_ROWS)
    tail = tail if amounts[tail] < amounts[-1 - tail] else TAIL_ROWS  # a bulk of one value has no width
    return amounts[tail], amounts[-1 - tail]


def _widened(low: float, high: float, census: Census) -> Fences:
    return max(2 * low - high, census.lowest), min(2 * high - low, census.highest)


def _variance(amounts: pl.Series, ends: Fences) -> float:
    return cast(float, amounts.clip(*ends).var())


def _has_counts_beyond(rate: float, table: Table) -> bool:
    roles = table.roles
    are_counts = roles.exposure is not None or roles.weight is None  # and not rates, weighted by their exposure
    if not are_counts or table.census.highest <= rate:
        return False
    is_beyond = drawn_in(roles, (0.0, rate), is_poisson=True) < amount(roles)
    return any(list(table.rows.ask(partial(_has_any, wanted=is_beyond))))


def _has_any(shard: Shard, wanted: pl.Expr) -> bool:
    return bool(loaded(shard.table.select(wanted.any())).item())


def _find(shard: Shard, target: float) -> tuple[int | None, int, float]:
    weight = "weight" if "weight" in shard.table.collect_schema() else 1.0
    is_it, weights = loaded(shard.table.select(pl.col("target").cast(pl.Float64) == target, weight=weight))
    return is_it.index_of(True), int(is_it.sum()), float(weights.filter(is_it).sum())
