"""Small trees written out by hand, so that a report's every word and figure can be known beforehand."""

import itertools
import math
from dataclasses import replace

import polars as pl

from pltree import Tree
from pltree.tree.model import CategorySplit, Feature, Model, Node, Target, ThresholdSplit, Training

CHURN = Target("churn", "classification", pl.String(), ("no", "yes"))


def sketch(shape, *features, target=CHURN, algorithm="auto", **training):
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

    return Tree(Model(target, features, tuple(build(shape)[1]), Training(algorithm, "gini", **training)))


def number(name, dtype=pl.Float64, missing_share=0.0):
    return Feature(name, "continuous", dtype() if isinstance(dtype, type) else dtype, missing_share=missing_share)


def nominal(name, values, missing_share=0.0):
    return Feature(name, "nominal", pl.String(), tuple(values), missing_share=missing_share)


def ordinal(name, levels):
    return Feature(name, "ordinal", pl.Enum(levels), tuple(levels))


def phone_plans():
    """Leaves 2 to 4 split the newer customers by plan, and leaf 5 holds the rest."""
    by_plan = CategorySplit("plan", (("basic",), ("plus",), ()), missing=2, other=0, multiway=True)
    shape = (ThresholdSplit("tenure", (15.5,), missing=1), (by_plan, [10, 30], [15, 5], [6, 4]), [120, 10])
    return sketch(shape, number("tenure", pl.Int64), nominal("plan", ["basic", "plus"], missing_share=0.05))


def steered(tree, nodes=None, features=None, target=None, **training):
    """The tree with some fields changed. `nodes` and `features` map an id or a name to its changes."""
    model = tree.model
    return Tree(
        Model(
            replace(model.target, **target or {}),
            tuple(replace(feature, **(features or {}).get(feature.name, {})) for feature in model.features),
            tuple(replace(node, **(nodes or {}).get(node.id, {})) for node in model.nodes),
            replace(model.training, **training),
        )
    )


CLAIMS = pl.DataFrame(
    {
        "age": [20, 22, 24, 40, 50, 60, 70],
        "years": [0.5, 1.0, 0.5, 2.0, 1.0, 3.0, 2.0],
        "claims": [1, 0, 2, 0, 1, 0, 0],
    }
)


def claims():
    """A Poisson tree of CLAIMS, with 3 events in 2 years up to the age of 30 and 1 in 8 above it. Both are shrunk."""

    def node(own, rows, estimate, **split):
        years, rate = rows["years"].sum(), rows["claims"].sum() / rows["years"].sum()
        half_deviance = sum(y * math.log(y / (e * rate)) for y, e in rows["claims", "years"].rows() if y) / years
        return Node(own, rows.height, years, (rate,), (estimate,), half_deviance, **split)

    root = node(0, CLAIMS, 0.4, split=ThresholdSplit("age", (30,), 1), gain=0.3, children=(1, 2))
    nodes = root, node(1, CLAIMS[:3], 1.2), node(2, CLAIMS[3:], 0.2)
    target, training = Target("claims", "regression", pl.Int64()), Training("auto", "poisson", exposure="years")
    return Tree(Model(target, (number("age", pl.Int64),), nodes, training))


def prices():
    """A regression tree whose two leaves, at x = 0 and x = 1, keep three quantiles."""

    def node(own, rows, mean, variance, quantiles, **split):
        return Node(own, rows, float(rows), (mean,), (mean,), variance, quantiles=quantiles, **split)

    root = node(
        0, 100, 30.0, 500.0, (4.0, 30.0, 70.0), split=ThresholdSplit("x", (0.5,), 0), gain=400.0, children=(1, 2)
    )
    nodes = root, node(1, 50, 10.0, 16.0, (2.0, 10.0, 18.0)), node(2, 50, 50.0, 184.0, (25.0, 50.0, 75.0))
    target = Target("price", "regression", pl.Float64(), quantiles=(0.05, 0.5, 0.95))
    return Tree(Model(target, (number("x"),), nodes, Training("auto", "squared_error")))


def pruning_curve(tree, test):
    """The leaves, training loss and test loss of each point that is drawn."""
    training, tested, _ = tree.plot_pruning(test=test).axes[0].lines
    return list(zip(*training.get_data(), tested.get_ydata(), strict=True))
