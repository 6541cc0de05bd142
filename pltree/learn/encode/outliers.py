"""Targets so far out that their squares would decide every split, and the size of the tree."""

from functools import partial

import polars as pl

from pltree.errors import PltreeError
from pltree.learn.encode.census import Census, amount
from pltree.learn.encode.table import Table
from pltree.learn.queries import loaded, run
from pltree.learn.roles import Roles
from pltree.learn.store.shards import Rows, Shard

TAIL_SHARE, TAIL_ROWS = 0.005, 2  # at each end, lie outside the bulk
FEW_EVENTS = 25.0
_FEWEST_ROWS = 20
_MARK = 1e20

Fences = tuple[float, float]


def fences(table: Table, is_poisson: bool) -> Fences | None:
    """The range of the bulk, widened by as much again on each side. None if no target lies beyond."""
    census = table.census
    amounts = run(table.survey.sample.lazy().select(amount(table.roles).sort())).to_series()
    if len(amounts) < _FEWEST_ROWS:
        return None
    tail = max(int(len(amounts) * TAIL_SHARE), TAIL_ROWS)
    tail = tail if amounts[tail] < amounts[-1 - tail] else TAIL_ROWS  # a bulk of one value has no width
    low, high = amounts[tail], amounts[-1 - tail]
    if is_poisson:
        return (0.0, 2 * high) if _has_counts_beyond(2 * high, table) else None
    low, high = max(2 * low - high, census.lowest), min(2 * high - low, census.highest)
    return (low, high) if low < high and (low, high) != (census.lowest, census.highest) else None


def drawn_in(roles: Roles, fences: Fences | None, is_poisson: bool) -> pl.Expr:
    """Each row's amount, no farther out than the fences. A few events are no outlier, however short the exposure."""
    if fences is None:
        return amount(roles)
    if not is_poisson:
        return amount(roles).clip(*fences)
    few = pl.lit(FEW_EVENTS) if roles.exposure is None else FEW_EVENTS / pl.col("exposure")
    return pl.min_horizontal(amount(roles), pl.max_horizontal(few, fences[1]))


def refuse_marks(table: Table) -> None:
    """A target such as 3.4e38 stands for a missing value, and would leave the sums no digits for the others."""
    sizes = table.survey.sample["target"].cast(pl.Float64).abs()
    farthest = max(-table.census.lowest, table.census.highest)
    if farthest > _MARK and (usual := sizes.filter(sizes > 0).quantile(0.25, "lower")) and farthest > _MARK * usual:
        raise PltreeError(
            f"The target {table.roles.target_name!r} reaches {farthest:.3g}, while many of its values are near "
            f"{usual:.3g}. Set marks for missing values to null, or predict the logarithm."
        )


def first_row_with(target: float, rows: Rows, census: Census) -> int:
    """Its position among the usable rows."""
    found = zip(census.starts, rows.ask(partial(_position, target=target)), strict=True)
    return next(start + position for start, position in list(found) if position is not None)


def _has_counts_beyond(rate: float, table: Table) -> bool:
    roles = table.roles
    are_counts = roles.exposure is not None or roles.weight is None  # and not rates, weighted by their exposure
    if not are_counts or table.census.highest <= rate:
        return False
    is_beyond = drawn_in(roles, (0.0, rate), is_poisson=True) < amount(roles)
    return any(list(table.rows.ask(partial(_has_any, wanted=is_beyond))))


def _has_any(shard: Shard, wanted: pl.Expr) -> bool:
    return bool(loaded(shard.table.select(wanted.any())).item())


def _position(shard: Shard, target: float) -> int | None:
    return loaded(shard.table.select("target")).to_series().cast(pl.Float64).index_of(target)
