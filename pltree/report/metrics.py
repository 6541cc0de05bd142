"""Metrics from a tally. All rows of a leaf share one estimate, so its sums give exact results.

`answers` says which node speaks for each leaf: the leaf itself, an ancestor after pruning, or the root for no model.
A metric that these rows leave undefined is None.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping

import polars as pl

from pltree.tree.classes import class_names
from pltree.tree.model import Model, Node

Answers = Mapping[int, Node]
Metrics = dict[str, float | None]

# As in scikit-learn, so that one sure and wrong answer does not make the log loss infinite.
LEAST_PROBABILITY = sys.float_info.epsilon


def squared_loss(model: Model, cells: pl.DataFrame, answers: Answers) -> float:
    """The Brier score, summed over classes, or the mean squared error."""
    if model.target.task == "regression":
        total = 0.0
        for leaf, weight, error, squares in cells.select("leaf", "weight", "error", "squared_error").iter_rows():
            shift = model.node[leaf].estimate[0] - answers[leaf].estimate[0]
            total += squares + 2 * shift * error + weight * shift * shift
    else:
        squares = {leaf: sum(chance * chance for chance in node.estimate) for leaf, node in answers.items()}
        total = sum(weight * (1 - 2 * p + squares[leaf]) for leaf, p, weight in _chances(model, cells, answers))
    return max(total, 0.0) / float(cells["weight"].sum())


def regression_metrics(model: Model, cells: pl.DataFrame, answers: Answers, absolute_error: str) -> Metrics:
    loss, variance = squared_loss(model, cells, answers), _variance(model, cells)
    return {
        "rmse": math.sqrt(loss),
        "mae": float(cells[absolute_error].sum()) / float(cells["weight"].sum()),
        "r2": 1 - loss / variance if variance else None,
    }


def class_metrics(model: Model, cells: pl.DataFrame, answers: Answers) -> Metrics:
    """With more than two classes, ROC AUC and average precision are means over each class against the rest."""
    total = float(cells["weight"].sum())
    right = cells.filter(pl.col("label") == predicted(model, answers))
    surprise = sum(w * -math.log(max(p, LEAST_PROBABILITY)) for _, p, w in _chances(model, cells, answers))
    names = class_names(model)
    rankings = [_ranking(cells, answers, at, names[at]) for at in ([1] if len(names) == 2 else range(len(names)))]
    return {
        "accuracy": float(right["weight"].sum()) / total,
        "brier": squared_loss(model, cells, answers),
        "log_loss": surprise / total,
        "roc_auc": _mean(map(_roc_auc, rankings)),
        "average_precision": _mean(map(_average_precision, rankings)),
    }


def predicted(model: Model, answers: Answers) -> pl.Expr:
    """The name of the class that is predicted for a tally's leaf."""
    names = dict(zip(model.target.classes, class_names(model), strict=True))
    return pl.col("leaf").replace_strict({leaf: names[model.prediction(node)] for leaf, node in answers.items()})


def _chances(model: Model, cells: pl.DataFrame, answers: Answers) -> Iterable[tuple[int, float, float]]:
    """For each cell its leaf, the probability given to its true class, and its weight."""
    position = {name: at for at, name in enumerate(class_names(model))}
    for leaf, label, weight in cells.select("leaf", "label", "weight").iter_rows():
        yield leaf, answers[leaf].estimate[position[label]] if label in position else 0.0, weight


def _ranking(cells: pl.DataFrame, answers: Answers, at: int, name: str) -> list[tuple[float, float]]:
    """The weights in and out of one class, at each of its probabilities from the highest down."""
    weight, is_hit = pl.col("weight"), pl.col("label") == name
    by_leaf = cells.group_by("leaf", maintain_order=True).agg(
        hits=(weight * is_hit).sum(), rest=(weight * ~is_hit).sum()
    )
    by_chance: dict[float, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
    for leaf, hits, rest in by_leaf.iter_rows():
        so_far = by_chance[chance := answers[leaf].estimate[at]]
        by_chance[chance] = so_far[0] + hits, so_far[1] + rest
    return [by_chance[chance] for chance in sorted(by_chance, reverse=True)]


def _roc_auc(ranking: list[tuple[float, float]]) -> float | None:
    area = all_hits = all_rest = 0.0
    for hits, rest in ranking:
        area += rest * (all_hits + hits / 2)  # a tie counts half
        all_hits, all_rest = all_hits + hits, all_rest + rest
    return area / all_hits / all_rest if all_hits and all_rest else None


def _average_precision(ranking: list[tuple[float, float]]) -> float | None:
    area = all_hits = size = 0.0
    for hits, rest in ranking:
        all_hits, size = all_hits + hits, size + hits + rest
        area += hits * all_hits / size
    return area / all_hits if all_hits else None


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None


def _variance(model: Model, cells: pl.DataFrame) -> float:
    """Of the labels: that within leaves plus that between them."""
    if cells["lowest"].min() == cells["highest"].max():
        return 0.0
    weight, bias = pl.col("weight"), pl.col("error") / pl.col("weight")
    mean = bias + pl.Series([model.node[leaf].estimate[0] - model.root.estimate[0] for leaf in cells["leaf"]])
    within = (pl.col("squared_error") - weight * bias**2).clip(0)
    between = weight * (mean - (weight * mean).sum() / weight.sum()) ** 2
    return float(cells.select((within + between).sum() / weight.sum()).item())
