"""From count matrices to each feature's best split of each node, and from those to each node's winner."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal

import polars as pl

from pltree.learn.count import criteria
from pltree.learn.encode.codebook import MISSING
from pltree.learn.encode.statistics import Statistics, add_runs
from pltree.learn.queries import in_parallel, is_run_start, look_up, run, spread
from pltree.learn.search.candidates import Candidates
from pltree.tree.model import TIE, Criterion

Style = Literal["threshold", "subset", "multiway"]

POOLED = 2**31  # the code that a node's rare values share
RARE_ROWS = 5  # a value with fewer rows in a node is rare there
PRIOR_ROWS = 5
# Even a split that was not picked from many gains half a nat by luck alone.
BASE_CHARGE = 0.5
CLEAR_NATS = 4

_PAIR, _GAIN = pl.col("pair"), pl.col("gain")
_OPTION = {"pair": pl.Int64, "node": pl.UInt32, "choice": pl.Int64, "gain": pl.Float64, "spread": pl.Float64}
_NO_OPTIONS = pl.DataFrame(schema={**_OPTION, "merit": pl.Float64, "feature": pl.Int64})


@dataclass(frozen=True)
class SplitRules:
    criterion: Criterion
    statistics: Statistics
    # A row for each feature: its `style`, its `size` in codes, and whether a split keeps those `ordered`,
    # whether rare ones are `pooled`, and whether they are bins that get `sharpened`.
    features: pl.DataFrame
    min_leaf_rows: int
    max_branches: int
    min_gain: float
    guarded: bool  # charge a split for the number of candidates that it was picked from
    c45_gain: bool  # Quinlan's corrections to the gain ratio
    c45_rows: bool  # and his least rows for a branch
    batch_cells: int
    barred: tuple[int, ...] = ()  # features that may not win

    @cached_property
    def styles(self) -> list[Style]:
        return self.features["style"].unique(maintain_order=True).to_list()


@dataclass(frozen=True)
class Search:
    """The search in one level. An *option* is a pair's best `choice`, with its `gain` and the `merit` that ranks it."""

    rules: SplitRules
    totals: pl.DataFrame

    def options(self, matrix: pl.DataFrame) -> pl.DataFrame:
        found = [_NO_OPTIONS.drop("feature")]
        for style, rows in self._by_style(matrix):
            if style == "multiway":
                best = [self._multiway(rows)]
            elif style == "threshold":
                best = [self._best_cuts(self.candidates.thresholds(rows, at_class_changes=self._is_convex), style)]
            else:
                frames = self.candidates.subsets(rows, self.rules.batch_cells)
                best = [self._best_cuts(cuts, style) for cuts in frames]
            found += [part.with_columns(merit=_GAIN - self._charge(rows, part, style)) for part in best]
        return pl.concat(found).with_columns(feature=self._feature)

    def all_options(self, matrices: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The options that may be taken, with their final `gain` and `merit`."""
        options = pl.concat([_NO_OPTIONS, *in_parallel(self.options, matrices)])
        rows = options.lazy().filter(self._is_allowed) if self.rules.barred else options.lazy()
        if self.rules.c45_gain:
            # A tiny split has a tiny spread and so a high ratio. Asking for the average gain keeps it out.
            average = _GAIN.sort().sum().over("node") / pl.len().over("node")
            rows = rows.filter(_GAIN > self._tolerance).with_columns(enough=_GAIN >= average - self._tolerance)
            rows = rows.with_columns(gain=_GAIN / pl.col("spread")).with_columns(merit=_GAIN * pl.col("enough"))
        if self.rules.min_gain:
            rows = rows.filter(_GAIN >= self.rules.min_gain - self._tolerance)
        return run(rows.select(options.columns))

    def middle_options(self, matrix: pl.DataFrame) -> pl.DataFrame:
        """For each ordered pair, the cut nearest to halving it, as an option."""
        rows = matrix.filter(look_up(self.rules.features["style"] == "threshold", self._feature))
        cuts = self.scored(self.candidates.thresholds(rows)).with_columns(tilt=(self.branch("left_").share - 0.5).abs())
        middle = cuts.filter(pl.col("tilt") == pl.col("tilt").min().over("pair")).sort("pair", "choice")
        merit = _GAIN - self._as_gain(BASE_CHARGE * self.rules.guarded)
        options = middle.filter(is_run_start("pair")).select(*_OPTION, merit=merit, feature=self._feature)
        return run(options.filter(_GAIN >= self.rules.min_gain, self._is_allowed))

    def winners(self, options: pl.DataFrame) -> pl.DataFrame:
        """Each node's option of the highest merit, in order of node, and whether it is `clear` of luck.

        A tie goes to the earlier column.
        """
        tied = options.lazy().filter(pl.col("merit") >= pl.col("merit").max().over("node") - self._tolerance)
        first = tied.sort("pair", "choice").filter(is_run_start("node"))
        return run(first.with_columns(clear=pl.col("merit") >= self._as_gain(CLEAR_NATS)))

    def branches(self, matrix: pl.DataFrame, winners: pl.DataFrame) -> pl.DataFrame:
        """The `branch` of each `code` that the winners' nodes hold, with its counts, in order of node and code."""

        def of_winner(name: str) -> pl.Expr:
            return look_up(spread(self.totals.height, winners["node"], winners[name]), "node")

        chosen = matrix.filter(_PAIR == of_winner("pair")).with_columns(choice=of_winner("choice"))
        parts = []
        for style, rows in self._by_style(chosen):
            if style == "threshold":
                rows = rows.with_columns(branch=Candidates.threshold_branch())
            elif style == "subset":
                rows = self.candidates.subset_branches(rows)
            else:
                last = pl.when(pl.col("code") == MISSING).then(POOLED + 1).otherwise("code")
                rows = rows.with_columns(branch=last.rank("dense").over("pair").cast(pl.Int64) - 1)
            parts.append(rows.select("pair", "node", "code", "branch", *self.rules.statistics.names))
        return reduce(lambda first, second: first.merge_sorted(second, "pair"), parts)

    def scored(self, cuts: pl.LazyFrame, style: Style = "threshold") -> pl.LazyFrame:
        """The candidates with enough rows on both sides, with their `gain`, and the `spread` of their two sides."""
        rules, statistics = self.rules, self.rules.statistics
        cuts = self.candidates.with_right(cuts)
        least = self._least_rows(style)
        if least is not None:
            cuts = cuts.filter(statistics.rows("left_") >= least, statistics.rows("right_") >= least)
        cuts = statistics.with_means(cuts, "left_", "right_")
        left, right = self.branch("left_"), self.branch("right_")
        gain = (
            criteria.twoing(left, right)
            if rules.criterion == "twoing"
            else self.drop(self.cost(left) + self.cost(right))
        )
        return self._with_gain(cuts, gain, criteria.entropy_term(left.share) + criteria.entropy_term(right.share))

    def branch(self, side: str) -> criteria.Branch:
        return criteria.Branch(pl.col(f"{side}mass") / self._total("mass"), self.rules.statistics.means(side))

    def cost(self, branch: criteria.Branch) -> pl.Expr:
        return criteria.branch_cost(self.rules.criterion, branch, self._total("mean0"))

    def drop(self, cost: pl.Expr) -> pl.Expr:
        return criteria.impurity_drop(self.rules.criterion, cost, self._total("impurity")).clip(lower_bound=0.0)

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.rules.statistics, self.totals, PRIOR_ROWS if self.rules.guarded else 0)

    @property
    def _feature(self) -> pl.Expr:
        return _PAIR % self.rules.features.height

    @property
    def _is_allowed(self) -> pl.Expr:
        return ~pl.col("feature").is_in(self.rules.barred)

    @property
    def _tolerance(self) -> pl.Expr:
        return self._total("impurity") * TIE

    def _total(self, name: str) -> pl.Expr:
        return look_up(self.totals[name], "node")

    def _by_style(self, matrix: pl.DataFrame) -> Iterator[tuple[Style, pl.DataFrame]]:
        styles = self.rules.styles
        for style in styles:
            rows = (
                matrix.filter(look_up(self.rules.features["style"] == style, self._feature))
                if len(styles) > 1
                else matrix
            )
            if rows.height:
                yield style, rows if style == "threshold" else self._merged(self._pooled(rows), style)

    def _pooled(self, matrix: pl.DataFrame) -> pl.DataFrame:
        """Give the values that have few rows in their node one code, or each would be placed by its own luck."""
        if not self.rules.features["pooled"].any():
            return matrix
        names = self.rules.statistics.names
        is_rare = (self.rules.statistics.rows() < RARE_ROWS) & (pl.col("code") != MISSING)
        rare = matrix.select(is_rare & look_up(self.rules.features["pooled"], self._feature)).to_series()
        if not rare.any():
            return matrix
        rows = matrix.filter(rare)
        sums = add_runs(rows.select(*names, key="pair"))
        pools = rows.filter(is_run_start("pair")).with_columns(*sums.select(names), code=pl.lit(POOLED, pl.Int64))
        return matrix.filter(~rare).merge_sorted(pools, "pair", maintain_order=True)

    def _merged(self, matrix: pl.DataFrame, style: Style) -> pl.DataFrame:
        """Let the values with too few rows for a branch of their own join the heaviest, as unseen ones do."""
        rules, statistics = self.rules, self.rules.statistics
        if style != "multiway" or rules.min_leaf_rows == 1:
            return matrix
        may_join = look_up(~rules.features["ordered"] & ~rules.features["pooled"], self._feature)
        is_small = (statistics.rows() < rules.min_leaf_rows) & may_join
        heaviest = pl.col("code").get((pl.col("mass") * ~pl.col("small")).arg_max()).over("pair")
        rows = statistics.with_means(matrix.lazy(), "").with_columns(small=is_small)
        rows = rows.with_columns(code=pl.when("small").then(heaviest).otherwise("code"))
        keys = [name for name in matrix.columns if name not in statistics.names]
        return run(rows.group_by(keys).agg(pl.col(statistics.names).sum()).sort("pair", "code").select(matrix.columns))

    def _least_rows(self, style: Style) -> pl.Expr | None:
        if not self.rules.c45_rows:
            return pl.lit(self.rules.min_leaf_rows) if self.rules.min_leaf_rows > 1 else None
        if style != "threshold":
            return pl.lit(2)
        return (self._total("rows") / (10 * self.rules.statistics.classes)).clip(2, 25) - 1e-9

    def _with_gain(self, rows: pl.LazyFrame, gain: pl.Expr, spread: pl.Expr) -> pl.LazyFrame:
        if self.rules.criterion != "gain_ratio":
            return rows.with_columns(gain=gain, spread=1.0)
        return rows.with_columns(gain=gain if self.rules.c45_gain else gain / spread, spread=spread)

    @property
    def _is_convex(self) -> bool:
        """Whether the best cut lies where the class changes: true of a drop in impurity, if any branch will do."""
        return self.rules.criterion in ("gini", "entropy") and self._least_rows("threshold") is None

    def _best_cuts(self, cuts: pl.LazyFrame, style: Style) -> pl.DataFrame:
        scored = self.scored(cuts, style).select(*_OPTION)
        if self.rules.c45_gain and style == "threshold":  # naming one of n thresholds takes log2(n) bits
            scored = scored.with_columns(
                _GAIN - (pl.col("choice") // 2).n_unique().over("pair").log(2) / self._total("rows")
            )
        tied = scored.filter(_GAIN >= _GAIN.max().over("pair") - self._tolerance)
        return run(tied.sort("pair", "choice").filter(is_run_start("pair")))

    def _multiway(self, matrix: pl.DataFrame) -> pl.DataFrame:
        statistics = self.rules.statistics
        values = statistics.with_means(matrix.lazy(), "").rename({"mass": "value_mass"})
        branch = criteria.Branch(pl.col("value_mass") / self._total("mass"), statistics.means())
        least = 2 if self.rules.c45_rows else self.rules.min_leaf_rows
        values = values.with_columns(
            cost=self.cost(branch), spread=criteria.entropy_term(branch.share), large=statistics.rows() >= least
        )
        allowed = (pl.col("large").sum() >= 2) & (pl.col("large").all() | self.rules.c45_rows)
        allowed &= pl.len() <= self.rules.max_branches
        pairs = values.group_by("pair", "node").agg("cost", "spread", allowed=allowed).filter("allowed")
        # Summed as lists, because a group-by may add floats in any order.
        pairs = self._with_gain(pairs, self.drop(pl.col("cost").list.sum()), pl.col("spread").list.sum())
        return run(pairs.with_columns(choice=pl.lit(0, pl.Int64)).select(*_OPTION))

    def _charge(self, matrix: pl.DataFrame, options: pl.DataFrame, style: Style) -> pl.Expr:
        """The best of many candidates gains something by luck alone: about half the log of their number, in nats."""
        if not self.rules.guarded:
            return pl.lit(0.0)
        first, end = (matrix["pair"].search_sorted(options["pair"], side=side) for side in ("left", "right"))
        cuts = pl.lit(end - first).cast(pl.Float64) - 1
        if style == "multiway":  # nothing is picked, but each further branch has its own rates to fit
            return self._as_gain(BASE_CHARGE + (cuts - 1) * max(self.rules.statistics.classes - 1, 1))
        log_candidates = cuts.log() if style == "threshold" else (cuts - 1) * math.log(2)
        return self._as_gain(BASE_CHARGE + log_candidates / 2)

    def _as_gain(self, nats: pl.Expr | float) -> pl.Expr:
        unit = criteria.gain_per_nat(self.rules.criterion, self._total("impurity"), self.rules.statistics.classes)
        return unit * nats / self._total("rows") / pl.col("spread")
