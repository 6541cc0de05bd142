"""What the rows of each node add up to: in the builder's integers, and as the statistics that users see."""

from collections.abc import Iterable
from functools import partial

import polars as pl
from polars import col

from pltree.learn.criteria import TINY, ForAmounts, ForClasses, Tweedie, total
from pltree.learn.grow.counts import side_by_side
from pltree.learn.prepare.response import Response
from pltree.learn.queries import collected
from pltree.learn.store.rows import Rows, Shard


def node_totals(rows: Rows, count: int, response: Response) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row for each of so many nodes: first of their training rows, and then of their held-out rows.

    It has the columns of a count matrix, and these:

        loss              of the node as a leaf
        is_pure           whether all its rows have one target
        effective_rows    how many independent rows it is worth
        nat               the gain that amounts to one nat of log-likelihood
        mean, lowest      for amounts, as users see them
        dispersion        for a rate
    """
    criterion, node = response.criterion, response.side()
    sums = _merged(rows.ask(partial(_sums, count=count, response=response)))
    slots = pl.LazyFrame().select(slot=pl.int_range(2 * count * response.labels, dtype=pl.UInt32))
    totals = slots.join(sums, on="slot", how="left", maintain_order="left").fill_null(0)
    if response.labels > 1:
        totals = side_by_side(collected(totals.drop("slot")), response.labels, response).lazy().with_row_index("slot")
    totals = totals.with_columns(effective_rows=_effective_rows(response))
    if isinstance(criterion, ForClasses):
        largest = pl.max_horizontal(
            *response.sums, *([col(response.weight) - col("sum")] if response.labels == 1 else [])
        )
        totals = totals.with_columns(loss=criterion.loss(node).abs(), is_pure=largest == col(response.weight))
    else:
        totals = _with_loss(totals, rows, count, response)
    nat = (
        col("dispersion") if isinstance(criterion, Tweedie) else criterion.nat(node, col("loss"), col("effective_rows"))
    )
    found = collected(totals.with_columns(nat=nat.fill_nan(0.0)).drop("slot"))
    return found.head(count), found.tail(count)


def statistics(totals: pl.DataFrame, response: Response) -> pl.DataFrame:
    """As a model's nodes have them: in users' units, and with class weights only in the `impurity` and the `nat`."""
    node, query = response.side(), totals.lazy()
    weight, counted = response.true_weight(node.weight), [col("mean")]
    if len(response.classes):
        classes = {f"true {at}": own for at, own in enumerate(response.true_classes())}
        query, weight = query.with_columns(**classes), total(map(col, classes))
        counted = [col(name) / col("true_weight") for name in classes]
    dispersion = pl.lit(1.0)
    if isinstance(response.criterion, Tweedie):
        dispersion = response.true_weight(response.true_loss(col("dispersion")))
    query = query.with_columns(true_weight=weight).select(
        "rows",
        "effective_rows",
        weight="true_weight",
        counted=pl.concat_arr(share.fill_nan(0.0) for share in counted),
        impurity=response.true_loss(col("loss") / (node.weight + TINY)),
        nat=response.true_loss(col("nat") / (node.weight + TINY)),
        dispersion=dispersion,
    )
    return collected(query)


def _slots(shard: Shard, count: int) -> pl.LazyFrame:
    """A node's held-out rows are added up apart from its training rows."""
    slot = col("node") + col("held").cast(pl.UInt32) * count if shard.rows["held"].any() else col("node").set_sorted()
    return shard.rows.lazy().with_columns(slot=slot)


def _sums(shard: Shard, count: int, response: Response) -> pl.DataFrame:
    aggregates = [pl.len().cast(pl.Int64).alias("rows"), *(col(name).sum() for name in response.summands)]
    if response.classes.is_empty():
        aggregates += col("amount").min().alias("lowest"), col("amount").max().alias("highest")
    rows = _slots(shard, count)
    if response.labels > 1:
        rows = rows.with_columns(col("slot") + col("label") * (2 * count))
    if response.training.weight_type in ("frequency", "sampling") and response.training.weight is not None:
        rows = rows.with_columns(cases=_fixed(col("cases"), 64), squared_cases=_fixed(col("cases") ** 2, 64))
        aggregates.append(col("cases", "squared_cases").sum())
    return collected(rows.group_by("slot").agg(aggregates))


def _merged(answers: Iterable[pl.DataFrame]) -> pl.LazyFrame:
    first, *others = answers
    if not others:
        return first.lazy()
    ends = [col("lowest").min(), col("highest").max()] if "lowest" in first else []
    return pl.concat([first, *others]).lazy().group_by("slot").agg(pl.exclude("lowest", "highest").sum(), *ends)


def _fixed(number: pl.Expr, bits: int) -> pl.Expr:
    return (number * 2.0**bits).cast(pl.Int128, wrap_numerical=True)


def _effective_rows(response: Response) -> pl.Expr:
    training, cases = response.training, col("cases").cast(pl.Float64) / 2.0**64
    if response.are_cells:  # each cell is worth its expected events
        return response.true_weight(col("weight")) * response.overall_mean
    if training.weights_are_counts:
        return (cases * training.mean_weight).round()
    if training.weight_type == "sampling" and training.weight is not None:  # Kish's count
        kish = cases**2 / (col("squared_cases").cast(pl.Float64) / 2.0**64)
        return kish.fill_nan(0.0).clip(upper_bound=col("rows")) / response.copies
    return col("rows") / response.copies


def _with_loss(sums: pl.LazyFrame, rows: Rows, count: int, response: Response) -> pl.LazyFrame:
    """A second pass over the amounts, around each node's own mean and on its own scale, so that no digits cancel."""
    criterion, node, zoom = response.criterion, response.side(), response.zoom
    assert isinstance(criterion, ForAmounts)
    totals = sums.with_columns(
        mean=(node.mean / zoom + response.centre).clip("lowest", "highest"), is_pure=col("lowest") == col("highest")
    )
    peak = pl.max_horizontal(criterion.row_loss(col(end) * zoom, col("mean") * zoom) for end in ("lowest", "highest"))
    found = collected(totals.with_columns(most_loss=peak * node.weight + TINY, node_weight=node.weight))
    scales = found.select("mean", "most_loss", "node_weight", "highest")
    shares = _merged(rows.ask(partial(_loss_shares, count=count, scales=scales, response=response)))
    totals = found.lazy().join(shares, on="slot", how="left", maintain_order="left").fill_null(0)
    totals = totals.with_columns(
        loss=(col("loss").cast(pl.Float64) / 2.0**61 * col("most_loss")).clip(0) * ~col("is_pure")
    )
    if isinstance(criterion, Tweedie):
        totals = totals.with_columns(dispersion=_dispersion(response, criterion.power))
    return totals.drop("most_loss", "node_weight", "highest", "scatter", strict=False)


def _loss_shares(shard: Shard, count: int, scales: pl.DataFrame, response: Response) -> pl.DataFrame:
    criterion, zoom, training = response.criterion, response.zoom, response.training
    assert isinstance(criterion, ForAmounts)
    weight = col("weight").cast(pl.Float64) if response.is_weighted else pl.lit(1.0)
    loss = criterion.row_loss(col("amount") * zoom, col("mean") * zoom) * weight / col("most_loss")
    terms = {"loss": (loss * 2.0**61).cast(pl.Int64, wrap_numerical=True)}
    if isinstance(criterion, Tweedie):
        scatter = ((col("amount") - col("mean")) / (col("highest") + TINY) * weight / col("node_weight")) ** 2
        if training.weights_are_counts:  # such a row is many smaller ones
            scatter /= col("cases") * training.mean_weight
        terms["scatter"] = _fixed(scatter, 110)
    else:
        scales = scales.drop("node_weight", "highest")
    rows = _slots(shard, count).with_columns(pl.lit(own).gather("slot") for own in scales).select("slot", **terms)
    return collected(rows.group_by("slot").sum())


def _dispersion(response: Response, power: float) -> pl.Expr:
    """The variance of the node's mean, by its own rows' errors, over what the criterion's law would give."""
    weight, zoom = response.side().weight, response.zoom
    least = response.least_dispersion * zoom / response.weight_unit[0] / response.weight_unit[1]
    if response.are_cells:  # cells' totals do not show how rows vary
        return pl.lit(least)
    variance = col("scatter").cast(pl.Float64) / 2.0**110 * (col("highest") * zoom) ** 2 * response.copies
    unbiased = col("effective_rows") / (col("effective_rows") - 1).clip(1)
    return (variance * unbiased * weight / ((col("mean") * zoom) ** power + TINY)).clip(least)
