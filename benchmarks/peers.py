"""One tree from each of the other libraries. Each function returns one that predicts a frame's classes."""

import numpy as np
import polars as pl


def as_matrix(features):
    """Text becomes category codes, and nulls become NaN."""
    codes = [pl.col(name).cast(pl.Categorical(pl.Categories.random())).to_physical() for name in text_columns(features)]
    return features.with_columns(codes).to_numpy()


def text_columns(features):
    return [name for name, dtype in features.schema.items() if dtype == pl.String]


def lightgbm(features, target, depth):
    import lightgbm

    settings = {"objective": "binary", "max_depth": depth, "num_leaves": 2**depth, "learning_rate": 1, "verbose": -1}
    categorical = [features.columns.index(name) for name in text_columns(features)]
    rows = lightgbm.Dataset(
        as_matrix(features), target.to_numpy(), categorical_feature=categorical, params={"verbose": -1}
    )
    booster = lightgbm.train(settings, rows, num_boost_round=1)
    return lambda frame: booster.predict(frame.to_numpy()) > 0.5


def xgboost(features, target, depth):
    import xgboost

    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 1, "max_bin": 255, "tree_method": "hist"}
    rows = xgboost.QuantileDMatrix(features.to_numpy(), target.to_numpy(), max_bin=255)
    booster = xgboost.train(settings, rows, num_boost_round=1)
    return lambda frame: booster.inplace_predict(frame.to_numpy()) > 0.5


def scikit_learn(features, target, depth):
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(features.to_numpy(), target.to_numpy())
    return lambda frame: tree.predict(frame.to_numpy())


def ydf(features, target, depth):
    import ydf

    def columns(frame):
        return {column.name: column.to_numpy() for column in frame}

    # YDF counts the root as depth 1.
    learner = ydf.CartLearner(label="target", max_depth=depth + 1, min_examples=1, validation_ratio=0.0)
    model = learner.train(columns(features) | {"target": target.to_numpy().astype(np.int32)}, verbose=0)
    return lambda frame: model.predict(columns(frame)) > 0.5
