"""Held-out losses of the default tree beside a tuned scikit-learn tree: `uv run benchmarks/accuracy.py FOLDER`.

A FOLDER with a tables.json holds many ordinary tables, which are measured as ordinary.py describes.

One with a datasets.json is as real.py describes, and is measured on five random folds against a grid search over
`ccp_alpha`. Other libraries' figures on the same folds can be given in its peers.json, as
{NAME: {peer: {measure: value}}}.
"""

import argparse
import json
import random
import time
from pathlib import Path

import numpy as np
import ordinary
import polars as pl
import real
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import pltree

FOLDS = 5
COMMONEST_VALUES = 100
FLOOR = 0.01  # added to both sides of a ratio, so that a loss near zero cannot dominate the mean


def with_pltree(train, test, target, task, options):
    """The number of leaves, and for the test rows a frame of the prediction or of each class's probability."""
    tree = pltree.fit(train, target, task=task, **options)
    if task == "regression":
        return tree.n_leaves, test.select(tree.expr())
    return tree.n_leaves, test.select(tree.proba_expr()).unnest("probability")


def with_sklearn(train, test, target, task, options):
    columns = []
    for column in train.drop(target):
        if column.dtype == pl.String:
            common = column.drop_nulls().value_counts(sort=True).to_series().head(COMMONEST_VALUES)
            columns += [pl.col(column.name).eq_missing(value) for value in common]
        else:
            columns.append(pl.col(column.name).to_physical())
    numbered = [column.cast(pl.Float32).alias(str(index)) for index, column in enumerate(columns)]
    x, new = train.select(numbered).to_numpy(), test.select(numbered).to_numpy()
    y = (train[target] if task == "regression" else train[target].cast(pl.String)).to_numpy()
    kind = DecisionTreeRegressor if task == "regression" else DecisionTreeClassifier
    tree = kind(max_leaf_nodes=options.get("max_leaves"), random_state=0)
    if "max_leaves" in options:
        tree.fit(x, y)
    else:
        alphas = tree.cost_complexity_pruning_path(x, y).ccp_alphas
        grid = {"ccp_alpha": [0, *np.geomspace(max(alphas[-1] * 1e-5, 1e-12), max(alphas[-1], 1e-12), 15)]}
        scoring = "neg_mean_squared_error" if task == "regression" else "accuracy"
        tree = GridSearchCV(tree, grid, scoring=scoring, cv=FOLDS).fit(x, y).best_estimator_
    if task == "regression":
        return tree.get_n_leaves(), pl.DataFrame({"prediction": tree.predict(new)})
    return tree.get_n_leaves(), pl.DataFrame(tree.predict_proba(new), list(tree.classes_))


def losses(scores, truth, task, variance):
    if task == "regression":
        return {"squared": ((scores.to_series() - truth) ** 2).mean() / variance}
    hits = truth.cast(pl.String).to_numpy()[:, None] == np.array(scores.columns)
    chances = scores.to_numpy()
    squared = 1 + ((chances - 2 * hits) * chances).sum(axis=1)
    return {"squared": squared.mean(), "error": 1 - hits[np.arange(len(hits)), chances.argmax(axis=1)].mean()}


def cross_validate(learn, table, target, task, options):
    fold = [position % FOLDS for position in range(table.height)]
    random.Random(0).shuffle(fold)
    variance, found = table[target].var() if task == "regression" else None, []
    for number in range(FOLDS):
        held = pl.Series(fold) == number
        start = time.perf_counter()
        leaves, scores = learn(table.filter(~held), table.filter(held), target, task, options)
        seconds = time.perf_counter() - start
        found.append(
            losses(scores, table[target].filter(held), task, variance) | {"leaves": leaves, "seconds": seconds}
        )
    return pl.DataFrame(found).mean().row(0, named=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="all tables by default")
    parser.add_argument("--max-leaves", type=int, help="hold both libraries to this many leaves, with no grid search")
    parser.add_argument("--lookahead", action=argparse.BooleanOptionalAction)
    parser.add_argument("--recorded", action="store_true", help="compare with peers.json, and do not run scikit-learn")
    arguments = parser.parse_args()
    options = {name: value for name in ("max_leaves", "lookahead") if (value := getattr(arguments, name)) is not None}
    if (arguments.folder / "tables.json").exists():
        if options or arguments.recorded:
            parser.error("a folder of ordinary tables takes no options")
        ordinary.compare(arguments.folder, arguments.names)
        return
    tables = real.tables(arguments.folder)
    recorded = json.loads((arguments.folder / "peers.json").read_text()) if arguments.recorded else {}

    ratios = []
    for name in arguments.names or tables:
        table, task = tables[name]
        job = (table, "y", task, options)
        ours = cross_validate(with_pltree, *job)
        print(f"{name:20}", *(f"{measure} {value:.4g}" for measure, value in ours.items()), sep="  ", flush=True)
        for peer, theirs in (recorded.get(name) or {"scikit-learn": cross_validate(with_sklearn, *job)}).items():
            ratios.append({"peer": peer} | {key: (ours[key] + FLOOR) / (theirs[key] + FLOOR) for key in theirs})
    print("pltree over each peer, as geometric means:")
    print(pl.DataFrame(ratios).group_by("peer", maintain_order=True).agg(pl.all().log().mean().exp().round(3)))


if __name__ == "__main__":
    main()
