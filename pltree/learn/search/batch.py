"""The nodes that are searched together, and their count matrix with a row for each bin."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from pltree.learn.counts import by_bin
from pltree.learn.plan import Plan
from pltree.learn.queries import divided, frame_of, positions, replaced, run, starts_run

Contest = Literal["node", "pair"]  # whether one split is wanted for each node, or one for each of its features


@dataclass(frozen=True)
class Batch:
    """`nodes` are as `with_demands` gives them. Within a batch, a node's number is its position here.

    The frames called `bins` have a row for each bin that holds rows of a node, in order of `cell`:

        cell         node * bins + bin, with no label
        node, bin
        pair         node * features + feature
        rows         and the `summands` of `Outcomes`; with many classes, also lists of `labels` and their `weights`
        charge       what a split of the pair must gain by more than, where `Rules.charged`
        value, coarse, fresh     see `refine`, where `Plan.opens_bins`
    """

    nodes: pl.DataFrame
    plan: Plan
    contest: Contest

    @property
    def pairs(self) -> int:
        return self.nodes.height * len(self.plan.layout.features)

    def bins_of(self, counts: pl.DataFrame) -> pl.DataFrame:
        layout, outcomes = self.plan.layout, self.plan.outcomes
        if outcomes.labels > 1:
            slots = divided(counts["cell"], outcomes.labels, "cell", "label")
            counts = run(by_bin(frame_of(*slots, *counts.get_columns()[1:]), "cell", outcomes))
        node, bin_ = divided(counts["cell"], layout.size, "node", "bin")
        pair = node * len(layout.features) + layout.bins["feature"][bin_]
        return counts.hstack([node, bin_, pair.alias("pair")])

    def with_floor_of(self, cuts: pl.DataFrame) -> "Batch":
        """Once these cuts are known. A pair's own bins always hold all that its contest needs."""
        if self.contest == "pair":
            return self
        first = positions(starts_run(cuts["node"]))
        floor = self.nodes["floor"].clone().scatter(cuts["node"][first], cuts["floor"][first])
        return replace(self, nodes=replaced(self.nodes, "floor", floor))

    def of_features(self, name: str, bins: pl.DataFrame) -> pl.Series:
        """A column of the layout, for each of the `bins`."""
        return self.plan.layout.bins[name][bins["bin"]]

    def with_context(self, rows: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
        """Add those of the named columns that describe each row's node or feature, such as `node_mean`."""
        columns = []
        for name in names:
            owner, _, column = name.partition("_")
            if owner == "node" and column and name not in rows:
                columns.append(self.nodes[column][rows["node"]].alias(name))
            elif owner == "feature" and name not in rows:
                columns.append(self.of_features(column, rows).alias(name))
        return rows.hstack(columns)


@dataclass(frozen=True)
class Steps:
    """A query as lists of expressions, one `with_columns` each, and the columns that it reads."""

    stages: list[list[pl.Expr]]
    inputs: frozenset[str]

    @classmethod
    def of(cls, *stages: dict[str, pl.Expr]) -> "Steps":
        inputs = (name for stage in stages for column in stage.values() for name in column.meta.root_names())
        return cls([[c.alias(name) for name, c in stage.items()] for stage in stages if stage], frozenset(inputs))

    def on(self, rows: pl.DataFrame, batch: Batch) -> pl.LazyFrame:
        query = batch.with_context(rows, self.inputs).lazy()
        for stage in self.stages:
            query = query.with_columns_seq(stage)
        return query
