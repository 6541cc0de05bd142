"""For a large tree, each used column is read once, into a key that splits can test without a thought for its dtype."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.columns import column
from pltree.export import numbers
from pltree.export.dtypes import TEXT, guards, if_dtype, is_text
from pltree.export.lookup import lookup
from pltree.tree.model import CategorySplit, Feature, Model, ThresholdSplit
from pltree.tree.values import Number, Value


class NumberKey:
    """A Float64 that is `<= cuts[cut]` exactly where the column is `<= cut`, and NaN where it is missing.

    A column that a float holds well enough is its own key. Any other gets the key of the next cut above it.
    """

    def __init__(self, feature: Feature, cuts: Sequence[Number]) -> None:
        self.feature, self.name = feature, f"number {feature.name}"
        keys = [numbers.float_at_most(cut) for cut in cuts]
        as_they_are = cs.float() if feature.dtype.is_numeric() else cs.empty()
        if len(set(keys)) < len(keys):
            keys, as_they_are = [float(rank) for rank in range(len(cuts))], cs.empty()
        elif all(abs(key) < numbers.FLOATS_HOLD_INTEGERS_BELOW or math.isinf(key) for key in keys):
            for dtypes, _, factor in numbers.integer_dtypes(feature.dtype):
                if factor == 1:  # rounding moves no integer across such cuts
                    as_they_are |= dtypes
        self.cuts = dict(zip(cuts, keys, strict=True))
        ceilings = pl.Series([*keys, math.inf], dtype=pl.Float64)
        ranked = numbers.rank_readers(feature.dtype, cuts)
        self._readers: numbers.Readers = [(as_they_are, pl.Expr.to_physical)]
        self._readers += [(dtypes - as_they_are, partial(_ceiling, ceilings, rank)) for dtypes, rank in ranked]

    def read(self, dtype: pl.DataType | None = None, floats: type[pl.DataType] = pl.Float64) -> pl.Expr:
        return _read(self.feature, self._readers, dtype).cast(floats).fill_null(math.nan)

    def fits_float32(self, dtype: pl.DataType) -> bool:
        """Whether no value of `dtype` crosses a cut when its key is a Float32."""
        return dtype == pl.Float32 or (dtype.is_integer() and all(abs(key) < 2**24 for key in self.cuts.values()))


class CategoryKey:
    """A UInt32: `codes[value]`, or `other`, or `missing`."""

    def __init__(self, feature: Feature, values: Sequence[Any]) -> None:
        self.feature, self.name = feature, f"code {feature.name}"
        self.codes: dict[Value, int] = {value: at for at, value in enumerate(values)}
        self.other, self.missing = len(values), len(values) + 1
        if is_text(feature.dtype):
            known = pl.Enum(values)
            self._readers: numbers.Readers = [(TEXT, lambda text: text.cast(known, strict=False).to_physical())]
        else:
            self._readers = numbers.position_readers(feature.dtype, values)

    def read(self, dtype: pl.DataType | None = None) -> pl.Expr:
        missing = pl.coalesce(if_dtype(self.feature.name, cs.float()).is_nan(), column(self.feature.name).is_null())
        position = _read(self.feature, self._readers, dtype).cast(pl.UInt32)
        return position.fill_null(missing.cast(pl.UInt32) + self.other)


class Keys:
    """The keys of a model, by feature name."""

    def __init__(self, model: Model) -> None:
        cuts: dict[str, set[Number]] = {}
        values: dict[str, dict[Value, None]] = {}
        for node in model.nodes:
            if isinstance(split := node.split, ThresholdSplit):
                cuts.setdefault(split.feature, set()).update(split.cuts)
            elif isinstance(split, CategorySplit):
                values.setdefault(split.feature, {}).update((value, None) for group in split.groups for value in group)
        self.numbers = {name: NumberKey(model.feature[name], sorted(found)) for name, found in cuts.items()}
        self.categories = {name: CategoryKey(model.feature[name], list(found)) for name, found in values.items()}
        self.all: list[NumberKey | CategoryKey] = [*self.numbers.values(), *self.categories.values()]


def _ceiling(ceilings: pl.Series, rank: numbers.Reader, values: pl.Expr) -> pl.Expr:
    return lookup(ceilings, rank(values))


def _read(feature: Feature, readers: numbers.Readers, dtype: pl.DataType | None) -> pl.Expr:
    """The column through the reader for its dtype. Where that is not known yet, Polars picks among them all."""
    readers = [*readers, (cs.by_dtype(pl.Null), lambda nulls: nulls.cast(pl.UInt32))]
    if dtype is None:
        return pl.coalesce(*(read(if_dtype(feature.name, dtypes)) for dtypes, read in readers), *guards([feature]))
    read = next(read for dtypes, read in readers if cs.expand_selector({"column": dtype}, dtypes))
    return read(column(feature.name))
