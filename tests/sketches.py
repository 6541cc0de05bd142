"""Small trees written out by hand, so that a report's every word and figure can be known beforehand."""

import itertools

import polars as pl

from pltree import Tree
from pltree.tree.model import CategorySplit, Feature, Model, Node, Target, ThresholdSplit, Training

CHURN = Target("churn", "classification", pl.String(), ("no", "yes"))


def sketch(shape, *features, target=CHURN, **training):
    """A leaf is a list of rows per class; a split is a tuple of the split and its children."""
    ids = itertools.count()

    def build(part):
        own = next(ids)
        split, below = (part[0], [build(child) for child in part[1:]]) if isinstance(part, tuple) else (None, [])
        counts = [sum(column) for column in zip(*(counts for counts, _ in below), strict=True)] if split else part
        shares = tuple(count / sum(counts) for count in counts)
        children = tuple(nodes[0].id for _, nodes in below)
        gini = 1 - sum(share**2 for share in shares)
        node = Node(own, sum(counts), float(sum(counts)), shares, shares, gini, split=split, children=children)
        return counts, [node, *(each for _, nodes in below for each in nodes)]

    return Tree(Model(target, features, tuple(build(shape)[1]), Training("cart", "gini", **training)))


def number(name, dtype=pl.Float64, missing_share=0.0):
    return Feature(name, "continuous", dtype() if isinstance(dtype, type) else dtype, (), missing_share)


def nominal(name, values, missing_share=0.0):
    return Feature(name, "nominal", pl.String(), tuple(values), missing_share)


def ordinal(name, levels):
    return Feature(name, "ordinal", pl.Enum(levels), tuple(levels))


def phone_plans():
    """Leaves 2 to 4 split the newer customers by plan, and leaf 5 holds the rest."""
    by_plan = CategorySplit("plan", (("basic",), ("plus",), ()), missing=2, other=0, multiway=True)
    shape = (ThresholdSplit("tenure", (15.5,), missing=1), (by_plan, [10, 30], [15, 5], [6, 4]), [120, 10])
    return sketch(shape, number("tenure", pl.Int64), nominal("plan", ["basic", "plus"], missing_share=0.05))
