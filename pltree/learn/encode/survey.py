"""What must be known about the rows before they can be encoded: the target, a sample and the distinct values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import polars as pl
import polars.selectors as cs

from pltree.columns import present
from pltree.errors import PltreeError
from pltree.learn.queries import run, scrambled
from pltree.learn.rows.roles import Roles
from pltree.learn.rows.store import Shard, Store
from pltree.tree.model import MAX_CLASSES, Task

MAX_TARGET = 1e150  # its square must be a Float64
_MAX_RANGE = 1e20
SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 10_000_000

_WEIGHT, _TARGET = pl.col("weight"), pl.col("target")


@dataclass(frozen=True)
class Census:
    """The usable rows: those with a target and a weight above zero."""

    starts: tuple[int, ...]  # the position of each shard's first row among all rows
    rows: int
    without_target: int
    without_weight: int
    task: Task
    classes: pl.Series  # empty for regression
    lowest: float  # regression target
    highest: float
    heaviest: float  # weight


@dataclass(frozen=True)
class Sample:
    rows: pl.DataFrame  # spread evenly over the table; all of it if it is small
    extremes: pl.DataFrame  # rows that include each column's true minimum and maximum
    missing: dict[str, int]  # for each column, in the whole table


def take_census(store: Store, roles: Roles) -> Census:
    """Check the target and the weights, and drop the rows that cannot be used."""
    answers = list(store.ask(partial(_count_shard, classify=roles.task != "regression")))
    counts = pl.concat(counts for counts, _ in answers)
    total, highest = counts.sum().row(0, named=True), counts.max().row(0, named=True)
    if total["bad_weights"]:
        raise PltreeError(
            f"The weight column {roles.weight!r} is negative, missing or infinite in {total['bad_weights']:,} rows. "
            "Fill or filter them; a weight of 0 leaves a row out."
        )
    if not total["rows"]:
        raise PltreeError(
            f"There are no rows to learn from: {total['without_target']:,} lack the target {roles.target_name!r} "
            f"and {total['without_weight']:,} have zero weight. Check the data and its filters."
        )
    classes = pl.concat(classes for _, classes in answers).unique().sort()
    task = roles.task or _task_of_integers(roles.target_name, classes)
    if len(classes) > MAX_CLASSES:
        raise PltreeError(
            f"The target {roles.target_name!r} has more than {MAX_CLASSES:,} classes, which is the limit. "
            'Group the rare ones or, for a number, pass task="regression".'
        )
    low, high = counts.select(pl.col("lowest").min(), pl.col("highest").max()).row(0)
    if max(-low, high) > MAX_TARGET:
        raise PltreeError(
            f"The target {roles.target_name!r} has infinite values, or values beyond {MAX_TARGET:g}. Filter them out."
        )
    if total["without_target"] or total["without_weight"]:
        store.update(_drop_unusable)
    starts = tuple(accumulate(counts["rows"][:-1], initial=0))
    return Census(
        starts, total["rows"], total["without_target"], total["without_weight"], task, classes, low, high,
        highest["heaviest"],
    )  # fmt: skip


def take_sample(store: Store, census: Census, columns: int) -> Sample:
    size = min(census.rows, SAMPLE_ROWS, max(SAMPLE_CELLS // columns, 2_000))
    answers = list(store.ask(partial(_sample_shard, starts=census.starts, rows=census.rows, size=size)))
    rows, extremes, missing = (pl.concat(frames) for frames in zip(*answers, strict=True))
    return Sample(rows, extremes, missing.sum().row(0, named=True))


def refuse_swamping_target(name: str, census: Census, sample: Sample) -> None:
    """Sums keep about 25 digits below the farthest target, which a mark such as 3.4e38 would use up."""
    targets = sample.rows["target"].cast(pl.Float64)
    typical = targets.abs().filter(targets != 0).quantile(0.25, "lower")
    farthest = max(-census.lowest, census.highest)
    if typical and farthest > _MAX_RANGE * typical:
        raise PltreeError(
            f"The target {name!r} reaches {farthest:.3g}, while many of its values are near {typical:.3g}. "
            "Set marks for missing values to null, or predict the logarithm."
        )


def distinct_values(
    store: Store, names: list[str], check: Callable[[dict[str, pl.Series]], None]
) -> dict[str, pl.Series]:
    """Each column's sorted values. `check` sees them grow, so that too many are refused before they are all read."""
    found: dict[str, pl.Series] = {}
    for lists in store.ask(partial(_distinct_in_shard, names=names)) if names else ():
        for name in names:
            values = lists[name][0].alias(name)
            found[name] = _merged(found[name], values) if name in found else values
        check(found)
    return found


def _count_shard(shard: Shard, classify: bool) -> tuple[pl.DataFrame, pl.Series]:
    rows = shard.values.lazy()
    schema = rows.collect_schema()
    weight = _WEIGHT if "weight" in schema else pl.repeat(1.0, pl.len())
    table = run(rows.select(target=present(_TARGET, schema["target"]), weight=weight))
    labelled = table.drop_nulls("target")
    usable = labelled.filter(_WEIGHT > 0)
    number = pl.lit(0.0) if classify else _TARGET.cast(pl.Float64)
    counts = usable.select(
        rows=pl.len().cast(pl.Int64),
        lowest=number.min(),
        highest=number.max(),
        heaviest=_WEIGHT.max(),
        without_target=pl.lit(table.height - labelled.height, pl.Int64),
        without_weight=pl.lit(labelled.height - usable.height, pl.Int64),
        bad_weights=pl.lit(labelled.height - labelled["weight"].is_between(0, math.inf, "left").sum(), pl.Int64),
    )
    return counts, usable["target"].unique().head(MAX_CLASSES + 1) if classify else usable["target"].clear()


def _task_of_integers(name: str, classes: pl.Series) -> Task:
    if set(classes) <= {0, 1}:
        return "classification"
    raise PltreeError(
        f"The target {name!r} holds integers, which could be amounts or classes. "
        'Pass task="regression" or task="classification".'
    )


def _drop_unusable(shard: Shard) -> Shard:
    rows = shard.values.lazy()
    schema = rows.collect_schema()
    usable = present(_TARGET, schema["target"]).is_not_null()
    rows = rows.filter(usable & (_WEIGHT > 0) if "weight" in schema else usable)
    return replace(shard, values=rows if isinstance(shard.values, pl.LazyFrame) else run(rows))


def _sample_shard(
    shard: Shard, starts: tuple[int, ...], rows: int, size: int
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """One row from each of `size` equal stretches of the whole table, however it is cut into shards."""
    table, start = run(shard.values), starts[shard.number]
    stretch = pl.int_range(start * size // rows, min((start + table.height) * size // rows + 1, size))
    first, end = stretch * rows // size, (stretch + 1) * rows // size
    row = first + scrambled(stretch, 0) % (end - first) - start
    floats = cs.float().as_expr()
    missing = table.null_count().cast(pl.Int64)
    for nans in run(table.lazy().select(floats.is_nan().sum())):
        missing.replace_column(missing.get_column_index(nans.name), missing[nans.name] + nans)
    return (
        table[pl.select(row.filter(row.is_between(0, table.height, "left"))).to_series()],
        pl.concat([table.select(cs.numeric() | cs.temporal()).min(), table.select(cs.numeric() | cs.temporal()).max()]),
        missing,
    )


def _distinct_in_shard(shard: Shard, names: list[str]) -> pl.DataFrame:
    rows = shard.values.lazy()
    schema = rows.collect_schema()
    lists = []
    for name in names:
        values = present(pl.col(name), schema[name])
        # Floats are mostly distinct, and then sorting them is cheaper than hashing them.
        lists.append(_without_repeats((values if schema[name].is_float() else values.unique()).drop_nulls()).implode())
    return run(rows.select(lists))


def _merged(first: pl.Series, second: pl.Series) -> pl.Series:
    return pl.concat([first, second]).to_frame().select(_without_repeats(pl.col(first.name))).to_series()


def _without_repeats(values: pl.Expr) -> pl.Expr:
    return values.sort().rle().struct.field("value").name.keep()
