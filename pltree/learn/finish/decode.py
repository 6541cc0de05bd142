"""From bins back to real thresholds and categories: a grown tree as the nodes of a model."""

import gc
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from itertools import repeat
from typing import Any, TypeVar

import polars as pl

from pltree.learn.encode.codebook import Codebook, midpoints
from pltree.learn.encode.grids import has_grid, on_grid
from pltree.learn.encode.keys import from_order_key
from pltree.learn.encode.layout import Stretch
from pltree.learn.forest import Forest
from pltree.learn.plan import Plan
from pltree.learn.queries import Dtype, gathered, indices, integers, positions
from pltree.learn.search.splits import BinSplit
from pltree.learn.totals import true_figures
from pltree.tree.model import CategorySplit, Model, Node, Split, ThresholdSplit
from pltree.tree.values import Number, Value

Record = TypeVar("Record", Node, ThresholdSplit)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python would look for garbage among the new nodes again and again, which doubles the time that they take."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collection()
def decode_nodes(
    forest: Forest,
    tree: int,
    kept: pl.Series | None,
    estimates: pl.Series | None,
    codebooks: Sequence[Codebook],
    plan: Plan,
    start: Model | None,
) -> tuple[list[Node], list[int]]:
    """Depth first, with ids from 0, and each one's number in the forest. Only the nodes that are `kept` split."""
    is_mine = forest.trees == tree
    is_child = (is_mine if kept is None else is_mine & kept)[forest.parents] & (indices(len(is_mine)) != tree)
    below = positions(is_child)
    order, children = _depth_first(tree, below.to_list(), forest.parents[below].to_list())

    count, dictated = len(order), forest.dictated
    splits, gains, origins = (list[Any]([None] * count) for _ in range(3))
    missing_rows = [0] * count
    searched = [at for at, node in enumerate(order) if children[at] and node not in dictated]
    found = [forest.splits[order[at]] for at in searched]
    for at, own, split in zip(searched, found, decode_splits(found, codebooks, plan), strict=True):
        splits[at], gains[at], missing_rows[at] = split, own.gain, own.missing_rows
    for at, node in enumerate(order) if start else ():
        if children[at] and node in dictated:
            given = start.node[dictated[node]]  # type: ignore[union-attr]
            splits[at], gains[at], missing_rows[at], origins[at] = given.split, 0.0, given.missing_rows, "dictated"

    totals = gathered(forest.totals, numbers := integers(order))
    weights, shares = true_figures(totals, plan.outcomes)
    counted = _as_tuples(shares)
    nodes = _in_bulk(
        Node,
        id=range(count),
        rows=totals["rows"].to_list(),
        weight=weights.to_list(),
        counted=counted,
        estimate=counted if estimates is None else _as_tuples(estimates[numbers]),
        impurity=totals["impurity"].to_list(),
        missing_rows=missing_rows,
        split=splits,
        gain=gains,
        children=children,
        origin=origins,
    )
    return nodes, order


def _depth_first(root: int, nodes: list[int], parents: list[int]) -> tuple[list[int], list[tuple[int, ...]]]:
    """From the rising numbers of the nodes below a root: for each id, its node's number and its children's ids."""
    sizes = [1] * (max(nodes, default=root) + 1)
    for node, parent in zip(reversed(nodes), reversed(parents), strict=True):
        sizes[parent] += sizes[node]
    order, children = [root] * sizes[root], defaultdict(list)
    next_ids = [1] * len(sizes)  # for each node, that of its next child
    for node, parent in zip(nodes, parents, strict=True):
        own = next_ids[parent]
        next_ids[parent], next_ids[node], order[own] = own + sizes[node], own + 1, node
        children[parent].append(own)
    return order, [tuple(children.get(node, ())) for node in order]


def _in_bulk(record: type[Record], **columns: Sequence[Any]) -> list[Record]:
    """Frozen dataclasses, a field at a time. That takes a fifth of the time of calling the class for each."""
    made = list(map(object.__new__, repeat(record, max(map(len, columns.values())))))
    for field in fields(record):
        deque(map(getattr(record, field.name).__set__, made, columns.get(field.name, repeat(field.default))), maxlen=0)
    return made


def _as_tuples(arrays: pl.Series) -> list[tuple[float, ...]]:
    values = arrays.reshape((-1,)).to_list()
    return list(zip(*[iter(values)] * (len(values) // len(arrays)), strict=True))


def decode_splits(splits: Sequence[BinSplit], codebooks: Sequence[Codebook], plan: Plan) -> list[Split]:
    by_feature, decoded = defaultdict(list), dict[int, Split]()
    for position, split in enumerate(splits):
        by_feature[split.feature].append(position)
    for feature, places in by_feature.items():
        book, stretch, own = codebooks[feature], plan.layout.features[feature], [splits[at] for at in places]
        if book.feature.kind == "continuous" and stretch.ordered:
            cuts = zip(own, _cuts(own, book, stretch, plan.layout.key_dtype), strict=True)
            found: Sequence[Split] = _in_bulk(
                ThresholdSplit,
                feature=[book.feature.name] * len(own),
                cuts=[(cut,) if split.high else () for split, cut in cuts],
                missing=[split.missing for split in own],
            )
        else:
            found = [_by_bins(split, book, stretch) for split in own]
        decoded.update(zip(places, found, strict=True))
    return [decoded[position] for position in range(len(splits))]


def _by_bins(split: BinSplit, book: Codebook, stretch: Stretch) -> Split:
    feature, base = book.feature, stretch.first + 1
    if split.members is None:  # two runs of all the declared levels
        end = (split.low + split.high) // 2 - stretch.first if split.high else len(feature.categories)
        return CategorySplit(
            feature.name, (feature.categories[:end], feature.categories[end:]), split.missing, split.other
        )
    if feature.kind == "continuous":  # the intervals are the same in every node, even where some are empty
        codes = [bin_ - base for bin_ in split.members.bins[:-1]]
        return ThresholdSplit(feature.name, tuple(_between(book, codes, [code + 1 for code in codes])), split.missing)
    groups: list[list[Value]] = [[] for _ in range(split.branches)]
    for bin_, branch in zip(*split.members, strict=True):
        groups[branch].append(book.values[bin_ - base])
    return CategorySplit(feature.name, tuple(map(tuple, groups)), split.missing, split.other, stretch.multiway)


def _cuts(splits: list[BinSplit], book: Codebook, stretch: Stretch, key_dtype: Dtype) -> list[Number]:
    """The threshold between each split's two order keys, or its two bins."""
    if stretch.stored is None:
        base = stretch.first + 1
        return _between(
            book, [split.low - base for split in splits], [(split.high or split.low) - base for split in splits]
        )
    sides = [split.below for split in splits], [split.above if split.high else split.below for split in splits]
    return _thresholds(book, *(from_order_key(pl.Series(keys, dtype=key_dtype), book.highs.dtype) for keys in sides))


def _between(book: Codebook, lows: list[int], highs: list[int]) -> list[Number]:
    cuts = _thresholds(book, book.highs[integers(lows)], book.lows[integers(highs)])
    if book.edges is None or not book.edges.dtype.is_float():
        return cuts
    # Towards infinity the midpoint falls back to the lower value, which may lie inside the lower bin.
    nearest = _thresholds(
        book, book.highs[integers(lows)], book.lows[integers([min(low + 1, len(book.edges)) for low in lows])]
    )
    return list(map(max, cuts, nearest))


def _thresholds(book: Codebook, below: pl.Series, above: pl.Series) -> list[Number]:
    feature = book.feature
    return on_grid(feature, below, above) if has_grid(feature) else midpoints(below, above, feature.dtype)
