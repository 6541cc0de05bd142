"""All features' bins on one line, so that one integer names a feature and a code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import polars as pl

from pltree.learn.encode.codebook import Codebook
from pltree.learn.encode.keys import narrowest
from pltree.learn.options import Settings
from pltree.learn.queries import Dtype, filled, indices, integers, marked

POOLED_FROM = 10  # categories


class Stretch(NamedTuple):
    """One feature's bins, and how it is split."""

    first: int  # the bin of its missing values
    pool: int  # its last bin, which holds no rows, but may stand for a pool of rare values
    has_missing: bool
    ordered: bool  # whether it is split at a threshold,
    subsets: bool  # into two subsets,
    multiway: bool  # or into a branch for each bin
    pooled: bool  # whether its rare values move as one,
    joined: bool  # or join the heaviest branch
    direction: int  # 1 if the second class or the mean may never fall as it rises, -1 if never rise
    stored: int | None  # its place in the shards' `keys`, if its bins may be opened


@dataclass(frozen=True)
class Layout:
    """`bins` has a row for each bin:

    feature                and all the fields of that feature's `Stretch`
    missing                whether it is the feature's first
    ordered_missing        and that of an ordered one
    first_key, last_key    the order keys that it spans, where those are stored
    coarse                 whether that is more than one
    """

    features: list[Stretch]
    bins: pl.DataFrame

    @classmethod
    def of(cls, codebooks: Sequence[Codebook], settings: Settings, rising: int) -> "Layout":
        """`rising` is -1 if the class of interest is the first of two, and else 1."""
        features, size, stored = [], 0, 0
        for book in codebooks:
            features.append(_stretch(book, settings, size, rising, stored))
            size, stored = features[-1].pool + 1, stored + (book.last_keys is not None)

        ends = [
            keys[end]
            for book in codebooks
            for keys in (book.first_keys, book.last_keys)
            if keys is not None
            for end in (0, -1)
        ]
        dtype, firsts = narrowest(min(ends, default=0), max(ends, default=0)), integers([f.first for f in features])
        feature = firsts.search_sorted(indices(size), side="right") - 1
        first_key = _keys([book.first_keys for book in codebooks], features, dtype)
        last_key = _keys([book.last_keys for book in codebooks], features, dtype)
        own = {"feature": feature, "missing": marked(size, firsts), "first_key": first_key, "last_key": last_key}
        flags = dict.fromkeys(Stretch._fields, pl.Boolean)
        schema = flags | dict.fromkeys(("first", "pool", "stored"), pl.UInt32) | {"direction": pl.Int8}
        of_features = pl.DataFrame(features, schema, orient="row")[feature]
        return cls(
            features,
            pl.DataFrame(
                own | {"coarse": first_key != last_key, "ordered_missing": own["missing"] & of_features["ordered"]}
            ).hstack(of_features),
        )

    @cached_property
    def size(self) -> int:
        return self.bins.height

    @cached_property
    def has_missing(self) -> bool:
        return self.any("has_missing")

    @cached_property
    def key_dtype(self) -> Dtype:
        return self.bins["first_key"].dtype

    def any(self, *flags: str) -> bool:
        """Whether some feature has all these flags."""
        return any(style.issuperset(flags) for style in self._styles)

    @cached_property
    def _styles(self) -> set[frozenset[str]]:
        return {frozenset(compress(Stretch._fields, feature)) for feature in self.features}


def _stretch(book: Codebook, settings: Settings, first: int, rising: int, stored: int) -> Stretch:
    feature, values = book.feature, len(book.highs)
    multiway = settings.multiway and (feature.kind != "continuous" or settings.discretize) and not feature.monotone
    pooled = settings.guarded and feature.kind == "nominal" and values >= POOLED_FROM
    return Stretch(
        first=first,
        pool=first + values + 1,
        has_missing=feature.missing_share > 0,
        ordered=feature.kind != "nominal" and not multiway,
        subsets=feature.kind == "nominal" and not multiway,
        multiway=multiway,
        pooled=pooled,
        joined=multiway and feature.kind != "continuous" and not pooled and settings.min_leaf_rows > 1,
        direction=feature.monotone * rising,
        stored=None if book.last_keys is None else stored,
    )


def _keys(keys: list[pl.Series | None], features: list[Stretch], dtype: Dtype) -> pl.Series:
    parts, none = [filled(0, 0, dtype)], filled(1, 0, dtype)
    for own, feature in zip(keys, features, strict=True):
        parts += [filled(feature.pool - feature.first + 1, 0, dtype)] if own is None else [none, own.cast(dtype), none]
    return pl.concat(parts, rechunk=True)
