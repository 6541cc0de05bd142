"""Metrics from a tally. All rows of a leaf share one estimate, so its sums give exact results.

`answers` says which node speaks for each leaf: the leaf itself, an ancestor after pruning, or the root for no model.
A metric that these rows leave undefined is None.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping

import polars as pl

from pltree.report.rates import is_poisson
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


def deviance(cells: pl.DataFrame, rates: Mapping[int, float]) -> float:
    """The Poisson deviance for one unit of exposure, of a rate for each leaf."""
    total = 0.0
    for leaf, exposure, events, saturated in cells.select("leaf", "weight", "events", "saturated").iter_rows():
        total += saturated - events * math.log(max(rates[leaf], LEAST_PROBABILITY)) - events + exposure * rates[leaf]
    return 2 * max(total, 0.0) / float(cells["weight"].sum())


def loss(model: Model, cells: pl.DataFrame, answers: Answers) -> float:
    """The one figure by which trees of different sizes are compared."""
    return deviance(cells, _estimates(answers)) if is_poisson(model) else squared_loss(model, cells, answers)


def regression_metrics(model: Model, cells: pl.DataFrame, answers: Answers, prefix: str = "") -> Metrics:
    """`prefix` picks the tally's sums that belong to these answers."""
    squared, variance, total = (
        squared_loss(model, cells, answers),
        _variance(model, cells),
        float(cells["weight"].sum()),
    )
    found = _poisson_metrics(cells, _estimates(answers)) if is_poisson(model) else {}
    found["rmse"] = math.sqrt(squared)
    found["mae"] = float(cells[f"{prefix}absolute_error"].sum()) / total
    found["r2"] = 1 - squared / variance if variance else None
    if len(model.target.quantiles) > 1:
        found["coverage"] = float(cells[f"{prefix}covered"].sum()) / total
    return found


def class_metrics(model: Model, cells: pl.DataFrame, answers: Answers, positive: int | None) -> Metrics:
    """ROC AUC and average precision are of the `positive` class against the rest, or else means over all classes."""
    total = float(cells["weight"].sum())
    right = cells.filter(pl.col("label") == predicted(model, answers))
    surprise = sum(w * -math.log(max(p, LEAST_PROBABILITY)) for _, p, w in _chances(model, cells, answers))
    names = class_names(model)
    rankings = [
        _ranking(cells, answers, at, names[at]) for at in (range(len(names)) if positive is None else [positive])
    ]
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


def _estimates(answers: Answers) -> dict[int, float]:
    return {leaf: node.estimate[0] for leaf, node in answers.items()}


def _poisson_metrics(cells: pl.DataFrame, rates: Mapping[int, float]) -> Metrics:
    events, exposure = float(cells["events"].sum()), float(cells["weight"].sum())
    expected = sum(rates[leaf] * weight for leaf, weight in cells.select("leaf", "weight").iter_rows())
    own, flat = deviance(cells, rates), deviance(cells, dict.fromkeys(rates, events / exposure))
    return {
        "deviance": own,
        "deviance_explained": None if cells["lowest"].min() == cells["highest"].max() else 1 - own / flat,
        "actual_over_expected": events / expected if expected else None,
    }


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
