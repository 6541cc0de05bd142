"""C4.5's way to choose a split: the best gain ratio among those of at least average gain (Quinlan, 1993 and 1996)."""

import math
from functools import partial
from itertools import groupby
from statistics import NormalDist

import polars as pl
from polars import col

from pltree.learn.grow.exact import ADDRESS, Opening
from pltree.learn.grow.plan import Plan, is_among
from pltree.learn.grow.splits import Split
from pltree.learn.queries import batches, collected, in_parallel, threads
from pltree.learn.store.rows import Rows
from pltree.tree.model import TIE, Model
from pltree.tree.pruning import keep_splits


def least_rows(plan: Plan) -> pl.Expr:
    """On each side of a threshold, for each node."""
    return (col("rows") / (10 * len(plan.response.classes)) - 1e-9).clip(2, 25).ceil()


def penalty(plan: Plan) -> pl.Expr:
    """Naming one of n thresholds takes log n nats."""
    row = plan.response.side("node_").weight / col("node_rows")
    return pl.when(is_among(plan.split_by("threshold"))).then(col("thresholds").clip(1).log() * row).otherwise(0.0)


def with_thresholds(counts: pl.DataFrame, rows: Rows, plan: Plan) -> pl.LazyFrame:
    """Add how many `thresholds` each node and feature allow. That needs the distinct values, but no scan of them."""
    present = col("rows") * (col("bin") > 0)
    bins = collected(
        counts.lazy()
        .select("pair", "node", "feature", "bin", "rows", "is_coarse", "node_least_rows", "node_rows")
        .with_columns(below=present.cum_sum().over("pair"), missing=(col("rows") - present).sum().over("pair"))
        .with_columns(above=col("node_rows") - col("missing") - col("below"))
    )
    coarse = bins.filter("is_coarse")
    room = min(plan.budget.most_cells(1), int(coarse["rows"].sum()) // threads() + 100_000)
    inside = in_parallel(
        lambda part: _thresholds_in(coarse[part.start : part.stop], rows, plan), batches(coarse["rows"].to_list(), room)
    )
    between = bins.filter(~col("is_coarse"), col("bin") > 0).select("pair", thresholds=_is_allowed(0))
    thresholds = pl.concat([between, *inside]).lazy().group_by("pair").sum()
    return counts.lazy().join(thresholds, on="pair", how="left", maintain_order="left")


def _thresholds_in(bins: pl.DataFrame, rows: Rows, plan: Plan) -> pl.DataFrame:
    """Every value of a coarse bin has one after it, unless the bin lies near an end."""
    bins = bins.with_columns(address=ADDRESS)
    values = pl.concat(rows.ask(partial(Opening(bins, plan.spans).values, columns=[]))).lazy()
    is_inner = pl.min_horizontal(col("below") - col("rows"), "above") >= col("node_least_rows")
    inner, outer = bins.filter(is_inner), bins.filter(~is_inner)
    distinct = (
        values.group_by("address")
        .agg(thresholds=col("value").n_unique().cast(pl.Int64))
        .join(inner.lazy(), on="address")
    )
    ends = values.filter(col("address").is_in(outer["address"].implode())).group_by("address", "value").len()
    ends = ends.join(outer.lazy(), on="address").sort("address", "value")
    ends = ends.select("pair", thresholds=_is_allowed(col("rows") - col("len").cum_sum().over("address")))
    return collected(pl.concat([distinct.select("pair", "thresholds"), ends]))


def _is_allowed(rest: pl.Expr | int) -> pl.Expr:
    """1 if a cut that leaves the `rest` of its bin above it is allowed, with the missing values on either side."""
    below, above, missing, least = col("below") - rest, col("above") + rest, col("missing"), col("node_least_rows")
    return (((below + missing >= least) & (above >= least)) | ((below >= least) & (above + missing >= least))).cast(
        pl.Int64
    )


def by_gain_ratio(splits: list[Split], nodes: pl.DataFrame, plan: Plan) -> list[Split]:
    """Each feature's split with the score that ranks it. A tiny branch has a high ratio, but a gain below average."""
    per_weight = plan.response.true_loss(1 / plan.response.side().weight)
    about = {
        node: rest for node, *rest in nodes.select("node", col("loss") * TIE, per_weight.alias("unit")).iter_rows()
    }
    rated = []
    for node, rivals in groupby(splits, lambda split: split.node):
        tolerance, unit = about[node]
        gaining = [split for split in rivals if split.score > tolerance]
        average = math.fsum(split.score for split in gaining) / max(len(gaining), 1)
        for split in gaining:
            ratio = split.score / (split.information or 1.0)
            if ratio * unit >= plan.settings.min_gain * (1 - TIE):
                rated.append(split._replace(gain=split.score, score=ratio * (split.score >= average - tolerance)))
    return rated


CONFIDENCE = 0.25
_Z = NormalDist().inv_cdf(1 - CONFIDENCE)
_MARGIN = 0.1  # errors that a subtree must save


def prune_by_errors(model: Model) -> Model:
    class_weights = model.target.class_weights or (1.0,) * len(model.target.classes)
    # Weights are read as rows. Where they average below 1 they are only relative, and are scaled up to the rows.
    scale = max(model.root.weight, model.root.rows) / model.mass(model.root)
    errors: dict[int, float] = {}
    estimated: dict[int, float] = {}
    kept = set()
    for node in reversed(model.nodes):
        cases = model.mass(node) * scale
        right = max(share * w for share, w in zip(node.counted, class_weights, strict=True)) * node.weight * scale
        wrong = max(cases - right, 0.0)
        errors[node.id] = sum(errors[child] for child in node.children) if node.split else wrong
        estimated[node.id] = pessimistic_errors(cases, wrong)
        below = sum(estimated[child] for child in node.children)
        if node.origin or (node.split and errors[node.id] < wrong - 1e-3 and below + _MARGIN < estimated[node.id]):
            kept.add(node.id)
            estimated[node.id] = below
    return keep_splits(model, kept)


def pessimistic_errors(cases: float, wrong: float) -> float:
    """The upper confidence limit on the errors among `cases`, with the continuity correction."""
    if not cases:
        return 0.0
    if wrong < 1:  # the normal approximation fails here, so interpolate from the exact limit for no errors
        none_wrong: float = cases * (1 - CONFIDENCE ** (1 / cases))
        return none_wrong + wrong * (pessimistic_errors(cases, 1) - none_wrong)
    if wrong + 0.5 >= cases:
        return max(cases, wrong)
    rate, spread = (wrong + 0.5) / cases, _Z * _Z / cases
    upper = rate + spread / 2 + _Z * math.sqrt((rate * (1 - rate) + spread / 4) / cases)
    return cases * upper / (1 + spread)
