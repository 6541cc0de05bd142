"""Open bins: put in each one's place a bin for each of its values, or for each of its equal parts."""

from functools import reduce

import polars as pl

from pltree.learn.accelerate.histograms import plus, sparse
from pltree.learn.counts import add_runs, by_bin
from pltree.learn.queries import (
    chained,
    divided,
    filled,
    frame_of,
    gathered,
    joined,
    marked,
    positions,
    replaced,
    run,
    stable_order,
    starts_run,
)
from pltree.learn.search.batch import Batch
from pltree.learn.search.bin_rows import PARTS, BinRows
from pltree.learn.store.rows import Rows


def opened(
    bins: pl.DataFrame, places: pl.Series, rows: Rows, batch: Batch, divide: bool, in_parts: bool
) -> pl.DataFrame:
    """The `bins` of the pairs that are concerned, with those at the `places` replaced by their values or parts.

    `divide` asks for parts, and `in_parts` says that the bins at the `places` are parts already.
    """
    question, outcomes = BinRows.of(gathered(bins, places), batch, divide, in_parts), batch.plan.outcomes
    counts = _by_part(rows, question, bins["value"].dtype) if divide else _by_value(rows, question)
    if outcomes.labels > 1:
        number = (starts_run(counts["opened"]) | starts_run(counts["value"])).cum_sum().alias("number")
        counts = run(by_bin(counts.hstack([number]), "number", outcomes, "opened", "value"))
    flags = frame_of(coarse=filled(counts.height, divide, pl.Boolean), fresh=filled(counts.height, True, pl.Boolean))
    return _spliced(bins, places, counts.hstack(flags), batch)


def _by_value(rows: Rows, question: BinRows) -> pl.DataFrame:
    """A count matrix by `opened`, `value` and any `label`, in that order."""
    keys = ["opened", "value", *["label"] * (question.labels > 1)]
    return add_runs(run(joined(list(rows.ask(question))).lazy().sort(keys, multithreaded=False)), *keys)


def _by_part(rows: Rows, question: BinRows, dtype: pl.DataType) -> pl.DataFrame:
    """Likewise, with each part's number as its `value`."""
    cell, *sums = sparse(reduce(plus, rows.ask(question)).get_columns())
    if question.labels > 1:
        cell, label = divided(cell, question.labels, "cell", "label")
        sums.append(label)
    number, part = divided(cell, PARTS, "opened", "value")
    return frame_of(number, part.cast(dtype), *sums)


def _spliced(bins: pl.DataFrame, places: pl.Series, finer: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    """Each of the `finer` bins takes the columns that it lacks, and its place, from the bin that was `opened`."""
    is_concerned = marked(batch.pairs, bins["pair"][places])[bins["pair"]]
    kept, origins = positions(is_concerned & ~marked(bins.height, places)), places[finer["opened"]]
    old = replaced(gathered(bins, kept), "fresh", filled(len(kept), False, pl.Boolean))
    new = frame_of(*(finer[column.name] if column.name in finer else column[origins] for column in bins))
    return gathered(joined([old, new]), stable_order(chained([kept, origins])))
