"""The loss of the trees along the pruning path."""

import math

import polars as pl

from pltree.report.metrics import Answers, loss
from pltree.report.rates import is_poisson
from pltree.report.tally import Tally
from pltree.tree.model import Model, Node
from pltree.tree.pruning import prune, pruning_path

MOST_TREES = 40


def pruning_curve(model: Model, test: Tally | None = None) -> pl.DataFrame:
    """`metrics.loss` at each number of `leaves`, in `training` and, if given, on `test`."""
    cells = None if test is None else test.cells.drop_nulls("label")
    points, pruned = [], model
    for alpha in _spread(pruning_path(model)):
        pruned = prune(pruned, ccp_alpha=alpha)  # each tree on the path lies within the one before
        training = sum(leaf.weight * _training_loss(model, leaf) for leaf in pruned.leaves) / model.root.weight
        point = {"leaves": len(pruned.leaves), "training": training}
        points.append(point if cells is None else point | {"test": loss(model, cells, _answers(model, pruned))})
    return pl.DataFrame(points).sort("leaves")


def _spread(path: pl.DataFrame) -> list[float]:
    """Every alpha of a short path. Of a long one, those of sizes that are about evenly spaced on a log scale."""
    if path.height > MOST_TREES:
        size = pl.col("leaves").log()
        path = path.filter((size / size.max() * MOST_TREES).ceil().is_first_distinct())
    return path["ccp_alpha"].to_list()


def _training_loss(model: Model, node: Node) -> float:
    """The spread within the node, plus how far shrinking moved its estimate."""
    if is_poisson(model):  # whose impurity is half the deviance
        (rate,), (estimate,) = node.counted, node.estimate
        return 2 * (node.impurity + (rate and rate * math.log(rate / estimate)) - rate + estimate)
    spread = node.impurity if model.target.task == "regression" else 1 - sum(share**2 for share in node.counted)
    return spread + sum(
        (estimate - counted) ** 2 for estimate, counted in zip(node.estimate, node.counted, strict=True)
    )


def _answers(model: Model, pruned: Model) -> Answers:
    nearest: dict[int, Node] = {}
    for node in model.nodes:
        nearest[node.id] = node if node.id in pruned.node else nearest[model.parent[node.id]]
    return {leaf.id: nearest[leaf.id] for leaf in model.leaves}
