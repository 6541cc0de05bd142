"""Whole trees and pruning paths against scikit-learn, on well-spaced values and with weights that leave no ties."""

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tables import predictions

import pltree


def both(criterion, rows=600, weighted=True, classes=3, **options):
    rng = np.random.default_rng(1)
    x = np.stack([rng.permutation(rows) / 4 for _ in range(4)], axis=1).astype(np.float32)
    signal = np.sin(x[:, 0] / rows * 20) + (x[:, 1] - x[:, 2]) / rows * 4 + rng.normal(size=rows) / 2
    regress = criterion == "squared_error"
    y = signal if regress else np.digitize(signal, np.quantile(signal, np.linspace(0, 1, classes + 1)[1:-1]))
    weights = rng.random(rows) + 0.5 if weighted else None
    data = pl.DataFrame(x).with_columns(y=pl.Series(y), **({"w": pl.Series(weights)} if weighted else {}))
    task = "regression" if regress else "classification"
    ours = pltree.fit(
        data, "y", algorithm="cart", task=task, criterion=criterion, weight="w" if weighted else None, **options
    )
    theirs = (DecisionTreeRegressor if regress else DecisionTreeClassifier)(
        criterion=criterion, random_state=0, **options
    )
    return data, ours, theirs.fit(x, y, weights), (x, y, weights)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_trees_and_pruning_paths_agree(criterion):
    data, ours, theirs, arrays = both(criterion, min_samples_leaf=8, min_samples_split=20)
    assert ours.n_leaves == theirs.get_n_leaves()
    assert predictions(ours, data).to_numpy() == pytest.approx(theirs.predict(arrays[0]))
    path, expected = ours.pruning_path(), theirs.cost_complexity_pruning_path(*arrays)
    assert path["ccp_alpha"].to_numpy() == pytest.approx(expected.ccp_alphas, abs=1e-10)
    assert path["impurity"].to_numpy() == pytest.approx(expected.impurities)


@pytest.mark.parametrize("options", [{"ccp_alpha": 0.01}, {"class_weight": {0: 3.0}}, {"min_samples_leaf": 0.07}])
def test_options_mean_the_same(options):
    data, ours, theirs, arrays = both("gini", max_depth=4, **options)
    assert ours.n_leaves == theirs.get_n_leaves()
    assert predictions(ours, data).to_list() == theirs.predict(arrays[0]).tolist()


@pytest.mark.parametrize("criterion, classes, weighted", [("gini", 2, 1), ("entropy", 4, 0), ("squared_error", 0, 1)])
def test_large_nodes_get_the_exact_threshold(criterion, classes, weighted):
    _, ours, theirs, _ = both(criterion, rows=30_000, weighted=weighted, classes=classes, max_depth=4)
    assert (
        ours.nodes()["threshold"].drop_nulls().to_list() == theirs.tree_.threshold[theirs.tree_.feature >= 0].tolist()
    )


def test_max_leaves_is_no_worse_than_best_first_growth():
    _, full, theirs, arrays = both("gini")
    for leaves in (2, 5, 16):
        best_first = theirs.set_params(max_leaf_nodes=leaves).fit(*arrays).cost_complexity_pruning_path(*arrays)
        assert full.prune(max_leaves=leaves).pruning_path()["impurity"][0] <= best_first.impurities[0] + 1e-12
