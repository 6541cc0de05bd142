"""Routing by nested when/then. Every row meets every test, but a test is very cheap."""

import operator
from collections.abc import Mapping
from functools import reduce

import polars as pl

from pltree.export.chains import LINKS_PER_PIECE, Chain
from pltree.export.keys import CategoryKey, Keys, NumberKey
from pltree.report.conditions import Categories, Interval


def route(keys: Keys, chain: Chain, results: Mapping[int, int]) -> pl.Expr:
    """The struct of the keys, with a field `at`: the result of the node at which the row leaves the chain."""
    largest = max(results.values())
    dtype = pl.UInt8 if largest < 2**8 else pl.UInt16 if largest < 2**16 else pl.UInt32  # narrow is quick

    def follow(chain: Chain) -> pl.Expr:
        pieces = []
        rest = pl.lit(results[chain.otherwise.id], dtype)
        for start in reversed(range(0, len(chain.links), LINKS_PER_PIECE)):
            for link in reversed(chain.links[start : start + LINKS_PER_PIECE]):
                if isinstance(link.test, Interval):
                    test = _in_interval(keys.numbers[link.test.feature], link.test)
                else:
                    test = _in_categories(keys.categories[link.test.feature], link.test)
                rest = pl.when(test).then(follow(link.then)).otherwise(rest)
            pieces.append(rest)
            rest = pl.lit(None, dtype)
        return pl.coalesce(reversed(pieces)) if len(pieces) > 1 else next(iter(pieces), rest)

    flags = [pl.field(key.name).is_not_nan().alias(f"has {key.name}") for key in keys.numbers.values()]
    rows = keys.struct().struct.with_fields(flags) if flags else keys.struct()
    return rows.struct.with_fields(at=follow(chain))


def _in_interval(key: NumberKey, test: Interval) -> pl.Expr:
    value, present = pl.field(key.name), pl.field(f"has {key.name}")
    if test.empty:
        return ~present
    bounds = [] if test.low is None else [value > pl.lit(key.cuts[test.low], key.dtype)]
    if test.high is None:  # NaN is above every cut, so the missing rows are in already
        return reduce(operator.and_, bounds if test.missing else [*bounds, present])
    within = reduce(operator.and_, [*bounds, value <= pl.lit(key.cuts[test.high], key.dtype)])
    return within | ~present if test.missing else within


def _in_categories(key: CategoryKey, test: Categories) -> pl.Expr:
    codes = sorted(key.codes[value] for value in test.values)
    if test.missing != test.negated:
        codes.append(key.missing)
    code = pl.field(key.name)
    listed = code == codes[0] if len(codes) == 1 else code.is_in(pl.lit(codes, pl.List(pl.UInt32)))
    return ~listed if test.negated else listed
