"""Sibling subtraction: of two children, only the smaller is counted. The larger has its parent's counts less those."""

from collections.abc import Callable, Sequence

from pltree.learn.accelerate.histograms import Histograms
from pltree.learn.lineage import Lineage


def by_subtraction(
    wanted: Sequence[int],
    family: Lineage,
    rows: Sequence[int],
    above: Histograms,
    count: Callable[[list[int]], Histograms],
) -> Histograms:
    """The histograms of the `wanted` nodes, and of some siblings. `family` and `rows` describe the whole level."""
    smaller = {
        node: sibling
        for node in wanted
        if (sibling := family.siblings[node]) is not None
        and family.parents[node] in above.places
        and (rows[sibling], sibling) < (rows[node], node)
    }
    counted = count(sorted({smaller.get(node, node) for node in wanted}))
    if not smaller:
        return counted
    wholes, parts = above.of_nodes([family.parents[node] for node in smaller]), counted.of_nodes(list(smaller.values()))
    return counted.with_nodes(list(smaller), [whole - part for whole, part in zip(wholes, parts, strict=True)])
