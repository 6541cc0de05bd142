"""The runs of nominal features, whose prefixes are the subsets worth trying. Missing is one more category.

With two classes or a mean, the best subset is a prefix of the values in order of rate (Breiman et al., 1984). With more
classes, few values have all their subsets tried, and many are ordered by the rate of each of the largest classes.
"""

import polars as pl

from pltree.learn.queries import (
    ends_run,
    frame_of,
    gathered,
    indices,
    marked,
    positions,
    quotient,
    run,
    starts_run,
    table_of,
)
from pltree.learn.search.batch import Batch
from pltree.learn.search.subsets import MOST_ORDERINGS, WORTH_GROUPING, chain_table
from pltree.learn.search.thresholds import Order, order_of, threshold_orders

PRIOR_ROWS = 5  # the default ranks a value as if it had so many more rows at the node's own rate
_BY_RATE = [pl.col("run"), pl.col("rate"), pl.col("place")]


def all_orders(bins: pl.DataFrame, batch: Batch) -> list[Order]:
    """Of the ordered features, and of those that are split into subsets."""
    if not batch.plan.layout.any("subsets"):
        return threshold_orders(bins, batch)
    place = positions(batch.of_features("subsets", bins))
    if batch.plan.outcomes.labels > 1:
        return threshold_orders(bins, batch) + _many_class_orders(place, bins, batch)
    pair, node, total = (bins[name][place] for name in ("pair", "node", "sum"))
    by_rate, _ = _by_rate(place, pair, total, batch.nodes["mean"][node], bins, batch)
    return threshold_orders(bins, batch, indices(bins.height).scatter(place, by_rate))


def _many_class_orders(place: pl.Series, bins: pl.DataFrame, batch: Batch) -> list[Order]:
    pair = bins["pair"][place]
    first, last = place.filter(starts_run(pair)), place.filter(ends_run(pair))
    has_many_classes = batch.nodes["classes"][bins["node"][first]] > 2
    values = last - first + 1
    is_few = (values <= batch.plan.most_for_all_subsets) & (has_many_classes | (values <= 5))
    is_grouped = is_few & (values >= WORTH_GROUPING) & (not batch.plan.rules.limits_rows)
    is_plain = is_few & ~is_grouped

    def places_of(is_wanted: pl.Series) -> pl.Series:
        return place.filter(marked(batch.pairs, bins["pair"][first.filter(is_wanted)])[pair])

    orders = [_all_subsets(first.filter(is_plain), values.filter(is_plain))]
    if is_grouped.any():
        orders.append(_all_subsets_of_groups(places_of(is_grouped), bins))
    if not is_few.all():
        orders.append(_by_class_rates(places_of(~is_few), bins, batch))
    return orders


def _by_rate(
    place: pl.Series, runs: pl.Series, totals: pl.Series, node_rate: pl.Series, bins: pl.DataFrame, batch: Batch
) -> list[pl.Series]:
    """The places and their runs, sorted by run and then by the rate of the bin at each place."""
    plan = batch.plan
    rate = totals.cast(pl.Float64) / bins[plan.outcomes.weight][place].cast(pl.Float64)
    if plan.settings.guarded:
        evidence = plan.evidence_of(bins)[place]
        rate = (rate - node_rate) * evidence / (evidence + PRIOR_ROWS)
    rows = frame_of(place=place, run=runs, rate=rate)
    return run(rows.lazy().sort(_BY_RATE, multithreaded=False)).get_columns()[:2]


def _by_class_rates(place: pl.Series, bins: pl.DataFrame, batch: Batch) -> Order:
    """A run for each of the node's largest classes. Of two classes, the larger is enough."""
    nodes, classes, values = batch.nodes, batch.plan.outcomes.labels, gathered(bins, place)
    counts = nodes["counts"].reshape((-1,))
    by_size = pl.DataFrame(
        {"node": quotient(indices(len(counts)), classes), "count": counts, "place": indices(len(counts))}
    )
    largest = run(by_size.lazy().sort("node", "count", "place", descending=[False, True, False]))["place"]
    ranks = table_of(len(counts), largest, indices(len(counts)) % classes)

    cells = values[["node", "labels", "weights"]].with_row_index("value")
    cells = run(cells.lazy().explode("labels", "weights", empty_as_null=False))
    rank = ranks[cells["node"] * classes + cells["labels"]]
    is_large = rank < MOST_ORDERINGS
    at = (cells["value"] * MOST_ORDERINGS + rank).filter(is_large)
    weights = table_of(values.height * MOST_ORDERINGS, at, cells["weights"].filter(is_large))

    value = quotient(indices(len(weights)), MOST_ORDERINGS)
    rank = indices(len(weights)) - value * MOST_ORDERINGS
    present = nodes["classes"][values["node"]][value]
    is_tried = (rank == 0) | ((rank < present) & (present > 2))
    value, rank = value.filter(is_tried), rank.filter(is_tried)
    node, runs = values["node"][value], values["pair"][value] * MOST_ORDERINGS + rank
    node_rate = counts[largest[node * classes + rank]].cast(pl.Float64) / nodes["mass"][node]
    place, runs = _by_rate(place[value], runs, weights.filter(is_tried), node_rate, bins, batch)
    return order_of(place, runs)


def _all_subsets(first: pl.Series, values: pl.Series) -> Order:
    """For the pairs whose bins start at `first`. The last value of each stays on the right."""
    starts, chains = chain_table()
    pairs = pl.DataFrame([first.alias("first"), starts[values].alias("start"), starts[values + 1].alias("end")])
    steps = run(pairs.lazy().select_seq("first", _STEPS).explode("step", empty_as_null=False))
    chain, value = chains[steps["step"]]
    # Neighbouring pairs start at different bins, and a pair has fewer chains than 2^9.
    return order_of(steps["first"] + value, steps["first"] * 2**9 + chain)


def _all_subsets_of_groups(place: pl.Series, bins: pl.DataFrame) -> Order:
    """Values that hold only one and the same class move as a group, since the gain is convex in their weight
    on the left. Only a limit on a branch's rows could part them.

    In a small node most values are such, which leaves a few dozen subsets of thousands.
    """
    values = frame_of(bins["pair"][place], bins["labels"][place], place=place)
    pair, place, leader = run(values.lazy().select_seq(_WITH_LEADERS).sort("leader", "place", multithreaded=False))
    starts, ends = positions(starts_run(leader)), positions(ends_run(leader)) + 1  # of each group, among the places
    first, last = positions(starts_run(pair[starts])), positions(ends_run(pair[starts]))
    groups = _all_subsets(first, last - first + 1)
    members = frame_of(run=groups.run, start=starts[groups.place], end=ends[groups.place])
    steps = run(members.lazy().select_seq("run", "end", _STEPS).explode("step", empty_as_null=False))
    return order_of(place[steps["step"]], steps["run"], steps["step"] + 1 == steps["end"])


_ONLY_CLASS = pl.when(pl.col("labels").list.len() == 1).then(pl.col("labels").list.first())
_FIRST_OF_CLASS = pl.col("place").min().over("pair", _ONLY_CLASS)
_WITH_LEADERS = [
    pl.col("pair"),
    pl.col("place"),
    pl.when(_ONLY_CLASS.is_null()).then("place").otherwise(_FIRST_OF_CLASS).alias("leader"),
]
_STEPS = pl.int_ranges("start", "end", dtype=pl.UInt32).alias("step")
