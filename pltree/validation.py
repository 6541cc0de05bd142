"""Rows to train on and rows to test on: one such split, or whole fits that are each tested on another fold.

Rows are held out at random, in whole groups, or by time. The two parts never overlap.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import polars as pl

from pltree.columns import column, is_since, present, unused
from pltree.errors import PltreeError, require_columns
from pltree.fitted import Tree
from pltree.formats import count, percent, printable, table
from pltree.learn.fit import fit
from pltree.learn.options import Options
from pltree.learn.roles import computed, names_among
from pltree.report.evaluation import Evaluation, metric_text, metric_title
from pltree.source import Data, files_of, reading, require_order, scan
from pltree.source.plans import Origin, collect_with_origin, guard_files, has_fixed_order, origin_of, scan_frame

PRINTED_FEATURES = 10
Key = str | pl.Expr | Sequence[str | pl.Expr]
Parts = tuple[pl.LazyFrame, pl.LazyFrame]  # the rows to train on, and those to test on


def train_test_split(
    frame: Data,
    *,
    test_size: float = 0.25,
    stratify: Key | None = None,
    group_by: Key | None = None,
    order_by: str | pl.Expr | None = None,
    seed: int = 0,
) -> tuple[Any, Any]:
    """Split rows into `(train, test)`: LazyFrames for a LazyFrame, files or a dataset, else DataFrames.

    Rows keep their order. The columns that decide the split are read at once. A random split of a query whose row
    order may change from run to run, such as a join or a group-by, also holds that query's rows in memory.

    Parameters
    ----------
    test_size
        The share of rows to test on. Whole groups and times come as near to it as they can.
    stratify
        Give each value of these columns or expressions the same share in both parts.
    group_by
        Keep the rows of a group, such as a customer, in one part.
    order_by
        Test on the latest rows by this column. Equal times stay together, and missing ones go to training.
        Text is refused unless the alphabet puts it in order, as it does 2024-01-31.

    Examples
    --------
    >>> train, test = train_test_split(pl.DataFrame({"day": [3, 1, 4, 2]}), order_by="day")
    >>> train["day"].to_list(), test["day"].to_list()
    ([3, 1, 2], [4])
    """
    if not isinstance(test_size, float) or not 0 < test_size < 1:
        raise PltreeError(f"test_size={test_size!r} must be a share between 0 and 1, such as 0.25.")
    if sum(key is not None for key in (stratify, group_by, order_by)) > 1:
        raise PltreeError("A split is made in one way. Give only one of stratify=, group_by= and order_by=.")
    rows = scan(frame)
    if not isinstance(frame, pl.LazyFrame) and origin_of(rows).streamed:
        rows = guard_files(rows, files_of(frame))
    with reading(frame):
        if order_by is not None:
            parts = _split_by_time(rows, _keys(rows, order_by, "order_by")[0], test_size)
        elif group_by is not None:
            parts = _split_by_group(rows, _keys(rows, group_by, "group_by"), test_size, seed)
        else:
            strata = [] if stratify is None else _keys(rows, stratify, "stratify")
            parts = _split_at_random(rows, strata, test_size, seed)
        if hasattr(frame, "shape"):  # a table in memory: Polars, pandas or PyArrow
            return collect_with_origin(parts[0]), collect_with_origin(parts[1])
    return parts


def _split_by_time(rows: pl.LazyFrame, time: pl.Expr, share: float) -> Parts:
    time, counts = _times(rows, time)
    latest_first = counts.drop_nulls().reverse()
    held = _nearest(latest_first["len"], share * int(counts["len"].sum()), "values of order_by")
    is_test = is_since(time, latest_first["time"], held - 1)
    return rows.filter(~is_test), rows.filter(is_test)


def _split_by_group(rows: pl.LazyFrame, keys: list[pl.Expr], share: float, seed: int) -> Parts:
    names = [f"key {at}" for at in range(len(keys))]
    groups = rows.group_by(map(pl.Expr.alias, keys, names)).len().sort(names).collect()
    groups = groups.sort(_scrambled(pl.int_range(pl.len()), seed))
    held = _part_of(rows, groups.head(_nearest(groups["len"], share * int(groups["len"].sum()), "groups")))
    on: dict[str, Any] = {"left_on": keys, "right_on": names, "nulls_equal": True, "maintain_order": "left"}
    return rows.join(held, how="anti", **on), rows.join(held, how="semi", **on)


def _split_at_random(rows: pl.LazyFrame, keys: list[pl.Expr], share: float, seed: int) -> Parts:
    """Every row draws a different number, and those with the lowest draws in their stratum are tested on."""
    schema = rows.collect_schema()
    position, limit, *strata = (unused(f"key {at}", schema) for at in range(3 + len(keys)))
    numbered = _with_positions(rows, position).with_columns(**dict(zip(strata, [pl.lit(0), *keys], strict=True)))
    draw = _scrambled(pl.col(position), seed)
    draws = numbered.group_by(strata).agg(draw.sort().alias(limit)).sort(strata).collect()
    total = int(draws[limit].list.len().cast(pl.Int64).sum())
    if not 0 < round(total * share) < total:
        raise PltreeError(f"With {total:,} rows, test_size={share!r} leaves one part empty. Give more rows.")
    # Rounding the running total, and not each stratum, keeps many small strata from all rounding the same way.
    quota = (pl.col(limit).list.len().cast(pl.Int64).cum_sum() * share).round().cast(pl.Int64)
    limits = draws.with_columns(pl.col(limit).list.get(quota - quota.shift(fill_value=0), null_on_oob=True))
    drawn = numbered.join(_part_of(rows, limits), on=strata, how="left", nulls_equal=True, maintain_order="left")
    is_test = (draw < pl.col(limit)).fill_null(True)
    return drawn.filter(~is_test).drop(position, limit, *strata), drawn.filter(is_test).drop(position, limit, *strata)


def _part_of(rows: pl.LazyFrame, keys: pl.DataFrame) -> pl.LazyFrame:
    """Keys that were taken from `rows`. A join with them brings in no other table, and so keeps the CSV options."""
    return scan_frame(keys, Origin(origin_of(rows).csv))


def _nearest(sizes: pl.Series, rows: float, what: str) -> int:
    """How many of the first `sizes` add up nearest to `rows`, leaving at least one on each side."""
    if len(sizes) < 2:
        raise PltreeError(f"A split needs at least two {what}, but there are {len(sizes)}. Choose another column.")
    return 1 + ((sizes.head(-1).cast(pl.Int64).cum_sum() - rows).abs().arg_min() or 0)


def _keys(rows: pl.LazyFrame, key: Key, option: str) -> list[pl.Expr]:
    keys = [key] if isinstance(key, str | pl.Expr) else list(key)
    if not keys or (option == "order_by" and len(keys) > 1):
        raise PltreeError(f"{option}={key!r} must name one column{'' if option == 'order_by' else ' or more'}.")
    require_columns((name for name in keys if isinstance(name, str)), rows.collect_schema().names(), option)
    return [column(one) if isinstance(one, str) else one for one in keys]


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """The result of `cross_validate`. Its `str` is a short summary."""

    method: str  # in words, such as "5 random folds"
    trees: list[Tree]
    evaluations: list[Evaluation]  # of each tree, on its held-out rows
    notes: list[str]  # why the figures may mislead

    @property
    def folds(self) -> pl.DataFrame:
        """A row for each `fold`: the `rows` tested on, the tree's `leaves`, and each metric."""
        sizes = {"rows": [each.rows for each in self.evaluations], "leaves": [tree.n_leaves for tree in self.trees]}
        metrics = self._metrics_by_fold.pivot("metric", index="fold", values="tree")
        return metrics.with_columns(pl.DataFrame(sizes)).select("fold", *sizes, pl.exclude("fold", *sizes))

    @property
    def metrics(self) -> pl.DataFrame:
        """Each `metric`'s `mean` and `std` over the folds that define it, and the mean `baseline` with no model."""
        by_metric = self._metrics_by_fold.group_by("metric", maintain_order=True)
        return by_metric.agg(mean=pl.mean("tree"), std=pl.std("tree"), baseline=pl.mean("baseline"))

    @property
    def features(self) -> pl.DataFrame:
        """The shares of the trees that use each `feature` and that split on it first, and its mean `importance`."""
        by_tree = pl.concat(
            tree.importances().with_columns(
                used_share=pl.col("feature").is_in(pl.Series(tree.used_features, dtype=pl.String).implode()),
                root_share=pl.col("feature").eq_missing(tree.model.root.split and tree.model.root.split.feature),
            )
            for tree in self.trees
        )
        means = pl.col("used_share", "root_share", "importance").sum() / len(self.trees)
        return by_tree.group_by("feature").agg(means).sort("importance", "feature", descending=[True, False])

    def to_dict(self) -> dict[str, Any]:
        """Everything but the trees, as plain values that are valid JSON."""
        tables = {name: getattr(self, name).to_dicts() for name in ("folds", "metrics", "features")}
        return {"method": self.method, **tables, "notes": self.notes}

    def __repr__(self) -> str:
        sizes = [tree.n_leaves for tree in self.trees]
        span = f"{min(sizes):,} to " * (min(sizes) < max(sizes)) + count(max(sizes), "leaf", "leaves")
        metrics = [
            [metric_title(self.evaluations[0], name), *(metric_text(name, value) for value in values)]
            for name, *values in self.metrics.rows()
        ]
        used = self.features.filter(pl.col("used_share") > 0)
        features = [[printable(name), *map(percent, shares)] for name, *shares in used.head(PRINTED_FEATURES).rows()]
        if used.height > PRINTED_FEATURES:
            features.append([f"… {used.height - PRINTED_FEATURES:,} more in .features", "", "", ""])
        parts = [
            f"Cross-validated on {printable(self.method)}; the trees have {span}",
            table([["", "mean", "std", "baseline"], *metrics], "<>>>"),
            table([["feature", "used", "at the root", "importance"], *features], "<>>>") if features else "",
            *(f"Note: {note}" for note in self.notes),
        ]
        return "\n\n".join(filter(None, parts))

    @property
    def _metrics_by_fold(self) -> pl.DataFrame:
        return pl.concat(each.metrics.with_columns(fold=at) for at, each in enumerate(self.evaluations))


def cross_validate(data: Data, target: str | pl.Expr, folds: int = 5, **options: Any) -> CrossValidation:
    """Fit a tree `folds` times, each without some of the rows, and evaluate it on those.

    `options` are those of `fit`. With `group_by`, whole groups are held out. With `order_by`, the rows are cut into
    `folds + 1` periods, and each but the first is tested by a tree from all the earlier ones.

    Examples
    --------
    >>> rows = pl.select(hour=pl.int_range(240) % 24).with_columns(late=pl.col("hour") >= 18)
    >>> found = cross_validate(rows, "late", algorithm="cart")
    >>> found.metrics.select("metric", "mean").row(0), found.features.row(0)
    (('accuracy', 1.0), ('hour', 1.0, 1.0, 1.0))
    """
    if not isinstance(folds, Integral) or folds < 2:
        raise PltreeError(f"folds={folds!r} must be a whole number of at least 2, such as 5.")
    group, time, seed = options.get("group_by"), options.get("order_by"), Options(seed=options.get("seed", 0)).seed
    if group is not None and time is not None:
        raise PltreeError("order_by and group_by each say what to validate on. Give one of them.")
    if not isinstance(key := time if group is None else group, str | None):
        raise PltreeError(f"order_by and group_by take one column's name, not {key!r}. Add such a column first.")
    with reading(data):
        name = target if isinstance(target, str) else None
        rows = scan(data, nominal=names_among(options.get("nominal")), target=name)
        require_columns([] if key is None else [key], rows.collect_schema().names(), "given to make the folds")
        if isinstance(target, pl.Expr):
            rows, target, options = _with_column(rows, target, "target", options)
        if isinstance(options.get("treatment"), pl.Expr):
            rows, treatment, options = _with_column(rows, options["treatment"], "treatment", options)
            options["treatment"] = treatment
        if time is not None:
            method, parts = f"{folds} later periods by {time}", _folds_by_time(rows, time, folds)
        elif group is not None:
            method, parts = f"{folds} folds of whole groups by {group}", _folds_by_group(rows, group, folds, seed)
        else:
            method, parts = f"{folds} random folds", _folds_at_random(rows, folds, seed)
    trees, evaluations, own_options = [], [], for_fit_alone(options)
    for fold, (train, test) in enumerate(parts):
        try:
            trees.append(fit(train, target, **own_options))
            evaluations.append(trees[-1].evaluate(test))
        except PltreeError as error:
            raise PltreeError(f"In fold {fold}: {error}") from error
    return CrossValidation(method, trees, evaluations, _notes(rows, trees[0], options, is_random=key is None))


def _with_column(
    rows: pl.LazyFrame, expression: pl.Expr, role: str, options: dict[str, Any]
) -> tuple[pl.LazyFrame, str, dict[str, Any]]:
    """An expression may look at other rows, as `shift` and `median` do, so it is computed before they are parted."""
    schema = rows.collect_schema()
    expression, name, _, sources = computed(schema, expression, role)
    name = unused(name, schema, mark="'")
    return rows.with_columns(expression.alias(name)), name, _excluding(options, sorted(sources))


def _notes(rows: pl.LazyFrame, tree: Tree, options: Mapping[str, Any], is_random: bool) -> list[str]:
    target, training = tree.model.target, tree.model.training
    if training.weight_type == "frequency":
        return ["Each row stands for many and is held out whole, so new cases may well do better than this."]
    if not is_random or training.weight or target.experiment:
        return []
    # Only the default looks for copies, and a root alone is the least that it can fit.
    place = {name: options[name] for name in options.keys() & {"memory_limit", "temp_dir", "client", "progress"}}
    root = fit(rows, target.name, features=tree.features, task=target.task, max_depth=0, **place)
    copies = "Some rows are copies of others, which flatters these figures. Drop them, or give group_by."
    return [copies] if root.model.training.design_effect > 1 else []


def for_fit_alone(options: Mapping[str, Any]) -> dict[str, Any]:
    """Where `fit` validates nothing on them, `order_by` and `group_by` only part the rows. They stay no features."""
    own = Options(**{name: options[name] for name in options.keys() & {"algorithm", "prune", "ccp_alpha", "quantiles"}})
    kept = dict(options)
    if own.folding and options.get("validation") is None:
        return kept
    keys = [kept.pop(name, None) for name in ("order_by", "group_by")]
    return _excluding(kept, [key for key in keys if key not in (None, *names_among(options.get("features")))])


def _excluding(options: dict[str, Any], names: list[str]) -> dict[str, Any]:
    if not names:
        return options
    excluded = options.get("exclude")
    others = [] if excluded is None else [excluded] if isinstance(excluded, str | pl.Expr) else excluded
    return options | {"exclude": [*names, *others]}


def _folds_at_random(rows: pl.LazyFrame, folds: int, seed: int) -> list[Parts]:
    """Each few rows in a row are dealt out from a random start, which balances the folds even on sorted rows."""
    _require_enough(rows.head(folds).select(pl.len()).collect().item(), folds, "rows")
    name = unused("position", rows.collect_schema())
    numbered, position = _with_positions(rows, name), pl.col(name).cast(pl.Int64)
    fold = (position + (_scrambled(position // folds, seed) // 2**32).cast(pl.Int64)) % folds
    return [(numbered.filter(fold != at).drop(name), numbered.filter(fold == at).drop(name)) for at in range(folds)]


def _folds_by_group(rows: pl.LazyFrame, name: str, folds: int, seed: int) -> list[Parts]:
    """Groups are dealt out from the largest down, and those of one size at random."""
    sizes = rows.group_by(group=column(name)).len().sort("group").collect()
    _require_enough(sizes.height, folds, f"groups in {name!r}")
    groups = sizes.sort("len", _scrambled(pl.int_range(pl.len()), seed), descending=True)["group"]
    held_out = [column(name).is_in(groups.gather_every(folds, at).implode(), nulls_equal=True) for at in range(folds)]
    return [(rows.filter(~held), rows.filter(held)) for held in held_out]


def _folds_by_time(rows: pl.LazyFrame, name: str, folds: int) -> list[Parts]:
    """Periods have about equally many rows. Equal times stay together, and rows without one are trained on."""
    time, counts = _times(rows, column(name))
    sizes = counts.drop_nulls()
    _require_enough(sizes.height, folds + 1, f"values of {name!r}")
    passed, starts = sizes["len"].cast(pl.Float64).cum_sum(), [0]
    for period in range(1, folds + 1):
        even = int((passed <= passed[-1] * period / (folds + 1)).sum())
        starts.append(min(max(even, starts[-1] + 1), sizes.height - 1 - (folds - period)))  # so that none is empty
    later = [is_since(time, sizes["time"], start) for start in starts[1:]]
    ends = [*later[1:], pl.lit(False)]
    return [(rows.filter(~begun), rows.filter(begun & ~ended)) for begun, ended in zip(later, ends, strict=True)]


def _require_enough(found: int, needed: int, what: str) -> None:
    if found < needed:
        raise PltreeError(f"These folds need {needed:,} {what}, and there are {found:,}. Lower folds=, or give more.")


def _times(rows: pl.LazyFrame, time: pl.Expr) -> tuple[pl.Expr, pl.DataFrame]:
    """A row's time, which is null where it is missing, and each `time` in order with its number of rows."""
    require_order(rows, time)
    time = present(time, rows.select(time).collect_schema().dtypes()[0])
    return time, rows.group_by(time=time).len().sort("time").collect()


def _with_positions(rows: pl.LazyFrame, position: str) -> pl.LazyFrame:
    """The rows with a number each, which is the same in every run."""
    if has_fixed_order(rows):
        return rows.with_row_index(position)
    # Run once, and numbered by value. Floats come last, because a sum's final digits also change from run to run.
    frame = rows.collect()
    sortable = sorted(frame.drop(pl.selectors.object()), key=lambda series: series.dtype.is_float())
    order = pl.arg_sort_by([column(series.name) for series in sortable])
    return scan_frame(frame.with_columns(order.arg_sort().alias(position)), origin_of(rows))


def _scrambled(number: pl.Expr, seed: int) -> pl.Expr:
    """SplitMix64, which is one to one. Polars' own `hash` and `shuffle` change between versions."""
    mixed = number.cast(pl.UInt64) * _word(0x9E3779B97F4A7C15) + _word(int(random.Random(seed).random() * 2**64))
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        mixed = mixed.xor(mixed // _word(2**shift)) * _word(factor)
    return mixed


def _word(value: int) -> pl.Expr:
    return pl.lit(value, pl.UInt64)
