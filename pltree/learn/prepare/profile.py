"""A look at the rows: which are usable, what each column holds, and a sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import polars as pl
from polars import col

from pltree.columns import present
from pltree.errors import PltreeError
from pltree.learn.queries import Frame, collected, loaded, scrambled
from pltree.learn.roles import Roles
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.model import MAX_CATEGORIES, MAX_CLASSES, PERCENTILES, Feature, Task
from pltree.tree.values import Number

SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 10_000_000
MAX_TARGET = 1e150  # its square must be a Float64
MAX_SPREAD = 1e20  # beyond which the sums would have no digits left for the usual targets


@dataclass(frozen=True)
class Extent:
    """One column, over all rows."""

    missing: int
    infinite: int = 0
    has_nans: bool = False
    lowest: Any = None  # of a number
    highest: Any = None

    @classmethod
    def of(cls, values: pl.Series) -> "Extent":
        if not values.dtype.is_numeric():
            return cls(values.null_count())
        nans = infinite = 0
        if values.dtype.is_float() and not math.isfinite(values.sum()):
            nans, infinite = int(values.is_nan().sum()), int(values.is_infinite().sum())
            values = values.fill_nan(None)
        return cls(values.null_count(), infinite, nans > 0, values.min(), values.max())

    def __add__(self, other: "Extent") -> "Extent":
        ends = [end for end in (self.lowest, self.highest, other.lowest, other.highest) if end is not None]
        counts = self.missing + other.missing, self.infinite + other.infinite, self.has_nans or other.has_nans
        return Extent(*counts, min(ends, default=None), max(ends, default=None))


@dataclass(frozen=True)
class Profile:
    """The usable rows: those with a target, and with a weight and an exposure above zero."""

    rows: Rows  # with the columns of `Roles.select`
    roles: Roles
    count: int
    starts: tuple[int, ...]  # the position of each shard's first row
    left_out: dict[str, int]  # how many rows had no "target", "weight" or "exposure"
    unlabelled_gaps: dict[str, int]  # for each feature's column, its missing values in the rows with no target
    task: Task
    classes: pl.Series  # empty for regression
    sample: pl.DataFrame  # spread evenly, with each row's `position`; all rows if they are few
    extents: dict[str, Extent]  # of every column, and of the `amount` and the `mass`

    def with_columns(self, **columns: pl.Expr) -> "Profile":
        rows = self.rows.map(partial(Shard.with_columns, columns=columns))
        sample, extents = _sample_and_extents(rows, self.roles, self.starts, self.count)
        return replace(self, rows=rows, sample=sample, extents=extents)

    def summary(self, *aggregates: pl.Expr) -> pl.DataFrame:
        """What each shard gives for these, one below the other."""
        return pl.concat(self.rows.ask(partial(_selected, columns=aggregates)))

    def exact_sums(self, *terms: pl.Expr) -> list[float]:
        """Of terms from 0 to 1. They are added as integers, so the order of the rows does not matter."""
        fixed = ((term * 2.0**90).cast(pl.Int128).sum().alias(str(at)) for at, term in enumerate(terms))
        return [sum(parts) / 2**90 for parts in self.summary(*fixed)]

    def sorted_values(self, column: str, at_most: int = SAMPLE_ROWS) -> pl.Series:
        """A column's sampled values, without the missing ones."""
        values = present(col(column).gather_every(-(-self.sample.height // at_most)), self.sample[column].dtype)
        return collected(self.sample[column].to_frame().lazy().select(values.drop_nulls().sort())).to_series()

    def distinct_values(self, features: dict[str, Feature]) -> dict[str, pl.Series]:
        """The sorted values of the features in these columns. Too many are refused before all are read."""
        schema, found = self.sample.schema, dict[str, pl.Series]()
        distinct = [present(col(name).unique(), schema[name]).drop_nulls().sort().implode() for name in features]
        for lists in self.rows.ask(partial(_selected, columns=distinct)) if features else ():
            for name in features:
                found[name] = (
                    pl.concat([found[name], lists[name][0]]).unique().sort() if name in found else lists[name][0]
                )
            if wide := [features[name].name for name, values in found.items() if len(values) > MAX_CATEGORIES]:
                raise PltreeError(f"A column may have {MAX_CATEGORIES:,} categories at most. Pass exclude={wide!r}.")
        return found

    def with_shares(self, feature: Feature) -> Feature:
        """The feature, with how often these rows lack it."""
        column, unlabelled = self.roles.column(feature.name), self.left_out["target"]
        return replace(
            feature,
            missing_share=self.extents[column].missing / self.count,
            infinite_share=self.extents[column].infinite / self.count,
            unlabelled_missing_share=self.unlabelled_gaps[column] / unlabelled if unlabelled else None,
        )

    def with_values(self, feature: Feature) -> Feature:
        """The feature, with what these rows hold in it. That is what later batches are compared with."""
        column = self.roles.column(feature.name)
        has_own_dtype = self.roles.feature(feature.name).dtype == feature.dtype  # as in a refit it may not
        if feature.kind == "continuous":
            return replace(feature, percentiles=self._percentiles(column) if has_own_dtype else ())
        if feature.kind == "ordinal":
            return feature
        seen = self.distinct_values({column: feature})[column]
        if not has_own_dtype:
            seen = seen.clear() if feature.dtype.is_temporal() else seen.cast(feature.dtype, strict=False).drop_nulls()
        return replace(feature, categories=tuple(sorted({*feature.categories, *seen.to_list()})))

    def _percentiles(self, column: str) -> tuple[Number, ...]:
        values, extent = self.sorted_values(column, 10_000), self.extents[column]
        values = values.filter(values.is_finite()) if extent.infinite else values
        if values.is_empty():
            return ()
        low, *inner, high = (values[(len(values) - 1) * percent // 100] for percent in PERCENTILES)
        return (
            extent.lowest if math.isfinite(extent.lowest) else low,
            *inner,
            (extent.highest if math.isfinite(extent.highest) else high),
        )


def describe(rows: Rows, roles: Roles) -> Profile:
    """Check the target, the weights and the exposure, drop the rows that cannot be used, and look at the others."""
    tallies, labels = zip(*rows.ask(partial(_tally, roles=roles)), strict=True)
    total = {name: sum(tally.get(name, 0) for tally in tallies) for name in set().union(*tallies)}
    _refuse_bad_rows(total, roles)
    classes = pl.concat(labels).unique().sort()
    task = _task(roles, classes)
    left_out = {role: total.get(f"without_{role}", 0) for role in ("target", "weight", "exposure")}
    rows = rows.map(_without_unusable) if any(left_out.values()) else rows
    starts = tuple(accumulate((tally["usable"] for tally in tallies[:-1]), initial=0))
    sample, extents = _sample_and_extents(rows, roles, starts, total["usable"])
    if task == "regression":
        _refuse_huge_amounts(roles, sample, extents["amount"])
    gaps = {name: total[name] for name in roles.columns if name in total}
    return Profile(rows, roles, total["usable"], starts, left_out, gaps, task, classes, sample, extents)


def usable(table: Frame) -> Frame:
    schema = table.collect_schema()
    weighs = [col(role) > 0 for role in ("weight", "exposure") if role in schema]
    return table.filter(present(col("target"), schema["target"]).is_not_null(), *weighs)


def _without_unusable(shard: Shard) -> Shard:
    return replace(shard, table=usable(shard.table))


def _selected(shard: Shard, columns: Sequence[pl.Expr]) -> pl.DataFrame:
    return loaded(shard.table.select(columns))


def _tally(shard: Shard, roles: Roles) -> tuple[dict[str, int], pl.Series]:
    """How many rows there are of each sort, and the classes of the usable ones."""
    schema = shard.table.collect_schema()
    table = loaded(shard.table.select(name for name in ("target", "weight", "exposure") if name in schema))
    is_left = has_target = present(col("target"), schema["target"]).is_not_null()
    sorts = {"without_target": ~has_target}
    for role in table.columns[1:]:
        sorts[f"bad_{role}"] = is_left & ~col(role).is_between(0, math.inf, "left").fill_null(False)
        sorts[f"without_{role}"] = is_left & (col(role) == 0)
        is_left &= col(role) > 0
    if "exposure" in schema:
        sorts["unexposed_events"] = sorts["without_exposure"] & (col("target").cast(pl.Float64) != 0)
    tally = collected(table.lazy().select(**sorts, usable=is_left).sum()).row(0, named=True)
    if tally["without_target"] and roles.columns:
        features = (present(col(name), schema[name]).null_count() for name in roles.columns)
        tally |= loaded(shard.table.filter(~has_target).select(features)).row(0, named=True)
    targets = table.clear() if roles.task == "regression" else collected(table.lazy().filter(is_left))
    return tally, targets["target"].unique().head(MAX_CLASSES + 1)


def _refuse_bad_rows(total: dict[str, int], roles: Roles) -> None:
    for role, name in (("weight", roles.weight), ("exposure", roles.exposure)):
        if bad := total.get(f"bad_{role}"):
            raise PltreeError(
                f"The {role} column {name!r} is negative, missing or infinite in {bad:,} rows. "
                f"Fill or filter them; a row whose {role} is 0 is left out."
            )
    if unexposed := total.get("unexposed_events"):
        raise PltreeError(
            f"{unexposed:,} rows have events in {roles.target_name!r} but no exposure in "
            f"{roles.exposure!r}, which would be an infinite rate. Give them their true exposure, or filter them out."
        )
    if not total["usable"]:
        weightless = total.get("without_weight", 0) + total.get("without_exposure", 0)
        raise PltreeError(
            f"There are no rows to use: {total['without_target']:,} lack the target {roles.target_name!r} and "
            f"{weightless:,} weigh nothing. Check the data and its filters."
        )


def _task(roles: Roles, classes: pl.Series) -> Task:
    if roles.task is None and not set(classes) <= {0, 1}:
        raise PltreeError(
            f"The target {roles.target_name!r} holds integers, which could be amounts or classes. "
            'Pass task="regression" or task="classification".'
        )
    if len(classes) > MAX_CLASSES:
        raise PltreeError(
            f"The target {roles.target_name!r} has more than {MAX_CLASSES:,} classes, which is the limit. "
            'Group the rare ones or, for a number, pass task="regression".'
        )
    return roles.task or "classification"


def _refuse_huge_amounts(roles: Roles, sample: pl.DataFrame, amounts: Extent) -> None:
    name, farthest = roles.target_name, max(-amounts.lowest, amounts.highest)
    if farthest > MAX_TARGET:
        raise PltreeError(f"The target {name!r} has infinite values, or values beyond {MAX_TARGET:g}. Filter them out.")
    if farthest > MAX_SPREAD:  # such as 3.4e38, which stands for a missing value
        sizes = sample["target"].cast(pl.Float64).abs()
        if (usual := sizes.filter(sizes > 0).quantile(0.25, "lower")) and farthest > MAX_SPREAD * usual:
            raise PltreeError(
                f"The target {name!r} reaches {farthest:.3g}, while many of its values are near "
                f"{usual:.3g}. Set marks for missing values to null, or predict the logarithm."
            )


def _sample_and_extents(
    rows: Rows, roles: Roles, starts: tuple[int, ...], count: int
) -> tuple[pl.DataFrame, dict[str, Extent]]:
    """The sample has one row from each of some equal parts of the whole table, however that is cut into shards."""
    size = min(count, SAMPLE_ROWS, max(SAMPLE_CELLS // max(len(roles.features), 1), 2_000))
    samples, extents = zip(*rows.ask(partial(_look, roles=roles, starts=starts, count=count, size=size)), strict=True)
    merged = {name: reduce(Extent.__add__, (extent[name] for extent in extents)) for name in extents[0]}
    return pl.concat(samples, rechunk=True), merged


def _look(
    shard: Shard, roles: Roles, starts: tuple[int, ...], count: int, size: int
) -> tuple[pl.DataFrame, dict[str, Extent]]:
    table, start = loaded(shard.table), starts[shard.number]
    derived = {"amount": roles.amount if roles.task == "regression" else None, "mass": roles.mass}
    columns = table.with_columns(values.alias(name) for name, values in derived.items() if values is not None)
    extents = {values.name: Extent.of(values) for values in columns}
    if size == count:
        return table.with_columns(position=pl.int_range(start, start + table.height)), extents
    part = pl.int_range(start * size // count, min((start + table.height) * size // count + 1, size))
    first, end = part * count // size, (part + 1) * count // size
    positions = pl.select(position=first + scrambled(part, 0) % (end - first))
    positions = positions.filter(col("position").is_between(start, start + table.height, "left"))
    return table[positions["position"] - start].hstack(positions), extents
