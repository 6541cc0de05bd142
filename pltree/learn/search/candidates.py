"""Every way to send a node's codes down two branches, each with the counts of its left side.

All of them are running sums. A candidate is named by an integer `choice`, and the lowest wins a tie.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pltree.learn.encode.codebook import MISSING
from pltree.learn.encode.statistics import Statistics
from pltree.learn.queries import in_batches, is_run_end, is_run_start, look_up, run

MAX_VALUES_FOR_ALL_SUBSETS = 12
MAX_ORDERINGS = 8
MISSING_OR_NOT = 2**62
_CODES = 2**32

_CODE, _CHOICE = pl.col("code"), pl.col("choice")


@dataclass(frozen=True)
class Candidates:
    statistics: Statistics
    totals: pl.DataFrame  # of each node
    prior_rows: float = 0.0  # a value's rate is drawn towards the node's by this many rows before it is ranked

    def thresholds(self, matrix: pl.DataFrame, *, at_class_changes: bool = False) -> pl.LazyFrame:
        """A cut after each code. `choice` is twice that code, plus 1 if missing values go right.

        `at_class_changes` leaves out the cuts between two codes that hold one and the same class.
        """
        is_cut = ~pl.col("last")
        if at_class_changes:
            holds = [pl.col(f"class{label}") > 0 for label in range(self.statistics.classes)]
            classes_nearby = pl.sum_horizontal((has | has.shift(-1)).cast(pl.UInt16) for has in holds)
            is_cut &= (classes_nearby > 1) | (_CODE == MISSING)
        if not (matrix["code"] == MISSING).any():
            return self._finished(self._running(matrix.lazy()).filter(is_cut), _CODE * 2)
        # Missing has the lowest code, so the running sums put it on the left.
        choice = pl.when(_CODE == MISSING).then(MISSING_OR_NOT).otherwise(_CODE * 2)
        missing_left = self._finished(self._running(matrix.lazy()).filter(is_cut), choice)
        has_missing = pl.when(is_run_start("pair")).then(_CODE == MISSING).forward_fill()
        lefts = pl.col([f"left_{name}" for name in self.statistics.names])
        cuts = self._running(matrix.filter(has_missing).lazy())
        cuts = cuts.with_columns(lefts - pl.when(_CODE == MISSING).then(lefts).forward_fill())
        return pl.concat([missing_left, self._finished(cuts.filter(is_cut & (_CODE != MISSING)), _CODE * 2 + 1)])

    @staticmethod
    def threshold_branch() -> pl.Expr:
        """The branch of each matrix row under its pair's `choice`."""
        is_missing = _CODE == MISSING
        by_cut = pl.when(is_missing).then(_CHOICE % 2 == 1).otherwise(_CODE > _CHOICE // 2)
        return pl.when(_CHOICE == MISSING_OR_NOT).then(is_missing).otherwise(by_cut).cast(pl.Int64)

    def with_right(self, cuts: pl.LazyFrame) -> pl.LazyFrame:
        return cuts.with_columns(
            (look_up(self.totals[name], "node") - pl.col(f"left_{name}")).alias(f"right_{name}")
            for name in self.statistics.names
        )

    def around_each(self, matrix: pl.DataFrame) -> pl.LazyFrame:
        """For each code, the counts of the values below it (left) and above it (right). Missing ones are in neither."""
        rows, names = self._running(matrix.lazy()), self.statistics.names
        at_end = [pl.when("last").then(0).otherwise(f"right_{name}").alias(f"right_{name}") for name in names]
        below = []
        for name in names:
            missing = pl.when(is_run_start("pair")).then(pl.col(name) * (_CODE == MISSING)).forward_fill()
            so_far = look_up(self.totals[name], "node") - pl.col(f"right_{name}")
            below.append((so_far - pl.col(name) - missing).alias(f"left_{name}"))
        return self.with_right(rows).with_columns(at_end).with_columns(below).filter(_CODE != MISSING)

    def subsets(self, matrix: pl.DataFrame, batch_cells: int) -> Iterator[pl.LazyFrame]:
        """Subsets of categories, missing being one more. Each frame holds all the candidates of its pairs.

        With two classes or a mean, the best subset is a prefix of the values in order of rate. With more classes,
        few values have all their subsets tried, and many are ordered by the rate of each of the largest classes.
        """
        if self.statistics.classes <= 2:
            yield self._prefixes(matrix, 0)
            return
        classes = look_up(self.totals["classes"], "node")
        is_few = (pl.len().over("pair") <= MAX_VALUES_FOR_ALL_SUBSETS) & (classes > 2)
        for (few,), part in matrix.with_columns(few=is_few).partition_by("few", as_dict=True).items():
            if few:
                yield from self._all_subsets(part, batch_cells)
            else:
                orderings = [part, *(part.filter(classes > max(rank, 2)) for rank in range(1, MAX_ORDERINGS))]
                yield pl.concat(self._prefixes(rows, rank) for rank, rows in enumerate(orderings) if rows.height)

    def subset_branches(self, matrix: pl.DataFrame) -> pl.DataFrame:
        """The matrix with each row's `branch` under its pair's `choice`. The lowest value takes the first."""
        ordered = self._by_rate(matrix, _CHOICE.clip(lower_bound=0) // _CODES)
        position = pl.int_range(pl.len())
        in_prefix = position <= position.filter(_CODE == _CHOICE % _CODES).first()
        in_mask = -_CHOICE // pl.lit(2, pl.Int64).pow(position.clip(upper_bound=MAX_VALUES_FOR_ALL_SUBSETS)) % 2 == 1
        sides = ordered.with_columns(side=in_prefix.over("pair")).sort("pair", "code")
        sides = sides.with_columns(side=pl.when(_CHOICE < 0).then(in_mask.over("pair")).otherwise("side"))
        first_side = pl.col("side").filter(_CODE != MISSING).first().over("pair")
        return run(sides.with_columns(branch=(pl.col("side") != first_side).cast(pl.Int64)))

    def _running(self, matrix: pl.LazyFrame) -> pl.LazyFrame:
        """Add the sums so far in each pair. Taking the node's total off at a pair's end restarts them at zero."""
        return matrix.with_columns(last=is_run_end("pair")).with_columns(
            (pl.col(name) - look_up(self.totals[name], "node") * pl.col("last")).cum_sum().alias(f"left_{name}")
            for name in self.statistics.names
        )

    def _finished(self, cuts: pl.LazyFrame, choice: pl.Expr) -> pl.LazyFrame:
        lefts = [f"left_{name}" for name in self.statistics.names]
        return cuts.select("pair", "node", *lefts, choice=choice.cast(pl.Int64))

    def _prefixes(self, matrix: pl.DataFrame, rank: int) -> pl.LazyFrame:
        """`choice` tells which ordering, and the prefix's last code."""
        cuts = self._running(self._by_rate(matrix, pl.lit(rank))).filter(~pl.col("last"))
        return self._finished(cuts, _CODE + rank * _CODES)

    def _by_rate(self, matrix: pl.DataFrame, rank: pl.Expr) -> pl.LazyFrame:
        """Sort each pair by the mean, or by the share of the node's largest class (rank 0), second largest..."""
        rows, means = self.statistics.with_means(matrix.lazy(), ""), self.statistics.means()
        if self.statistics.classes <= 2:
            rate, node_rate = means[0], look_up(self.totals["mean0"], "node")
        else:
            shares = pl.concat_arr(means).arr.to_list()
            largest = pl.element().arg_sort(descending=True)
            ranked = self.totals.select(shares=shares, labels=shares.list.eval(largest)).explode("shares", "labels")
            first = pl.col("node").cast(pl.Int64) * self.statistics.classes
            label = look_up(ranked["labels"], first + rank)
            rate, node_rate = shares.list.get(label), look_up(ranked["shares"], first + label)
        if self.prior_rows:
            rate = (rate - node_rate) * self.statistics.rows() / (self.statistics.rows() + self.prior_rows)
        return rows.with_columns(rate=rate).sort("pair", "rate", "code").select(matrix.columns)

    def _all_subsets(self, matrix: pl.DataFrame, batch_cells: int) -> Iterator[pl.LazyFrame]:
        """Walk a Gray code, which adds or removes one value a step. `choice` is minus the subset's bit mask.

        A pair's last value stays on the right. The last step empties the subset, so the sums restart at zero.
        """
        pairs = matrix.with_row_index("start").filter(is_run_start("pair")).select("pair", "node", "start")
        values = pl.col("start").shift(-1, fill_value=matrix.height) - pl.col("start")
        pairs = pairs.with_columns(steps=pl.lit(2, pl.Int64).pow(values - 1)).filter(pl.col("steps") > 1)
        step, last = pl.col("step"), pl.col("step") == pl.col("steps")
        toggled = pl.col("start") + step.bitwise_trailing_zeros() - last
        sign = pl.when(last | (step & (step & -step) * 2 != 0)).then(-1).otherwise(1)
        for batch in in_batches(pairs, pl.col("steps"), batch_cells):
            walk = batch.lazy().with_columns(step=pl.int_ranges(1, pl.col("steps") + 1)).explode("step")
            walk = walk.with_columns(toggled=toggled, sign=sign).with_columns(
                (look_up(matrix[name], "toggled") * pl.col("sign")).cum_sum().alias(f"left_{name}")
                for name in self.statistics.names
            )
            yield self._finished(walk.filter(~last), -(step ^ (step // 2)))
