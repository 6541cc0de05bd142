"""Judge a node's best few splits by the best splits below them too."""

from collections.abc import Iterable

import polars as pl

from pltree.learn.queries import run
from pltree.learn.search.search import Search

FEWEST_FEATURES, MOST_FEATURES = 3, 16  # tried in each node
TRIAL_CELLS = 20_000_000  # rows times features that a level's trials may count, if that allows more than the fewest
# A gain now is worth a little more than the same gain a level down, or a useless split before a perfect one would tie.
DISCOUNT = 0.95


def shortlist(search: Search, matrices: Iterable[pl.DataFrame], *, rescue: bool = False) -> list[pl.DataFrame]:
    """The options to try: each node's best, then each node's second best, and so on.

    Cuts through the `middle` of a feature are tried too. Where two features only matter together, the best cut
    of either is a fluke near one end. A `rescue` looks for just such a pair.
    """
    found = []

    def noting_middles(matrix: pl.DataFrame) -> pl.DataFrame:
        found.append(search.middle_options(matrix))
        return matrix

    best = search.all_options(map(noting_middles, matrices)).with_columns(middle=False)
    cells = int(search.totals.filter("open")["rows"].sum()) * search.rules.features.height
    affordable = min(max(TRIAL_CELLS // (2 * cells), FEWEST_FEATURES), MOST_FEATURES)
    greedy = _top(best, 1 if rescue else affordable)
    # C4.5's corrections are defined for a feature's best cut only.
    middles = pl.concat(found).with_columns(middle=True).filter(not search.rules.c45_gain)
    even = pl.concat([middles, best.join(middles, on="pair", how="anti")])
    others = _top(even.join(greedy, on=["pair", "choice"], how="anti"), MOST_FEATURES if rescue else affordable)
    return [trial for options in (greedy, others) for trial in options.partition_by("rank", include_key=False)]


def _top(options: pl.DataFrame, count: int) -> pl.DataFrame:
    ranked = options.sort("node", "merit", "feature", descending=[False, True, False])
    return ranked.with_columns(rank=pl.int_range(pl.len()).over("node")).filter(pl.col("rank") < count)


def with_future(
    options: pl.DataFrame, parents: pl.DataFrame, children: pl.DataFrame, below: pl.DataFrame
) -> pl.DataFrame:
    """Add to each option's merit that of the best splits `below` its children, by their share of its mass."""
    best = below.lazy().select("node", future=pl.col("merit").clip(lower_bound=0.0))
    rows = children.lazy().with_row_index("node").join(best, on="node", maintain_order="left")
    rows = rows.join(parents.lazy().select(whole="mass").with_row_index("parent"), on="parent", maintain_order="left")
    future = rows.group_by(node="parent").agg(future=pl.col("future") * pl.col("mass") / pl.col("whole"))
    rows = options.lazy().join(future, on="node", how="left")
    return run(
        rows.with_columns(pl.col("merit") + DISCOUNT * pl.col("future").list.sum().fill_null(0.0)).drop("future")
    )
