"""Everything that growth needs to know, fixed before it starts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from pltree.learn.criteria import Criterion, criterion_for
from pltree.learn.encode.layout import Layout
from pltree.learn.encode.outcomes import Outcomes
from pltree.learn.options import Settings
from pltree.learn.search.subsets import MOST_FOR_ALL_SUBSETS, MOST_IF_GUARDED, WORTH_GROUPING, scan_cost
from pltree.learn.store.budget import Budget


@dataclass(frozen=True)
class Rules:
    """The little that the search's expressions depend on, so that they are built once."""

    criterion: Criterion
    weight: str  # as in `Outcomes`
    limits_rows: bool
    limits_gain: bool
    monotone: bool
    charged: bool
    is_ratio: bool  # whether a cut is ranked by its gain over its split information
    c45_rows: bool


class Costs(NamedTuple):
    """How many cells a scan of each feature takes in a node."""

    per_row: list[float]
    most: list[float]


@dataclass(frozen=True)
class Plan:
    settings: Settings
    outcomes: Outcomes
    layout: Layout
    budget: Budget
    features: int  # how many of the layout's are searched
    evidence: tuple[str, float] = ("rows", 1.0)  # a column of the counts, and the independent rows in a unit of it
    exposure_unit: float = 1.0  # the independent exposure in a unit of weight
    rising: int = 1  # as for `Layout.of`
    barred: tuple[int, ...] = ()  # features that may not win
    even_cuts: bool = False  # search only near each node's middle
    is_rough: bool = False  # open no bins, as the splits will only be looked at

    @cached_property
    def criterion(self) -> Criterion:
        return criterion_for(self.settings.criterion, len(self.outcomes.classes))

    @cached_property
    def rules(self) -> Rules:
        settings = self.settings
        return Rules(
            self.criterion,
            self.outcomes.weight,
            limits_rows=settings.min_leaf_rows > 1 or settings.c45_rows or self.even_cuts,
            limits_gain=settings.min_gain > 0 and not settings.c45_gain,
            monotone=self.layout.any("direction"),
            charged=settings.guarded,
            is_ratio=settings.criterion == "gain_ratio" and not settings.c45_gain,
            c45_rows=settings.c45_rows,
        )

    @cached_property
    def node_cells(self) -> int:
        """How many cells one node has in a count matrix, if none is empty."""
        return self.layout.size * self.outcomes.labels

    @property
    def is_poisson(self) -> bool:
        return self.settings.criterion == "poisson"

    @property
    def most_for_all_subsets(self) -> int:
        return MOST_IF_GUARDED if self.settings.guarded else MOST_FOR_ALL_SUBSETS

    @cached_property
    def opens_bins(self) -> bool:
        return any(feature.stored is not None for feature in self.layout.features)

    @cached_property
    def worst_costs(self) -> Costs:
        return self._costs(self.most_for_all_subsets)

    @cached_property
    def usual_costs(self) -> Costs:
        """Few nodes have just so many values that all their thousands of subsets are tried."""
        return self._costs(WORTH_GROUPING - 1)

    def _costs(self, most_for_all_subsets: int) -> Costs:
        costs, labels = [], self.outcomes.labels
        for feature in self.layout.features[: self.features]:
            values, runs = feature.pool - feature.first - 1 + feature.has_missing, 1 + feature.has_missing
            costs.append(
                scan_cost(values, labels, most_for_all_subsets) if feature.subsets else (runs, runs * values * labels)
            )
        return Costs([per_row for per_row, _ in costs], [most for _, most in costs])

    def evidence_of(self, counts: pl.DataFrame) -> pl.Series:
        name, unit = self.evidence
        return counts[name].cast(pl.Float64) * unit
