"""The runs of ordered features: their bins, rising. A cut after a bin is a threshold."""

from typing import NamedTuple

import polars as pl

from pltree.learn.queries import filled, indices, marked
from pltree.learn.search.batch import Batch


class Order(NamedTuple):
    """Some runs, with an element for each of their steps."""

    place: pl.Series  # of the bin that the step moves to the left, among the `bins`
    run: pl.Series  # a number that differs between neighbouring runs
    is_cut: pl.Series  # whether the split after it is a candidate
    missing_right: pl.Series  # whether its run leaves the missing values on the right


def order_of(place: pl.Series, run: pl.Series, is_cut: pl.Series | None = None, missing_right: bool = False) -> Order:
    is_cut = filled(len(place), True, pl.Boolean) if is_cut is None else is_cut
    return Order(place, run, is_cut, filled(len(place), missing_right, pl.Boolean))


def threshold_orders(bins: pl.DataFrame, batch: Batch, place: pl.Series | None = None) -> list[Order]:
    """Missing values have the first bin, so the running sums put them on the left.

    A second run without that bin leaves them on the right. Its last cut asks "missing or not".
    Nominal features take part if `place` puts their bins in an order.
    """
    layout, pair, has_nominal = batch.plan.layout, bins["pair"], place is not None
    place = indices(bins.height) if place is None else place
    if layout.any("multiway") or (layout.any("subsets") and not has_nominal):
        ordered = batch.of_features("ordered", bins)
        place, pair = place.filter(ordered), pair.filter(ordered)
    if not layout.any("ordered", "has_missing"):
        return [order_of(place, pair)]
    is_value = ~layout.bins["ordered_missing"][bins["bin"][place]]
    again = is_value & marked(batch.pairs, pair.filter(~is_value))[pair]
    return [order_of(place, pair, is_value), order_of(place.filter(again), pair.filter(again), missing_right=True)]
