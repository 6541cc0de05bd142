"""Routing by nested when/then. Every row meets every test, but a test is very cheap."""

import math
import operator
from collections.abc import Container, Mapping
from functools import reduce

import polars as pl

from pltree.export.chains import LINKS_PER_PIECE, Chain
from pltree.export.keys import Keys
from pltree.tree.conditions import Categories, Interval


def route(keys: Keys, chain: Chain, results: Mapping[int, int], *extra: pl.Expr) -> pl.Expr:
    """The struct of the keys, with a field `at`: the result of the node at which the row leaves the chain.

    Polars computes a struct's fields in parallel, so the first subtrees become fields, as do any `extra` ones.
    """
    router = _Router(keys, results)
    subtrees = {at: link.then for at, link in enumerate(chain.links[:LINKS_PER_PIECE]) if link.then.links}
    parts = [*extra, *(router.follow(subtree).alias(f"subtree {at}") for at, subtree in subtrees.items())]
    top = router.follow(chain, ready=subtrees).alias("at")
    rows = keys.struct()
    for fields in filter(None, (list(router.copies.values()), parts, [top])):
        rows = rows.struct.with_fields(fields)
    return rows


class _Router:
    def __init__(self, keys: Keys, results: Mapping[int, int]) -> None:
        self._keys, self._results = keys, results
        largest = max(results.values())
        self._dtype = pl.UInt8 if largest < 2**8 else pl.UInt16 if largest < 2**16 else pl.UInt32  # narrow is quick
        self.copies: dict[str, pl.Expr] = {}

    def follow(self, chain: Chain, ready: Container[int] = ()) -> pl.Expr:
        pieces = []
        rest = pl.lit(self._results[chain.otherwise.id], self._dtype)
        for start in reversed(range(0, len(chain.links), LINKS_PER_PIECE)):
            for at, link in reversed(list(enumerate(chain.links[start : start + LINKS_PER_PIECE], start))):
                test = self._within(link.test) if isinstance(link.test, Interval) else self._among(link.test)
                then = pl.field(f"subtree {at}") if at in ready else self.follow(link.then)
                rest = pl.when(test).then(then).otherwise(rest)
            pieces.append(rest)
            rest = pl.lit(None, self._dtype)
        return pl.coalesce(reversed(pieces)) if len(pieces) > 1 else next(iter(pieces), rest)

    def _within(self, test: Interval) -> pl.Expr:
        key = self._keys.numbers[test.feature]
        if test.low is None and test.high is None:
            return pl.field(key.name).is_nan() if test.empty else pl.field(key.name).is_not_nan()
        bounds = []
        if test.low is not None:
            bounds.append(self._number(key.name, missing_is_low=not test.missing) > key.cuts[test.low])
        if test.high is not None:
            bounds.append(self._number(key.name, missing_is_low=test.missing) <= key.cuts[test.high])
        return reduce(operator.and_, bounds)

    def _number(self, name: str, *, missing_is_low: bool) -> pl.Expr:
        """NaN is above every cut. A copy that has it below every cut spares each test a second step."""
        if not missing_is_low:
            return pl.field(name)
        if name not in self.copies:
            self.copies[name] = pl.field(name).fill_nan(-math.inf).alias(f"low {name}")
        return pl.field(f"low {name}")

    def _among(self, test: Categories) -> pl.Expr:
        key = self._keys.categories[test.feature]
        codes = sorted(key.codes[value] for value in test.values)
        if test.missing != test.negated:
            codes.append(key.missing)
        code = pl.field(key.name)
        listed = code == codes[0] if len(codes) == 1 else code.is_in(pl.lit(codes, pl.List(pl.UInt32)))
        return ~listed if test.negated else listed
