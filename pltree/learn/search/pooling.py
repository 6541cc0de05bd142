"""Regroup the categories that have too few rows in a node to stand alone."""

import polars as pl

from pltree.learn.counts import add_runs, added_up, in_order
from pltree.learn.queries import run
from pltree.learn.search.batch import Batch

RARE_ROWS = 5


def is_rare(bins: pl.DataFrame, batch: Batch) -> pl.Series:
    """Placed one by one, each such value would go where its own luck points."""
    is_value = batch.of_features("pooled", bins) & ~batch.of_features("missing", bins)
    return is_value & (batch.plan.evidence_of(bins) < RARE_ROWS)


def regrouped(counts: pl.DataFrame, bins: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    """The `bins` of the `counts`, once rare values share their feature's last bin, and values that are too small for
    a branch of a multiway split have joined the heaviest."""
    plan, slots = batch.plan, bins["cell"]
    layout = plan.layout
    if not (layout.any("pooled") or layout.any("joined")):
        return bins
    if layout.any("pooled"):
        last = bins["node"] * plan.layout.size + batch.of_features("pool", bins)
        slots = last.zip_with(is_rare(bins, batch), slots)
    if layout.any("joined"):
        is_small = batch.of_features("joined", bins) & (bins["rows"] < plan.settings.min_leaf_rows)
        weight = pl.col(plan.outcomes.weight).cast(pl.Float64) * ~pl.col("small")
        heaviest = pl.col("cell").get(weight.arg_max()).over("pair")
        slots = run(bins.lazy().with_columns(small=is_small).select(heaviest)).to_series().zip_with(is_small, slots)
    if (slots == bins["cell"]).all():
        return bins
    cells, labels = slots, plan.outcomes.labels
    if labels > 1:
        cells = slots[(counts["cell"] // labels).rle_id()] * labels + counts["cell"] % labels
    moves = cells != counts["cell"]
    moved = in_order(counts.with_columns(cell=cells).filter(moves))
    return batch.bins_of(added_up([counts.filter(~moves), add_runs(moved, "cell")]))
