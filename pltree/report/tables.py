"""The model as DataFrames."""

from collections.abc import Sequence

import polars as pl

from pltree.export.expression import node_predictions
from pltree.report.wording import Wording
from pltree.tree.classes import class_names
from pltree.tree.conditions import walk
from pltree.tree.model import Model, Node, ThresholdSplit


def nodes(model: Model) -> pl.DataFrame:
    """`condition` leads from the parent to the node; `feature`, `threshold` and `gain` belong to its own split.

    `origin` says whether a person dictated or edited that split, or made the node a leaf.
    """
    every = model.nodes
    wording = Wording(model)
    return pl.DataFrame(
        [
            pl.Series("node", [node.id for node in every], pl.Int64),
            pl.Series("parent", [model.parent.get(node.id) for node in every], pl.Int64),
            pl.Series("depth", [model.depths[node.id] for node in every], pl.Int64),
            pl.Series("condition", [step.branch and wording.condition(step.branch) for step in walk(model)], pl.String),
            pl.Series("feature", [node.split and node.split.feature for node in every], pl.String),
            pl.Series("threshold", [_threshold(model, node) for node in every], pl.Float64),
            pl.Series("rows", [node.rows for node in every], pl.Int64),
            pl.Series("weight", [node.weight for node in every], pl.Float64),
            pl.Series("impurity", [node.impurity for node in every], pl.Float64),
            pl.Series("gain", [node.gain for node in every], pl.Float64),
            node_predictions(model, every),
            _figures(model, [node.counted if node.rows else (None,) * len(node.counted) for node in every]).alias(
                "counted"
            ),
            _figures(model, [node.estimate for node in every]).alias("estimate"),
            pl.Series("origin", [node.origin for node in every], pl.String),
        ]
    )


def importances(model: Model) -> pl.DataFrame:
    """Every feature's share of the drop in impurity. They sum to 1, or are all 0 if no split lowers it."""
    drops = dict.fromkeys(model.feature, 0.0)
    for node in model.nodes:
        if node.split:
            drop = model.loss(node) - sum(model.loss(model.node[child]) for child in node.children)
            drops[node.split.feature] += max(drop, 0.0)
    total = sum(drops.values()) or 1.0
    shares = {"feature": list(drops), "importance": [drop / total for drop in drops.values()]}
    frame = pl.DataFrame(shares, schema={"feature": pl.String, "importance": pl.Float64})
    return frame.sort("importance", descending=True, maintain_order=True)


def _threshold(model: Model, node: Node) -> float | None:
    split = node.split
    if isinstance(split, ThresholdSplit) and len(split.cuts) == 1 and model.feature[split.feature].dtype.is_numeric():
        return float(split.cuts[0])
    return None


def _figures(model: Model, figures: Sequence[tuple[float | None, ...]]) -> pl.Series:
    """The mean, or a struct with each class's share."""
    if model.target.task == "regression":
        return pl.Series([mean for (mean,) in figures], dtype=pl.Float64)
    return pl.DataFrame(figures, schema=dict.fromkeys(class_names(model), pl.Float64), orient="row").to_struct()
