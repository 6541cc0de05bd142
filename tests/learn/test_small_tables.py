"""Full trees on tiny random tables of every kind of column, where nodes have few rows, many ties and odd shapes."""

import numpy as np
import polars as pl
import pytest
from oracle import Oracle
from paths import BATCHES, PATHS, patched

import pltree

LEVELS = pl.Enum(list("31042"))


def random_column(rng, rows):
    numbers = pl.Series(rng.integers(0, rng.choice([2, 3, 4, 8]), rows))
    kinds = [numbers.cast(pl.String), numbers / 3, numbers % 2 == 0, (numbers % 5).cast(pl.String).cast(LEVELS)]
    column = kinds[rng.choice([0, 0, 1, 2, 3])]
    return column.scatter(np.flatnonzero(rng.random(rows) < rng.choice([0, 0.2])), None)


def random_table(criterion, seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([9, 16, 30])
    y = pl.Series(rng.permutation(rows) % rng.choice([2, 3, 5, 9]))
    table = pl.DataFrame({f"x{at}": random_column(rng, rows) for at in range(rng.integers(1, 4))})
    y = y.cast(pl.Float64 if criterion in ("squared_error", "poisson") else pl.String)
    return table.with_columns(y=y, w=rng.integers(1, 6, rows) / 2 if seed % 3 == 0 else 1.0)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("criterion", ["gini", "entropy", "twoing", "gain_ratio", "squared_error", "poisson"])
def test_every_split_is_the_best_whether_nodes_are_searched_alone_or_together(criterion, seed):
    data, options = random_table(criterion, seed), {"algorithm": "cart", "criterion": criterion, "weight": "w"}
    model = pltree.fit(data, "y", **options).model
    Oracle(data, "y", **options).check(model)
    for path in (BATCHES, list(PATHS.values())[seed % len(PATHS)]):
        with patched(path):
            assert pltree.fit(data, "y", **options).model.nodes == model.nodes


def test_a_run_that_repeats_one_bin_and_omits_another_is_not_taken_for_the_bins_in_order():
    data = pl.DataFrame({"x": [None, None, 1, 1, 1, 5, None], "text": list("ppprrrr"), "y": list("aabcccc")})
    Oracle(data, "y", "gini").check(pltree.fit(data, "y", algorithm="cart").model)
