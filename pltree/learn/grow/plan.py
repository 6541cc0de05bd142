"""Everything that growth needs to know, fixed before it starts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from itertools import accumulate
from operator import ne
from typing import Literal, TypeVar
from weakref import WeakKeyDictionary

import polars as pl
from polars import col

from pltree.learn.criteria import ForAmounts
from pltree.learn.options import Settings
from pltree.learn.prepare.bins import COARSE_BINS, Bins, key_dtype
from pltree.learn.prepare.response import Response
from pltree.learn.queries import Dtype
from pltree.learn.store.budget import Budget
from pltree.tree.model import Model

Style = Literal["threshold", "subsets", "multiway"]
Built = TypeVar("Built")


@dataclass(frozen=True, eq=False)
class Plan:
    """A feature's number is its position in `features`."""

    settings: Settings
    response: Response
    features: list[Bins]
    searched: list[int]  # the features that may win
    budget: Budget
    start: Model | None = None  # the splits to make first. The last feature is then each row's leaf in that tree
    rising: int = 1  # -1 if monotone directions are about the first of two classes
    penalty: Callable[["Plan"], pl.Expr] | None = None  # for each row of a count matrix, what comes off its gains

    @cached_property
    def styles(self) -> list[Style]:
        """How each feature is split."""

        def style(bins: Bins) -> Style:
            kind, settings = bins.feature.kind, self.settings
            if settings.multiway and (kind != "continuous" or settings.discretize) and not bins.feature.monotone:
                return "multiway"
            return "subsets" if kind == "nominal" else "threshold"

        return list(map(style, self.features))

    def split_by(self, style: Style) -> list[int]:
        return [feature for feature in self.searched if self.styles[feature] == style]

    def where(self, test: Callable[[Bins], object]) -> list[int]:
        return [feature for feature in self.searched if test(self.features[feature])]

    def only(self, features: list[int], counts: pl.LazyFrame) -> pl.LazyFrame:
        return counts if len(features) == len(self.features) else counts.filter(is_among(features))

    @cached_property
    def coarse(self) -> list[int]:
        """The features whose bins may be opened."""
        return self.where(lambda bins: bins.is_coarse)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some feature with thresholds has missing values."""
        return any(self.features[feature].feature.missing_share for feature in self.split_by("threshold"))

    @cached_property
    def has_squares(self) -> bool:
        """Whether count matrices have that column, which bounds the gain inside a bin of amounts."""
        return any(bins.is_coarse for bins in self.features) and isinstance(self.response.criterion, ForAmounts)

    @cached_property
    def summands(self) -> list[str]:
        """The columns of the rows that a count matrix adds up."""
        return self.response.summands + ["squares"] * self.has_squares

    @cached_property
    def first_bins(self) -> list[int]:
        """Where each feature starts if all their bins are numbered along one line, and where that line ends."""
        return list(accumulate((bins.count for bins in self.features), initial=0))

    @cached_property
    def most_bins(self) -> int:
        return max((bins.count for bins in self.features), default=0)

    @cached_property
    def cells(self) -> int:
        """How many a node's count matrix has, if none is empty."""
        return self.first_bins[-1] * self.response.labels

    @cached_property
    def key_columns(self) -> list[int | None]:
        """For each feature that is coarse, its place among the order keys of a shard."""
        places = accumulate(bins.is_coarse for bins in self.features)
        return [place - 1 if bins.is_coarse else None for place, bins in zip(places, self.features, strict=True)]

    @cached_property
    def key_dtype(self) -> Dtype:
        return key_dtype(self.features)

    @cached_property
    def bins(self) -> pl.DataFrame:
        """A row for each bin on that line: its `feature`, its number as `bin`, and whether it holds several values."""
        is_coarse = list[bool]()
        for own in self.features:
            is_coarse += [False, *map(ne, *own.key_spans)] if own.is_coarse else [False] * own.count
        counts = pl.LazyFrame({"count": [bins.count for bins in self.features]}).with_row_index("feature")
        bins = counts.select(col("feature").cast(pl.UInt32), bin=pl.int_ranges("count", dtype=pl.UInt32))
        return bins.explode("bin", empty_as_null=False).collect().with_columns(is_coarse=pl.Series(is_coarse))

    @cached_property
    def spans(self) -> pl.DataFrame:
        """`COARSE_BINS` rows for each feature: its `key_column`, and each bin's `first_key` and `span` as floats."""
        spans = [(0, 0.0, 0.0)] * (len(self.features) * COARSE_BINS)
        for feature in self.coarse:
            for at, (first, last) in enumerate(
                zip(*self.features[feature].key_spans, strict=True), feature * COARSE_BINS + 1
            ):
                spans[at] = self.key_columns[feature] or 0, float(first), float(last - first + 1)
        return pl.DataFrame(spans, {"key_column": pl.UInt32, "first_key": pl.Float64, "span": pl.Float64}, orient="row")


def once(build: Callable[[Plan], Built]) -> Callable[[Plan], Built]:
    """For expressions, which take as long to build as to run on a small table."""
    built = WeakKeyDictionary[Plan, Built]()

    @wraps(build)
    def remembered(plan: Plan) -> Built:
        if plan not in built:
            built[plan] = build(plan)
        return built[plan]

    return remembered


def is_among(features: list[int]) -> pl.Expr:
    return col("feature").is_in(features)
