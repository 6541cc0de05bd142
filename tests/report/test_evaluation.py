import json
import math
import random

import numpy as np
import polars as pl
import pytest
from random_models import LEAF, build
from sketches import number, phone_plans
from sklearn import metrics

from pltree import PltreeError
from pltree.tree.model import Target, ThresholdSplit

SHAPE = (ThresholdSplit("x", (0.2, 0.4, 0.5, 0.7, 0.9), 2), *[LEAF] * 6)
CUSTOMERS = pl.DataFrame({"tenure": [1, 2, 30, 40], "plan": "basic", "churn": ["yes", "no", "no", None]})


def case(classes, seed, offset=0):
    rng = random.Random(seed)
    task, dtype = ("classification", pl.String()) if classes else ("regression", pl.Float64())
    tree = build([number("x")], SHAPE, Target("y", task, dtype, tuple(classes)), seed)
    labels = [rng.choice(classes) if classes else rng.gauss(offset, 50) for _ in range(300)]
    return tree, pl.DataFrame([(rng.random(), y, rng.uniform(0.1, 3)) for y in labels], ["x", "y", "w"], orient="row")


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("classes", ["ab", "abcd"])
@pytest.mark.parametrize("seed", range(3))
def test_class_metrics_equal_scikit_learns(seed, classes, weight):
    tree, rows = case(classes, seed)
    result, weights = tree.evaluate(rows.lazy(), weight=weight), {"sample_weight": rows[weight] if weight else None}
    truth, is_class = rows["y"], rows["y"].to_dummies().to_numpy()
    ranked = slice(1, 2) if len(classes) == 2 else slice(None)
    for scorer, found in ((tree, result.to_dict()["metrics"]), (tree.prune(max_leaves=1), result.baseline)):
        guess = rows.select(scorer.expr()).to_series()
        chances = rows.select(scorer.proba_expr().struct.unnest()).to_numpy()
        assert found == pytest.approx(
            {
                "accuracy": metrics.accuracy_score(truth, guess, **weights),
                "brier": metrics.mean_squared_error(is_class, chances, **weights) * len(classes),
                "log_loss": metrics.log_loss(truth, chances, **weights),
                "roc_auc": metrics.roc_auc_score(is_class[:, ranked], chances[:, ranked], **weights),
                "average_precision": metrics.average_precision_score(
                    is_class[:, ranked], chances[:, ranked], **weights
                ),
            }
        )
    guess = rows.select(tree.expr()).to_series()
    expected = metrics.precision_recall_fscore_support(truth, guess, zero_division=math.nan, **weights)
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert result.per_class[name].to_numpy() == pytest.approx(values, nan_ok=True)
    assert result.confusion.drop("actual").to_numpy() == pytest.approx(
        metrics.confusion_matrix(truth, guess, **weights)
    )


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("offset", [0, 5000])
def test_regression_metrics_equal_scikit_learns(offset, weight):
    tree, rows = case("", 0, offset)
    result, weights = tree.evaluate(rows, weight=weight), {"sample_weight": rows[weight] if weight else None}

    def mean_error(actual, predicted, sample_weight):
        return np.average(actual - predicted, weights=sample_weight)

    oracles = (metrics.root_mean_squared_error, metrics.mean_absolute_error, mean_error, metrics.r2_score)
    for scorer, column in ((tree, "tree"), (tree.prune(max_leaves=1), "baseline")):
        guess = rows.select(scorer.expr()).to_series()
        assert result.metrics[column].to_list() == pytest.approx([f(rows["y"], guess, **weights) for f in oracles])


def test_it_prints_well():
    assert str(phone_plans().evaluate(CUSTOMERS)).splitlines() == [
        "Evaluated on 3 rows; 1 left out for a missing target",
        "",
        "                           tree  baseline",
        "accuracy                  66.7%     66.7%",
        "Brier score              0.4206    0.4601",
        "log loss                 0.5847    0.6562",
        "ROC AUC (yes)            0.7500    0.5000",
        "average precision (yes)  0.5000    0.3333",
        "",
        "class  precision  recall     F1  rows",
        "no        100.0%   50.0%  66.7%     2",
        "yes        50.0%  100.0%  66.7%     1",
        "",
        "actual \\ predicted  no  yes",
        "no                   1    1",
        "yes                  0    1",
    ]


def test_a_class_that_training_never_saw_is_always_missed():
    result = phone_plans().evaluate(CUSTOMERS.head(2).with_columns(churn=pl.Series(["yes", "maybe"])))
    assert (result.unseen_classes, result.accuracy) == (("maybe",), 0.5)
    assert result.brier == pytest.approx((2 * 0.25**2 + 0.25**2 + 0.75**2 + 1) / 2)
    assert result.confusion.row(-1) == ("maybe", 0, 1)


def test_undefined_metrics_are_null_in_json():
    one_class = phone_plans().evaluate(CUSTOMERS.with_columns(churn=pl.lit("no")))
    assert json.loads(json.dumps(one_class.to_dict(), allow_nan=False))["metrics"]["roc_auc"] is None
    tree, rows = case("", 0)
    assert tree.evaluate(rows.with_columns(y=0.1)).r2 is None


@pytest.mark.parametrize(
    "labels", [[0, 1, 1, None], [0.0, 1.0, 1.0, math.nan], [False, True, True, None], [*"011", None]]
)
def test_labels_are_matched_by_value_whatever_their_dtype(labels):
    tree = build([number("x")], LEAF, Target("y", "classification", pl.Int8(), (0, 1)))
    assert tree.evaluate(pl.DataFrame({"y": labels})).per_class.select("class", "rows").rows() == [("0", 1), ("1", 2)]


@pytest.mark.parametrize(
    "rows, options, message",
    [
        (CUSTOMERS.drop("churn"), {}, "churn.*target="),
        (CUSTOMERS.drop("plan"), {}, "plan"),
        (CUSTOMERS.clear(), {}, "no row"),
        (CUSTOMERS, {"target": "tenure"}, "classes are 'no', 'yes'"),
        (CUSTOMERS, {"weight": "plan"}, "Cast it to a number"),
        (CUSTOMERS.with_columns(w=pl.Series([1, None, 1, 1])), {"weight": "w"}, "negative, missing or infinite"),
        (CUSTOMERS.with_columns(w=-1), {"weight": "w"}, "negative, missing or infinite"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(PltreeError, match=message):
        phone_plans().evaluate(rows, **options)


@pytest.mark.parametrize("label, message", [(math.inf, "infinity"), ("high", "String")])
def test_regression_needs_finite_numbers(label, message):
    tree, rows = case("", 0)
    with pytest.raises(PltreeError, match=message):
        tree.evaluate(rows.with_columns(y=pl.lit(label)))
