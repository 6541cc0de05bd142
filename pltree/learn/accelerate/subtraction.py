"""Sibling subtraction: of two children, only the smaller is counted. The larger has its parent's counts less those."""

from collections.abc import Callable, Sequence
from typing import Protocol

import polars as pl

Histograms = dict[int, list[pl.Series]]  # for some nodes of a level, the columns of each one's dense count matrix


class Child(Protocol):
    @property
    def parent(self) -> int: ...
    @property
    def sibling(self) -> int | None: ...


def by_subtraction(
    wanted: Sequence[int],
    family: Sequence[Child],
    rows: Sequence[int],
    above: Histograms,
    count: Callable[[list[int]], Histograms],
) -> Histograms:
    """The histograms of the `wanted` nodes. `family` and `rows` describe all the nodes of their level."""
    smaller = {
        node: sibling
        for node in wanted
        if (sibling := family[node].sibling) is not None
        and family[node].parent in above
        and (rows[sibling], sibling) < (rows[node], node)
    }
    found = count(sorted({smaller.get(node, node) for node in wanted}))
    for node, sibling in smaller.items():
        found[node] = [whole - part for whole, part in zip(above[family[node].parent], found[sibling], strict=True)]
    return {node: found[node] for node in wanted}
