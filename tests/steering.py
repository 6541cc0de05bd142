"""A table of loans, and the checks that the tests of steering share."""

import numpy as np
import polars as pl
import pytest

import pltree

GRADES = pl.Enum(list("ABCDE"))
FEATURES = ["amount", "age", "grade", "purpose"]


def loans(rows, seed=0):
    """Risk rises with `amount` and `grade` and falls with `age` on the whole, but not everywhere.

    The targets are `status` and `bad`, `loss`, and `claims` in `years`.
    """
    rng = np.random.default_rng(seed)
    amount, age = rng.uniform(0, 10_000, rows).round(), rng.integers(18, 80, rows)
    grade, purpose = rng.integers(0, 5, rows), rng.integers(0, 4, rows)
    risk = amount / 5_000 + np.sin(amount / 700) - (age - 50) / 30 + (age > 65) + np.array([0, 1, 0.2, 1.4, 1])[grade]
    risk += (purpose == 0) * np.where(age < 40, 1.0, -amount / 4_000) - 2
    years, bad = rng.uniform(0.05, 2, rows), rng.random(rows) < 1 / (1 + np.exp(-risk))
    table = {
        "amount": pl.Series(amount).scatter(np.flatnonzero(rng.random(rows) < 0.06), None),
        "age": age,
        "grade": pl.Series(np.array(list("ABCDE"))[grade], dtype=GRADES).set(pl.Series(rng.random(rows) < 0.04), None),
        "purpose": np.array(["car", "house", "school", "other"])[purpose],
        "w": rng.uniform(0.2, 3, rows),
        "years": years,
        "status": np.where(bad, "bad", "good"),
        "bad": bad,
        "loss": risk + rng.normal(size=rows) * (0.3 + amount / 8_000),
        "claims": rng.poisson(years * 0.3 * np.exp(risk / 2)),
    }
    return pl.DataFrame(table)


def fit(data, target, **options):
    return pltree.fit(data, target, **{"features": FEATURES} | options)


def values(data, expression):
    return data.select(expression).to_series().to_numpy()


def reloaded(tree, folder):
    tree.save(folder / "model.json")
    return pltree.load(folder / "model.json")


def assert_true_counts(tree, data, target=None):
    """Each node's figures are those of the rows that its filter picks."""
    model = tree.model
    training, truth = model.training, pl.col(model.target.name) if target is None else target
    weight = pl.col(training.weight) if training.weight else pl.repeat(1.0, pl.len())
    mass = weight * pl.col(training.exposure) if training.exposure else weight
    outcomes = [truth == label for label in tree.classes] or [truth]
    for node in model.nodes:
        rows = data.filter(tree.node_filter(node.id))
        assert node.rows == rows.height
        if node.split:
            tested = rows[node.split.feature]
            assert node.missing_rows == (tested.fill_nan(None) if tested.dtype.is_float() else tested).null_count()
        if node.rows:
            means = (((outcome * weight).sum() / mass.sum()).alias(str(at)) for at, outcome in enumerate(outcomes))
            assert (node.weight, *node.counted) == pytest.approx(rows.select(mass.sum(), *means).row(0), abs=1e-6)
