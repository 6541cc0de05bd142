import datetime as dt
import inspect

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_sample_weight_equivalence_on_dense_data, parametrize_with_checks
from sklearn.utils.fixes import parse_version

import pltree
from pltree.sklearn import TreeClassifier, TreeRegressor

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "weighted rows and their repeats are dealt to other folds"
}
LIBRARIES = {
    "polars": lambda data: data,
    "pandas": lambda data: data.to_pandas(),
    "numpy": lambda data: data.to_numpy(),
}


@parametrize_with_checks([TreeClassifier(), TreeRegressor()], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [TreeClassifier, TreeRegressor])
def test_without_folds_weights_do_equal_repeated_rows(kind):
    check_sample_weight_equivalence_on_dense_data(kind.__name__, kind(algorithm="cart"))


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_the_wrapper_predicts_as_the_tree_does(penguins, convert):
    X, y = convert(penguins.drop("species")), convert(penguins["species"])
    tree = pltree.fit(penguins, "species")
    model = TreeClassifier().fit(X, y)
    assert list(model.predict(X)) == tree.predict(penguins)["prediction"].to_list()
    assert model.predict_proba(X) == pytest.approx(penguins.select(tree.proba_expr().struct.unnest()).to_numpy())
    assert list(model.apply(X)) == penguins.select(tree.leaf_expr())["leaf"].to_list()
    assert model.feature_importances_.argmax() == tree.features.index(tree.importances()["feature"][0])


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_a_pipeline_in_a_grid_search(penguins, convert):
    X, y = convert(penguins.drop("species")), convert(penguins["species"])
    if isinstance(X, pl.DataFrame) and parse_version(sklearn.__version__) < parse_version("1.9"):
        pytest.skip("ColumnTransformer itself does not know the frames of Polars 2")
    fill = make_column_transformer((SimpleImputer(), [1, 2]), remainder="passthrough")
    pipeline = make_pipeline(fill, TreeClassifier(algorithm="cart"))
    search = GridSearchCV(pipeline, {"treeclassifier__max_depth": [1, 3]}, cv=2).fit(X, y)
    assert search.best_params_ == {"treeclassifier__max_depth": 3}
    assert search.best_score_ > 0.9


def test_cross_validated_regression_on_an_integer_target(penguins):
    data = penguins.drop_nulls("body_mass_g").sample(fraction=1, shuffle=True, seed=0)
    assert cross_val_score(TreeRegressor(), data.drop("body_mass_g"), data["body_mass_g"], cv=2).min() > 0.7


def test_probabilities_follow_classes_when_one_weighs_nothing():
    X = pl.DataFrame({"target": [1, 2, 3], "weight": [0, 0, 0]})
    model = TreeClassifier(algorithm="cart").fit(X, ["a", "b", "c"], sample_weight=[1, 0, 1])
    assert model.predict_proba(X[[0, 2]]).tolist() == [[1, 0, 0], [0, 0, 1]]


def test_a_bad_option_is_a_value_error_too():
    with pytest.raises(ValueError, match="criterion"):
        TreeRegressor(criterion="gini").fit(np.eye(2), [1, 2])


@pytest.mark.parametrize("convert", [LIBRARIES["polars"], LIBRARIES["pandas"]])
def test_columns_in_another_order_are_refused(penguins, convert):
    X = penguins.select("bill_length_mm", "bill_depth_mm")
    model = TreeClassifier(algorithm="cart", max_depth=2).fit(convert(X), penguins["species"])
    assert list(model.feature_names_in_) == X.columns
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(X.select(reversed(X.columns)))


def test_categories_in_another_case_are_refused(penguins):
    model = TreeClassifier(algorithm="cart").fit(penguins.select("island"), penguins["species"])
    with pytest.raises(ValueError, match="'Biscoe'"):
        model.predict(penguins.select(pl.col("island").str.to_lowercase()))


def test_class_weight_may_name_a_class_that_a_fold_lacks_but_not_misspell_one():
    X, y = np.zeros((3, 1)), ["no", "no", "yes"]
    assert TreeClassifier(class_weight={"yes": 5, "maybe": 9}, algorithm="cart").fit(X, y).predict(X)[0] == "yes"
    with pytest.raises(ValueError, match="'Yes'"):
        TreeClassifier(class_weight={"Yes": 5}).fit(X, y)


def recoded(estimator, labels):
    """The chance of the second label, through a wrapper that recodes the labels to 0 and 1. It rises with `x0`."""
    x = np.arange(40) % 10
    return cross_val_predict(estimator, x[:, None], np.where(x < 5, *labels), cv=2, method="predict_proba")[:10, 1]


@pytest.mark.parametrize("labels", [("fraud", "ok"), (1, 2), (-1, 1)])
def test_class_weights_for_labels_that_were_recoded_are_refused(labels):
    with pytest.raises(ValueError, match=r"class_weight.*recode"):
        recoded(TreeClassifier(class_weight=dict(zip(labels, [20, 1], strict=True))), labels)


def test_class_weights_that_name_no_class_are_refused():
    with pytest.raises(ValueError, match="class_weight names 'fraud'"):
        TreeClassifier(class_weight={"fraud": 20}).fit(np.eye(2), ["no", "yes"])


@pytest.mark.parametrize("labels", [("churn", "stay"), (1, 2)])
def test_without_monotone_positive_does_not_matter_to_recoded_labels(labels):
    for positive in labels:
        assert recoded(TreeClassifier(algorithm="cart", positive=positive), labels).tolist() == [0] * 5 + [1] * 5


def test_monotone_is_never_silently_reversed_by_recoded_labels():
    with pytest.warns(UserWarning, match="may be reversed"):
        recoded(TreeClassifier(algorithm="cart", positive=1, monotone={"x0": -1}), (1, 2))
    with pytest.raises(ValueError, match="leave positive out"):
        recoded(TreeClassifier(algorithm="cart", positive=2, monotone={"x0": 1}), (1, 2))
    assert recoded(TreeClassifier(algorithm="cart", monotone={"x0": 1}), (1, 2)).tolist() == [0] * 5 + [1] * 5


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("values", [[True, False], [True, None], [dt.date(2024, 1, 1), dt.date(2025, 1, 1)]])
def test_permutation_importance_on_a_polars_frame(values):
    X, y = pl.DataFrame({"same": 0.5, "x": values * 100}), [0, 1] * 100
    found = permutation_importance(TreeClassifier(algorithm="cart").fit(X, y), X, y, random_state=0)
    assert found.importances_mean == pytest.approx([0, 0.5], abs=0.1)


@pytest.mark.parametrize("known", [[20, 60], ["a", "b"], [True, False]])
def test_pandas_na_in_an_array_of_objects_is_missing(known):
    X = np.array([*known, pd.NA], dtype=object)[:, None]
    model = TreeClassifier(algorithm="cart").fit(X, [0, 0, 1])
    assert model.predict(np.vstack([X, [[None]]])).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("features", [cs.numeric(), [cs.numeric(), "island"]])
def test_a_notebook_can_show_selectors(penguins, features):
    model = TreeClassifier(features=features, algorithm="cart", max_depth=1)
    assert "features=" in make_pipeline(model)._repr_html_()
    assert "features=" in model.fit(penguins.drop("species"), penguins["species"])._repr_html_()
    assert model.features is features


def test_every_option_of_the_library_is_a_parameter():
    parameters = {*TreeClassifier().get_params(), *TreeRegressor().get_params()}
    absent = set(inspect.signature(pltree.fit).parameters) - parameters
    assert absent == {"data", "target", "task", "weight", "treatment", "validation", "client"}


def test_a_clone_is_steered_as_the_library_is(penguins):
    rows = penguins.drop_nulls("sex")
    options = {
        "positive": "female",
        "monotone": {"body_mass_g": -1},
        "round_to": {"body_mass_g": 500},
        "cuts": {"bill_depth_mm": [15, 18]},
        "start": pltree.fit(rows, "sex", features="island", algorithm="cart", max_depth=1),
        "max_leaves": 6,
    }
    model = sklearn.clone(TreeClassifier(**options)).fit(rows.drop("sex"), rows["sex"])
    assert model.tree_ == pltree.fit(rows, "sex", **options)
    assert "monotone=" in model._repr_html_()


def test_with_exposure_it_predicts_rates_and_scores_counts():
    X, claims = pl.DataFrame({"age": [20, 20, 60, 60], "years": [1, 2, 2, 4]}), [2, 4, 1, 2]
    model = TreeRegressor(exposure="years", algorithm="cart").fit(X, claims)
    assert model.predict(X) == pytest.approx([2, 2, 0.5, 0.5])
    assert model.score(X, claims) == pytest.approx(1)


def test_quantiles_come_as_columns(penguins):
    rows = penguins.drop_nulls("body_mass_g")
    X, y = rows.drop("body_mass_g"), rows["body_mass_g"].to_numpy()
    low, high = TreeRegressor(quantiles=[0.9, 0.1]).fit(X, y).predict_quantiles(X).T
    assert 0.75 < ((low <= y) & (y <= high)).mean() < 0.95


def test_power_and_weight_type_reach_the_tree():
    X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 1.0, 5.0, 7.0]
    estimator = TreeRegressor(algorithm="cart", criterion="tweedie", power=1.2, weight_type="precision")
    training = estimator.fit(X, y, sample_weight=[1, 2, 3, 4]).tree_.model.training
    assert (training.power, training.weight_type) == (1.2, "precision")
    assert estimator.fit(X, y).tree_.model.training.weight_type is None
