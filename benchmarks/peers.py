"""One tree from each of the other libraries, from the same Parquet as pltree reads.

Text becomes integer codes. LightGBM splits those as categories, and the others as numbers, which is less work.
The boosters grow one tree by squared error, which for two classes ranks splits as Gini does.
"""

from typing import NamedTuple

import numpy as np
import polars as pl


class Arrays(NamedTuple):
    x: np.ndarray  # nulls are NaN
    y: np.ndarray
    weight: np.ndarray | None
    nominal: list[int]


def read(path, task):
    rows = pl.read_parquet(path)
    features = rows.drop("y", "weight", strict=False)
    codes = [column.cast(pl.Categorical(pl.Categories.random())) for column in features.select(pl.col(pl.String))]
    x = features.with_columns(codes).select(pl.all().to_physical().cast(pl.Float32)).to_numpy()
    y = rows["y"].cast(pl.Categorical(pl.Categories.random())) if rows["y"].dtype == pl.String else rows["y"]
    y = y.to_physical().cast(pl.Float64 if task == "regression" else pl.Int32).to_numpy()
    weight = rows["weight"].to_numpy() if "weight" in rows else None
    return Arrays(x, y, weight, [features.get_column_index(column.name) for column in codes])


def scikit_learn(arrays, task, depth):
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    kind = DecisionTreeRegressor if task == "regression" else DecisionTreeClassifier
    return kind(max_depth=depth, random_state=0).fit(arrays.x, arrays.y, arrays.weight)


def lightgbm(arrays, task, depth):
    import lightgbm

    size = {"max_depth": depth, "num_leaves": 2**depth, "min_data_in_leaf": 1}
    rows = lightgbm.Dataset(arrays.x, arrays.y, weight=arrays.weight, categorical_feature=arrays.nominal)
    # Told how to count, it spends no time on trying both ways.
    return lightgbm.train(size | {"force_col_wise": True, "verbose": -1}, rows, num_boost_round=1)


def xgboost(arrays, task, depth):
    import xgboost

    rows = xgboost.QuantileDMatrix(arrays.x, arrays.y, weight=arrays.weight, max_bin=255)
    return xgboost.train({"max_depth": depth, "max_bin": 255, "tree_method": "hist"}, rows, num_boost_round=1)


def ydf(arrays, task, depth):
    import ydf

    columns = {f"x{at}": values for at, values in enumerate(arrays.x.T)} | {"y": arrays.y}
    weights = {} if arrays.weight is None else {"weight": arrays.weight}
    learner = ydf.CartLearner(
        label="y",
        task=ydf.Task[task.upper()],
        weights=next(iter(weights), None),
        max_depth=depth + 1,  # it counts the root as depth 1
        min_examples=1,
        validation_ratio=0.0,
    )
    return learner.train(columns | weights, verbose=0)


PEERS = {"scikit-learn": scikit_learn, "LightGBM": lightgbm, "XGBoost": xgboost, "YDF": ydf}
