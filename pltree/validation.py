"""How good a recipe is, and whether other rows would give the same tree: whole fits, tested on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import polars as pl

from pltree import source
from pltree.columns import column, present
from pltree.errors import PltreeError, require_columns
from pltree.fitted import Tree
from pltree.formats import count, percent, printable, table
from pltree.holdout import scrambled, unused_names, with_positions
from pltree.learn.fit import fit
from pltree.learn.options import Options
from pltree.learn.roles import computed, names_among
from pltree.report.evaluation import Evaluation, metric_text, metric_title

PRINTED_FEATURES = 10
Folds = list[tuple[pl.LazyFrame, pl.LazyFrame]]  # the rows to train on, and those to test on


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


def cross_validate(data: source.Data, target: str | pl.Expr, folds: int = 5, **options: Any) -> CrossValidation:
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
    with source.reading(data):
        name = target if isinstance(target, str) else None
        rows = source.scan(data, nominal=names_among(options.get("nominal")), target=name)
        require_columns([] if key is None else [key], rows.collect_schema().names(), "given to make the folds")
        if isinstance(target, pl.Expr):
            rows, target, options = _with_column(rows, target, "target", options)
        if isinstance(options.get("treatment"), pl.Expr):
            rows, treatment, options = _with_column(rows, options["treatment"], "treatment", options)
            options["treatment"] = treatment
        if time is not None:
            method, parts = f"{folds} later periods by {time}", _by_time(rows, time, folds)
        elif group is not None:
            method, parts = f"{folds} folds of whole groups by {group}", _by_group(rows, group, folds, seed)
        else:
            method, parts = f"{folds} random folds", _at_random(rows, folds, seed)
    trees, evaluations, own_options = [], [], for_fit_alone(options)
    for fold, (train, test) in enumerate(parts):
        try:
            trees.append(fit(train, target, **own_options))
            evaluations.append(trees[-1].evaluate(test))
        except PltreeError as error:
            raise PltreeError(f"In fold {fold}: {error}") from error
    return CrossValidation(method, trees, evaluations, _notes(rows, trees[0], is_random=key is None))


def _with_column(
    rows: pl.LazyFrame, expression: pl.Expr, role: str, options: dict[str, Any]
) -> tuple[pl.LazyFrame, str, dict[str, Any]]:
    """An expression may look at other rows, as `shift` and `median` do, so it is computed before they are parted."""
    schema = rows.collect_schema()
    expression, name, _, sources = computed(schema, expression, role)
    while name in schema:
        name += "'"
    return rows.with_columns(expression.alias(name)), name, _excluding(options, sorted(sources))


def _notes(rows: pl.LazyFrame, tree: Tree, is_random: bool) -> list[str]:
    target, training = tree.model.target, tree.model.training
    if training.weight_type == "frequency":
        return ["Each row stands for many and is held out whole, so new cases may well do better than this."]
    if not is_random or training.weight or target.experiment:
        return []
    root = fit(rows, target.name, features=list(tree.model.feature), task=target.task, max_depth=0)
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


def _at_random(rows: pl.LazyFrame, folds: int, seed: int) -> Folds:
    """Each few rows in a row are dealt out from a random start, which balances the folds even on sorted rows."""
    _require_enough(rows.head(folds).select(pl.len()).collect().item(), folds, "rows")
    [name] = unused_names(rows.collect_schema().names(), 1)
    numbered, position = with_positions(rows, name), pl.col(name).cast(pl.Int64)
    fold = (position + (scrambled(position // folds, seed) // 2**32).cast(pl.Int64)) % folds
    return [(numbered.filter(fold != at).drop(name), numbered.filter(fold == at).drop(name)) for at in range(folds)]


def _by_group(rows: pl.LazyFrame, name: str, folds: int, seed: int) -> Folds:
    """Groups are dealt out from the largest down, and those of one size at random."""
    sizes = rows.group_by(group=column(name)).len().sort("group").collect()
    _require_enough(sizes.height, folds, f"groups in {name!r}")
    groups = sizes.sort("len", scrambled(pl.int_range(pl.len()), seed), descending=True)["group"]
    held_out = [column(name).is_in(groups.gather_every(folds, at).implode(), nulls_equal=True) for at in range(folds)]
    return [(rows.filter(~held), rows.filter(held)) for held in held_out]


def _by_time(rows: pl.LazyFrame, name: str, folds: int) -> Folds:
    """Periods have about equally many rows. Equal times stay together, and rows without one are trained on."""
    source.require_order(rows, column(name))
    time = present(column(name), rows.collect_schema()[name])
    sizes = rows.group_by(time=time).len().drop_nulls().sort("time").collect()
    _require_enough(sizes.height, folds + 1, f"values of {name!r}")
    passed, starts = sizes["len"].cast(pl.Float64).cum_sum(), [0]
    for period in range(1, folds + 1):
        even = int((passed <= passed[-1] * period / (folds + 1)).sum())
        starts.append(min(max(even, starts[-1] + 1), sizes.height - 1 - (folds - period)))  # so that none is empty
    later = [(time >= pl.lit(sizes["time"].slice(start, 1)).first()).fill_null(False) for start in starts[1:]]
    ends = [*later[1:], pl.lit(False)]
    return [(rows.filter(~begun), rows.filter(begun & ~ended)) for begun, ended in zip(later, ends, strict=True)]


def _require_enough(found: int, needed: int, what: str) -> None:
    if found < needed:
        raise PltreeError(f"These folds need {needed:,} {what}, and there are {found:,}. Lower folds=, or give more.")
