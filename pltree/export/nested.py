"""Routing by nested when/then. Every row meets every test, but a test is very cheap."""

import operator
from collections.abc import Mapping
from functools import reduce

import polars as pl

from pltree.export.chains import LINKS_PER_PIECE, Chain
from pltree.export.keys import CategoryKey, Keys, NumberKey
from pltree.tree.model import CategorySplit, ThresholdSplit


def route(keys: Keys, chain: Chain, results: Mapping[int, int]) -> pl.Expr:
    """The struct of the keys, with a field `at`: the result of the node at which the row leaves the chain."""
    largest = max(results.values())
    dtype = pl.UInt8 if largest < 2**8 else pl.UInt16 if largest < 2**16 else pl.UInt32  # narrow is quick

    def follow(chain: Chain) -> pl.Expr:
        pieces = []
        rest = pl.lit(results[chain.otherwise.id], dtype)
        for start in reversed(range(0, len(chain.links), LINKS_PER_PIECE)):
            for link in reversed(chain.links[start : start + LINKS_PER_PIECE]):
                if isinstance(link.split, ThresholdSplit):
                    test = _in_interval(keys.numbers[link.split.feature], link.split, link.branch)
                else:
                    test = _in_group(keys.categories[link.split.feature], link.split, link.branch)
                rest = pl.when(test).then(follow(link.then)).otherwise(rest)
            pieces.append(rest)
            rest = pl.lit(None, dtype)
        return pl.coalesce(reversed(pieces)) if len(pieces) > 1 else next(iter(pieces), rest)

    flags = [pl.field(key.name).is_nan().alias(f"missing {key.name}") for key in keys.numbers.values()]
    rows = keys.struct().struct.with_fields(flags) if flags else keys.struct()
    return rows.struct.with_fields(at=follow(chain))


def _in_interval(key: NumberKey, split: ThresholdSplit, branch: int) -> pl.Expr:
    value, missing = pl.field(key.name), pl.field(f"missing {key.name}")
    if branch > len(split.cuts):
        return missing
    bounds = [value > key.cuts[split.cuts[branch - 1]]] if branch else []
    if branch == len(split.cuts):  # NaN is above every cut, so the top branch has the missing rows already
        return reduce(operator.and_, bounds if branch == split.missing else [*bounds, ~missing])
    within = reduce(operator.and_, [*bounds, value <= key.cuts[split.cuts[branch]]])
    return within | missing if branch == split.missing else within


def _in_group(key: CategoryKey, split: CategorySplit, branch: int) -> pl.Expr:
    if branch == split.other:
        return ~_has_code(key, split, [at for at in range(len(split.groups)) if at != branch])
    return _has_code(key, split, [branch])


def _has_code(key: CategoryKey, split: CategorySplit, branches: list[int]) -> pl.Expr:
    codes = [key.codes[value] for branch in branches for value in split.groups[branch]]
    if split.missing in branches:
        codes.append(key.missing)
    code = pl.field(key.name)
    return code == codes[0] if len(codes) == 1 else code.is_in(pl.lit(codes, pl.List(pl.UInt32)))
