"""Show the working of a split, with the builder's own counts and expressions."""

from typing import Any

import polars as pl

from pltree import source
from pltree.errors import PltreeError
from pltree.learn.count import criteria
from pltree.learn.count.class_weights import ClassWeight
from pltree.learn.encode.codebook import MISSING, Codebook
from pltree.learn.encode.statistics import UNIT
from pltree.learn.finish.decoding import as_model, decode_splits
from pltree.learn.fit import open_store
from pltree.learn.grow.stopping import Stopper
from pltree.learn.options import Bins, Options
from pltree.learn.prepare import Prepared, prepare
from pltree.learn.queries import is_run_start, look_up, run
from pltree.learn.rows.memory import memory_budget
from pltree.learn.rows.roles import Columns, assign_roles, names_among
from pltree.learn.search.candidates import MISSING_OR_NOT
from pltree.learn.search.search import Search
from pltree.learn.search.splits import describe_splits
from pltree.report.wording import Wording
from pltree.tree.classes import class_names
from pltree.tree.conditions import branch_condition
from pltree.tree.model import TIE, Algorithm, Criterion, Node, Task, ThresholdSplit
from pltree.tree.values import to_series


def split_table(
    data: source.Data,
    target: str | pl.Expr,
    feature: str,
    *,
    criterion: Criterion | None = None,
    task: Task | None = None,
    nominal: Columns = None,
    weight: str | None = None,
    class_weight: ClassWeight = None,
    max_bins: Bins | None = None,
) -> pl.LazyFrame:
    """The sorted scan of one feature: the counts on both sides of each `threshold`, and the `impurity` it leaves.

    For a nominal feature, there is a row of counts for each `value`.

    >>> data = pl.DataFrame({"x": [1, 2, 4], "y": ["a", "a", "b"]})
    >>> split_table(data, "y", "x").select("threshold", pl.col("impurity").round(3)).collect().rows()
    [(1.5, 0.333), (3.0, 0.0)]
    """
    if not isinstance(feature, str):
        raise PltreeError(f"feature must be one column name, not {type(feature).__name__}. rank_splits takes several.")
    options = Options(algorithm="cart", criterion=criterion, max_bins=max_bins)
    columns = {"features": [feature], "nominal": nominal, "task": task, "weight": weight}
    prepared, search, matrices = _count_root(data, target, options, class_weight, columns)
    if not matrices:  # a constant or empty column
        key = "value" if prepared.features.offered[0].kind == "nominal" else "threshold"
        return pl.LazyFrame(schema={key: pl.Float64, "impurity": pl.Float64})
    (codebook,) = prepared.features.codebooks.values()
    table = _value_counts if codebook.feature.kind == "nominal" else _scan
    return table(pl.concat(matrices), codebook, prepared, search).lazy()


def rank_splits(
    data: source.Data,
    target: str | pl.Expr,
    *,
    features: Columns = None,
    exclude: Columns = None,
    nominal: Columns = None,
    task: Task | None = None,
    weight: str | None = None,
    class_weight: ClassWeight = None,
    algorithm: Algorithm = "cart",
    criterion: Criterion | None = None,
    multiway: bool | None = None,
    discretize: int | None = None,
    min_samples_leaf: float | None = None,
    max_bins: Bins | None = None,
) -> pl.DataFrame:
    """Each feature's best `split` and its `gain`, in the order that `fit` ranks them with the same options.

    >>> data = pl.DataFrame({"u": [1, 2, 1, 2], "v": [1, 2, 3, 4], "y": ["a", "a", "b", "b"]})
    >>> rank_splits(data, "y").select("split", "gain").rows()
    [('v <= 2', 0.5), ('u <= 1', 0.0)]
    """
    options = Options(
        algorithm=algorithm,
        criterion=criterion,
        multiway=multiway,
        discretize=discretize,
        min_samples_leaf=min_samples_leaf,
        max_bins=max_bins,
    )
    columns = {"features": features, "exclude": exclude, "nominal": nominal, "task": task, "weight": weight}
    prepared, search, matrices = _count_root(data, target, options, class_weight, columns)
    remaining, ranking = search.all_options(matrices), []
    while (best := search.winners(remaining)).height:
        remaining = remaining.filter(pl.col("pair") != best["pair"][0])
        ranking.append(_describe(best, pl.concat(matrices), prepared, search))
    schema = {"feature": pl.String, "split": pl.String, "branches": pl.Int64}
    return pl.DataFrame(ranking, schema | dict.fromkeys(("threshold", "gain"), pl.Float64), orient="row")


def _count_root(
    data: source.Data, target: str | pl.Expr, options: Options, class_weight: ClassWeight, columns: dict[str, Any]
) -> tuple[Prepared, Search, list[pl.DataFrame]]:
    budget = memory_budget(None)
    with source.reading(data):
        frame = source.scan(data, nominal=names_among(columns["nominal"]))
        roles = assign_roles(frame.collect_schema(), target, **columns)
        with open_store(data, frame, roles, budget) as store:
            prepared = prepare(store, roles, options, budget, class_weight, None)
            grower = prepared.grower
            root = grower.root_level(Stopper(grower.stops, grower.rules)).nodes
            matrices = grower.counter(store).level(root.with_columns(open=True)) if prepared.features.codebooks else ()
            return prepared, Search(grower.rules, root), list(matrices)


def _describe(option: pl.DataFrame, matrix: pl.DataFrame, prepared: Prepared, search: Search) -> tuple[Any, ...]:
    splits = describe_splits(option, search.branches(matrix, option), search.rules)
    split, figures = decode_splits(splits, prepared)[0], splits.nodes.row(0, named=True)
    stump = as_model([Node(0, 1, 1.0, (), (), 0.0, figures["missing_rows"], split)], prepared)
    is_number = isinstance(split, ThresholdSplit) and stump.feature[split.feature].dtype.is_numeric()
    threshold = (
        float(split.cuts[0]) if isinstance(split, ThresholdSplit) and is_number and len(split.cuts) == 1 else None
    )
    first_branch = Wording(stump).condition(branch_condition(split, 0))
    text = (
        first_branch
        if figures["branches"] == 2
        else f"each {'interval' if isinstance(split, ThresholdSplit) else 'value'} of {split.feature}"
    )
    return split.feature, text, figures["branches"], threshold, figures["gain"]


def _scan(matrix: pl.DataFrame, codebook: Codebook, prepared: Prepared, search: Search) -> pl.DataFrame:
    """Missing values are on their better side of each cut. The last row, with no threshold, is "missing or not"."""
    choice, gain = pl.col("choice"), pl.col("gain")
    scored = search.scored(search.candidates.thresholds(matrix)).with_columns(low=choice // 2)
    best = scored.filter(gain >= gain.max().over("low") - TIE * search.totals["impurity"][0])
    cuts = run(best.sort("choice").filter(is_run_start("low")))
    low = cuts.filter(choice != MISSING_OR_NOT)["low"]
    high = matrix["code"].gather(matrix["code"].search_sorted(low) + 1)
    dtype = codebook.feature.dtype
    if codebook.feature.kind == "ordinal":  # the last level on the left
        thresholds = codebook.highs.gather((low + high) // 2 - 1).cast(dtype)
    elif dtype.is_temporal():
        thresholds = to_series(codebook.thresholds(low, high), dtype)
    else:
        thresholds = pl.Series(map(float, codebook.thresholds(low, high)), dtype=pl.Float64)
    side = pl.when(choice % 2 == 0).then(pl.lit("left")).otherwise(pl.lit("right"))
    drop = search.drop(search.cost(search.branch("left_")) + search.cost(search.branch("right_")))
    return cuts.select(
        thresholds.extend_constant(None, cuts.height - len(low)).alias("threshold"),
        *([side.alias("missing")] if MISSING in matrix["code"] else []),
        *_counts(prepared, "left_", "left:"),
        *_counts(prepared, "right_", "right:"),
        impurity=(search.totals["impurity"][0] - drop).clip(lower_bound=0.0),
        gain="gain",
    )


def _value_counts(matrix: pl.DataFrame, codebook: Codebook, prepared: Prepared, search: Search) -> pl.DataFrame:
    statistics = search.rules.statistics
    rows = statistics.with_means(matrix.lazy(), "").sort(pl.col("code") == MISSING, "code")
    value = look_up(codebook.highs, pl.when(pl.col("code") != MISSING).then(pl.col("code") - 1)).alias("value")
    shares = statistics.means()
    impurity = (
        [criteria.class_impurity(search.rules.criterion, shares).abs().alias("impurity")] if statistics.classes else []
    )
    return run(rows.select(value, *_counts(prepared, "", "class:"), *impurity))


def _counts(prepared: Prepared, side: str, class_prefix: str) -> list[pl.Expr]:
    """One side's columns for display: its rows, then each class's weight or the target's mean."""
    statistics = prepared.grower.rules.statistics
    columns = [statistics.rows(side).alias(f"{side}rows")]
    if not statistics.classes:
        return [*columns, (statistics.means(side)[0] + statistics.centre).alias(f"{side}mean")]
    for label, name in enumerate(class_names(as_model([], prepared))):
        count = pl.col(f"{side}class{label}")
        weight = count.cast(pl.Float64) / UNIT * statistics.weight_scale if statistics.weighted else count
        columns.append(weight.alias(class_prefix + name))
    return columns
