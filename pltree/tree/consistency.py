"""What must hold in a model before the rest of pltree may trust it. Each check raises ValueError."""

import math
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import polars as pl

from pltree.tree.model import (
    MAX_CATEGORIES,
    MAX_CLASSES,
    MAX_DEPTH,
    MAX_NODES,
    PERCENTILES,
    CategorySplit,
    Feature,
    Model,
    Node,
    Target,
    ThresholdSplit,
)
from pltree.tree.values import DECIMAL_DIGITS, Value, to_series, to_values

ROUNDING = 1e-6


def check(model: Model) -> None:
    _check_shape(model.nodes)
    _check_target(model.target)
    _require(len(model.feature) == len(model.features), "two features have the same name")
    regression = model.target.task == "regression"
    for_amounts = model.training.criterion == "squared_error" or model.training.is_rate
    _require(regression == for_amounts, "the criterion does not suit the task")
    _check_power(model.training.criterion, model.training.power)
    _check_experiment(model)

    tested: dict[str, list[Value]] = {feature.name: [] for feature in model.features}
    for node in model.nodes:
        try:
            _check_figures(node, len(model.target.classes))
            _require(len(node.quantiles) == len(model.target.quantiles), "there is not one quantile for each level")
            if isinstance(node.split, ThresholdSplit):
                _check_thresholds(node.split, model.feature[node.split.feature], len(node.children))
                if model.feature[node.split.feature].dtype.is_temporal():
                    tested[node.split.feature] += node.split.cuts
            elif node.split:
                tested[node.split.feature] += _check_groups(node.split, len(node.children))
            else:
                _require(not node.children, "it has children but no split")
        except ValueError as error:
            raise ValueError(f"in node {node.id}, {error}") from None
    _require(model.mass(model.root) > 0, "the root has no weight")

    for feature in model.features:
        owner = f"feature {feature.name!r:.50}"
        _require(len(feature.categories) <= MAX_CATEGORIES, f"{owner} has more than {MAX_CATEGORIES:,} categories")
        _require(_distinct(feature.categories), f"{owner} lists a category twice")
        _require(len(feature.percentiles) in (0, len(PERCENTILES)), f"{owner} has the wrong number of percentiles")
        _require(all(_is_cut(cut, feature.dtype) for cut in feature.cuts), f"{owner} allows a cut of another dtype")
        _check_values([*feature.categories, *feature.percentiles, *tested[feature.name]], feature.dtype, owner)


def _check_shape(nodes: Sequence[Node]) -> None:
    """Every node is where a depth-first walk expects it, which rules out cycles, shared nodes and strays."""
    _require(0 < len(nodes) <= MAX_NODES, f"it has {len(nodes):,} nodes, and a tree has from 1 to {MAX_NODES:,}")
    _require(_distinct([node.id for node in nodes]), "two nodes have the same id")
    expected = [(nodes[0].id, 0)]
    for node in nodes:
        if not expected or expected[-1][0] != node.id:
            raise ValueError(f"the nodes do not form a tree in depth-first order, at node {node.id}")
        _, depth = expected.pop()
        if depth > MAX_DEPTH:
            raise ValueError(f"the tree is more than {MAX_DEPTH:,} levels deep")
        expected += ((child, depth + 1) for child in reversed(node.children))
    if expected:
        raise ValueError(f"the nodes do not form a tree: child {expected[-1][0]} is absent or has two parents")


def _check_target(target: Target) -> None:
    classes, weights = target.classes, target.class_weights
    if target.task == "regression":
        _require(not classes, "a regression target has classes")
    else:
        _require(0 < len(classes) <= MAX_CLASSES, f"a tree has from 1 to {MAX_CLASSES:,} classes")
    _require(_distinct(classes), "a class is listed twice")
    _require(len(weights) in (0, len(classes)) and min(weights, default=0) >= 0, "the class weights are wrong")
    _require(target.positive is None or target.positive in classes, "the positive class is no class")
    _require(all(low < high for low, high in pairwise(target.quantiles)), "the quantile levels do not ascend")
    _check_values(classes, target.dtype, "the target")
    if decision := target.decision:
        by_costs = decision.threshold is None
        _require(bool(classes), "a regression target has a decision")
        _require(
            len(decision.costs) == by_costs * len(classes), "a decision needs a threshold, or a cost for each class"
        )
        _require(
            decision.positive in classes or (by_costs and decision.positive is None), "the decision names no class"
        )


def _check_experiment(model: Model) -> None:
    experiment = model.target.experiment
    _require(all(len(node.arms) == (2 if experiment else 0) for node in model.nodes), "a node has the wrong arms")
    if experiment:
        _require(model.training.criterion == "squared_error", "the criterion does not suit a treatment")
        _require(experiment.positive in (experiment.classes or [None]), "the positive class is no class")
        are_rates = all(0 <= arm.mean <= 1 for node in model.nodes for arm in node.arms)
        _require(are_rates or not experiment.is_binary, "an arm's rate is not between 0 and 1")


def _check_power(criterion: str, power: float | None) -> None:
    suits = {"poisson": power in (None, 1), "tweedie": power is not None and 1 < power < 2, "gamma": power == 2}
    _require(suits.get(criterion, power is None), "the power does not suit the criterion")


def _check_figures(node: Node, classes: int) -> None:
    _require(
        (node.rows > 0) == (node.weight > 0) and node.weight >= 0 and node.missing_rows <= node.rows,
        "the rows or weight are impossible",
    )
    for shares in (node.counted, node.estimate):
        _require(len(shares) == (classes or 1), "there is not one share for each class, or one mean")
        _require(not classes or (min(shares) > -ROUNDING and abs(sum(shares) - 1) < ROUNDING), "shares do not add to 1")


def _check_thresholds(split: ThresholdSplit, feature: Feature, children: int) -> None:
    _require(feature.dtype.is_numeric() or feature.dtype.is_temporal(), "the feature cannot have thresholds")
    _require(all(_is_cut(cut, feature.dtype) for cut in split.cuts), "a cut does not suit the feature's dtype")
    _require(all(low < high for low, high in pairwise(split.cuts)), "the cuts do not ascend")
    _require(split.missing <= len(split.cuts) + 1, "missing values take a branch that does not exist")
    _require(2 <= children == max(len(split.cuts), split.missing) + 1, "there is not one child for each branch")


def _is_cut(cut: Any, dtype: pl.DataType) -> bool:
    if dtype.is_decimal():
        return isinstance(cut, Decimal) and len(cut.as_tuple().digits) <= DECIMAL_DIGITS
    if type(cut) is int:
        return -(2**127) <= cut < 2**128
    return type(cut) is float and not dtype.is_temporal() and (dtype.is_float() or math.isfinite(cut))


def _check_groups(split: CategorySplit, children: int) -> list[Value]:
    values = [value for group in split.groups for value in group]
    _require(2 <= children == len(split.groups), "there is not one child for each branch")
    _require(max(split.missing, split.other) < children, "missing or other values take a branch that does not exist")
    _require(_distinct(values), "a value is listed twice")
    return values


def _check_values(values: Sequence[Value], dtype: pl.DataType, owner: str) -> None:
    """Values fit a dtype if they come back from a Series as they went in."""
    try:
        back = to_values(to_series(values, dtype))
    except (TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        back = None
    fits = back == list(values) and all(type(x) is type(y) for x, y in zip(back, values, strict=True))
    _require(fits, f"{owner} has a value that does not suit its dtype, or a time zone that is not known")


def _distinct(values: Collection[object]) -> bool:
    return len(set(values)) == len(values)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)
