"""Look inside the bins that matter, so that a cut lands where the exact search would put it.

Those are the two bins beside a winning cut and, where the cut above has left a node within one bin, that bin.
Their rows in the count matrix are replaced by a row for each real value, and the same search runs again.
"""

from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.learn.count.counts import Counter
from pltree.learn.encode.codebook import MISSING
from pltree.learn.encode.statistics import Statistics
from pltree.learn.queries import in_batches, is_run_start, look_up, run, spread, to_index
from pltree.learn.rows.store import Shard, Store
from pltree.learn.search.candidates import MISSING_OR_NOT, Candidates
from pltree.learn.search.search import Search
from pltree.learn.search.splits import INSIDE
from pltree.learn.search.windows import rows_in_windows

_CODE = pl.col("code")


@dataclass(frozen=True)
class Sharpener:
    store: Store
    search: Search
    counter: Counter

    def sharpen(self, winners: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The winners after a second look, with the `INSIDE` columns, and their branches."""
        search, nodes = self.search, self.search.totals
        cut_above = nodes.with_row_index("node").filter("open", look_up(self._binned, "parent_feature"))
        pairs = pl.concat(
            [winners["pair"], cut_above["node"].cast(pl.Int64) * len(self._binned) + cut_above["parent_feature"]]
        )
        if not len(pairs):
            return winners, pl.DataFrame()
        matrix = self.counter.again(pairs, nodes)
        windows = self._windows(matrix, winners.filter(~pl.col("middle")) if "middle" in winners else winners)
        unchanged = winners.join(windows, on="pair", how="anti")
        options, branches = [unchanged], [search.branches(matrix, unchanged)] if unchanged.height else []
        cells = self.counter.budget.counted_cells(len(search.rules.statistics.names), int(nodes["rows"].sum()))
        # A node may have a window of each kind, and the shards take one for each node at a time.
        for turn in windows.with_columns(turn=pl.int_range(pl.len()).over("node")).partition_by("turn"):
            for batch in in_batches(turn, pl.col("rows"), cells):
                opened = self._opened(matrix, batch)
                found, sides = self._in_bins(opened, search.all_options([opened]))
                # A sharper cut is no worse than the one it replaces, whatever lookahead added to that one's merit.
                found = found.join(winners.select("pair", before="merit"), on="pair", how="left")
                options.append(found.with_columns(merit=pl.max_horizontal("merit", "before")).drop("before"))
                branches.append(sides)
        if not branches:
            return winners, pl.DataFrame()
        chosen = search.winners(pl.concat(options, how="diagonal"))
        sides = pl.concat(branches).join(chosen, on="pair", how="semi", maintain_order="left")
        return chosen, sides.sort("node", maintain_order=True)

    @property
    def _binned(self) -> pl.Series:
        return self.search.rules.features["sharpened"]

    def _windows(self, matrix: pl.DataFrame, winners: pl.DataFrame) -> pl.DataFrame:
        rows = matrix.lazy().with_columns(feature=pl.col("pair") % len(self._binned))
        rows = rows.filter(look_up(self._binned, "feature"), _CODE != MISSING)
        rows = rows.join(winners.lazy().select("pair", "choice"), on="pair", how="left", maintain_order="left")
        cut = pl.when(pl.col("choice") != MISSING_OR_NOT).then(pl.col("choice") // 2)
        beside = (_CODE == cut) | ((_CODE.shift() == cut) & ~is_run_start("pair"))
        rows = rows.filter(beside.fill_null(False) | (pl.len().over("pair") == 1))
        size = self.search.rules.statistics.rows().sum()
        windows = rows.group_by("pair", "node", "feature").agg(low=_CODE.min(), high=_CODE.max(), rows=size)
        return run(windows.sort("pair"))

    def _opened(self, matrix: pl.DataFrame, windows: pl.DataFrame) -> pl.DataFrame:
        """The windows' matrices with a row for each `value` in them. `code` is renumbered, and `bin` is the old one."""
        statistics, nodes = self.search.rules.statistics, self.search.totals.height
        counts = list(self.store.ask(partial(_count_values, windows=windows, nodes=nodes, statistics=statistics)))
        cell = ["pair", "code", "value"]
        tally = run(pl.concat(counts).lazy().group_by(*cell, "label").sum().sort(*cell, "label"))
        tally = tally.with_columns(cell=(is_run_start("pair") | is_run_start("value")).cum_sum().cast(pl.Int64))
        wide = statistics.widen(tally.with_columns(key=pl.col("cell") * statistics.labels + pl.col("label")))
        inside = tally.filter(is_run_start("cell")).select(cell).hstack(wide.select(statistics.names))
        outside = matrix.join(windows.select("pair", "low", "high"), on="pair").filter(~_CODE.is_between("low", "high"))
        rows = pl.concat([inside, outside.select("pair", "code", *statistics.names)], how="diagonal")
        return rows.sort("pair", "code", maintain_order=True).with_columns(
            bin="code",
            code=pl.when(_CODE == MISSING).then(MISSING).otherwise(pl.int_range(1, pl.len() + 1)),
            node=to_index(pl.col("pair") // len(self._binned)),
        )

    def _in_bins(self, fine: pl.DataFrame, options: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Options on opened matrices, told in terms of bins and values again."""
        sides = fine.join(options.select("pair", "choice"), on="pair", maintain_order="left")
        sides = sides.with_columns(branch=Candidates.threshold_branch())
        steps = sides.with_columns(below=pl.col("value").shift(), above="value", low=pl.col("bin").shift(), high="bin")
        steps = steps.filter(_CODE == pl.col("choice") // 2 + 1, pl.col("above").is_not_null())
        names = self.search.rules.statistics.names
        by_bin = sides.group_by("pair", "node", pl.col("bin").alias("code"), "branch", maintain_order=True)
        return options.join(steps.select("pair", *INSIDE), on="pair", how="left"), by_bin.agg(pl.col(names).sum())


def _count_values(shard: Shard, windows: pl.DataFrame, nodes: int, statistics: Statistics) -> pl.DataFrame:
    near = rows_in_windows(shard, run(shard.places), windows, nodes).filter(~pl.col("held"))
    rows = near.hstack(run(shard.outcomes)[near["row"]]).lazy()
    label = pl.col("label") if statistics.classes else pl.repeat(0, pl.len())
    cells = rows.group_by(
        _CODE.cast(pl.Int64),
        "value",
        pair=look_up(spread(nodes, windows["node"], windows["pair"]), "node"),
        label=label.cast(pl.Int64),
    )
    return run(cells.agg(pl.len().cast(pl.Int64).alias("rows"), pl.col(statistics.summands).sum()), near.height)
