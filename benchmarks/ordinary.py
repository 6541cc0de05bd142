"""The default on many ordinary tables, beside a scikit-learn tree whose leaf size is cross-validated.

The folder holds NAME.parquet for each table in its tables.json, which maps NAME to its "target" and "task", and to
any of "weight", "exposure", "group_by" and "order_by". With "counts": true, a weight is a number of equal rows.

Each quarter of a table is held out in turn: of its rows, of its groups, or of its counted cases. A table with
"order_by" is tested once, on its latest quarter. scikit-learn chooses its leaf size on three folds of the same kind.
A loss is the Brier score or the squared error, over that of giving every row the training mean.
"""

import json
from dataclasses import dataclass
from statistics import fmean, geometric_mean

import numpy as np
import polars as pl
from sklearn.tree import DecisionTreeRegressor

import pltree

ROLES = "weight", "exposure", "group_by", "order_by"
OUTER_FOLDS, INNER_FOLDS = 4, 3
LEAF_SIZES = 2, 5, 12, 30, 80, 200, 500
MOST_INDICATORS = 20  # for scikit-learn, text with more values than this becomes one column of codes
ID_SHARE = 0.9  # and text with this many values for each row is dropped
FLOOR = 0.01  # added to both losses of a ratio, so that one near zero cannot dominate the mean
CLEARLY = 0.05  # a difference of losses


@dataclass(frozen=True)
class Table:
    """A part of a table is given by a weight for each of its rows, which is 0 for those outside it."""

    rows: pl.DataFrame
    about: dict
    classes: list
    truth: np.ndarray  # an indicator for each class, or one column of amounts or rates
    weights: np.ndarray

    @classmethod
    def read(cls, path, about):
        rows = pl.read_parquet(path)
        target, weighed_by = rows[about["target"]], about.get("weight") or about.get("exposure")
        weights = rows[weighed_by].cast(pl.Float64).to_numpy() if weighed_by else np.ones(rows.height)
        if about["task"] == "classification":
            classes = target.unique().sort().to_list()
            return cls(rows, about, classes, np.column_stack([target == own for own in classes]) * 1.0, weights)
        amounts = target.cast(pl.Float64).to_numpy() / (weights if "exposure" in about else 1)
        return cls(rows, about, [], amounts[:, None], weights)

    def folds(self, part, count):
        """Pairs of a part to train on and a part to test on."""
        generator, inside = np.random.default_rng(0), part > 0
        if self.about.get("counts"):
            tests = generator.multinomial(part.astype(int), np.full(count, 1 / count)).T
        elif "order_by" in self.about:
            times = self.rows[self.about["order_by"]].rank("dense").to_numpy()
            tests = [part * (times > min(np.quantile(times[inside], 0.75), times[inside].max() - 1))]
        else:
            grouped = "group_by" in self.about
            units = self.rows[self.about["group_by"]].rank("dense").to_numpy() if grouped else np.arange(len(part))
            dealt = np.array_split(generator.permutation(np.unique(units[inside])), count)
            tests = [part * np.isin(units, own) for own in dealt]
        return [(part - test, test) for test in tests]

    def loss(self, estimates, part):
        return part @ np.square(self.truth - estimates).sum(axis=1)

    def as_numbers(self):
        columns = []
        for column in self.rows.drop(self.about[role] for role in ("target", *ROLES) if role in self.about):
            if column.dtype != pl.String:
                columns.append(column.to_physical())
            elif column.n_unique() <= MOST_INDICATORS:
                columns += column.to_dummies().get_columns()
            elif column.n_unique() <= ID_SHARE * len(column):
                columns.append(column.rank("dense"))
        return np.column_stack([column.cast(pl.Float32).to_numpy() for column in columns])


def with_pltree(table, part):
    """The number of leaves, and the estimates for all rows."""
    about, rows = table.about, table.rows
    if about.get("counts"):
        rows = rows.with_columns(pl.Series(about["weight"], part).cast(rows[about["weight"]].dtype))
    roles = {role: about[role] for role in ROLES if role in about}
    tree = pltree.fit(rows.filter(part > 0), about["target"], task=about["task"], progress=False, **roles)
    chances = [tree.proba_expr(own) if own in tree.classes else pl.lit(0.0) for own in table.classes]
    estimates = [estimate.alias(str(at)) for at, estimate in enumerate(chances or [tree.expr()])]
    return tree.n_leaves, table.rows.select(estimates).to_numpy()


def with_sklearn(table, part):
    """Squared error on the classes' indicators is Gini's impurity, so one regressor serves both tasks."""
    x = table.as_numbers()

    def grown(train, size):
        tree = DecisionTreeRegressor(min_samples_leaf=size, random_state=0)
        if table.about.get("counts"):
            tree.set_params(min_samples_leaf=1, min_weight_fraction_leaf=min(size / train.sum(), 0.5))
        tree.fit(x[train > 0], table.truth[train > 0], train[train > 0])
        return tree.get_n_leaves(), tree.predict(x).reshape(table.truth.shape)

    inner = table.folds(part, INNER_FOLDS)
    losses = {size: sum(table.loss(grown(train, size)[1], test) for train, test in inner) for size in LEAF_SIZES}
    return grown(part, min(losses, key=losses.get))


def tested(learn, table):
    """The loss, pooled over the folds, and the mean number of leaves."""
    loss, baseline, sizes = 0.0, 0.0, []
    for train, test in table.folds(table.weights, OUTER_FOLDS):
        leaves, estimates = learn(table, train)
        loss += table.loss(estimates, test)
        baseline += table.loss(train @ table.truth / train.sum(), test)
        sizes.append(leaves)
    return loss / baseline, fmean(sizes)


def compare(folder, names):
    catalogue, losses, sizes, gaps = json.loads((folder / "tables.json").read_text()), [], [], {}
    print(f"{'loss and leaves':40}{'pltree':>16}{'scikit-learn':>16}")
    for name in names or catalogue:
        table = Table.read(folder / f"{name}.parquet", catalogue[name])
        (loss, leaves), (peer_loss, peer_leaves) = tested(with_pltree, table), tested(with_sklearn, table)
        print(f"{name:40}{loss:9.3f}{leaves:7.0f}{peer_loss:9.3f}{peer_leaves:7.0f}", flush=True)
        losses.append((loss + FLOOR) / (peer_loss + FLOOR))
        sizes.append(leaves / peer_leaves)
        gaps[name] = loss - peer_loss
    print(f"pltree over scikit-learn, as geometric means of {len(gaps)} tables:")
    print(f"  squared loss {geometric_mean(losses):.3f}, leaves {geometric_mean(sizes):.3f}")
    for verdict, sign in (("better", -1), ("worse", 1)):
        clear = [name for name, gap in gaps.items() if sign * gap > CLEARLY]
        print(f"  clearly {verdict} on {len(clear)}:", *clear)
