"""Exact thresholds from bins: opening those that could win gives the tree of a bin for each value."""

import math
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from oracle import Oracle
from paths import GROUP_BY, IN_PARTS, OPENED, PATHS, patched, recorded
from tables import RISING, STEP, awkward_table, predictions

import pltree

OPENINGS = [name for name in PATHS if name.startswith("opened")]
CRITERIA = [
    *((name, classes) for name in ("gini", "entropy", "twoing", "gain_ratio", "c45") for classes in (2, 5)),
    ("squared_error", "amount"),
    ("poisson", "count"),
]
ROWS = 90
SPREAD = np.random.default_rng(0).random(ROWS)


def options_for(criterion):
    if criterion == "c45":
        return {"algorithm": "c45", "criterion": "gain_ratio", "prune": "none", "max_depth": 2}
    return {"algorithm": "cart", "criterion": criterion, "max_depth": 2}


def splits(tree):
    return [(node.rows, node.split) for node in tree.model.nodes]


def assert_opening_is_exact(data, paths, slack=0.0, **options):
    with patched(GROUP_BY):
        plain = pltree.fit(data, "y", **options)
    Oracle(data, "y", **options).check(plain.model, slack=slack)
    for path in paths:
        with patched(PATHS[path]):
            assert splits(pltree.fit(data, "y", **options)) == splits(plain), path


@pytest.mark.parametrize("criterion, outcome", CRITERIA)
def test_every_way_to_open_bins_gives_the_oracles_tree(criterion, outcome):
    assert_opening_is_exact(awkward_table(ROWS, outcome), OPENINGS, **options_for(criterion))


@pytest.mark.parametrize("seed, case", list(enumerate(CRITERIA)), ids=str)
@pytest.mark.parametrize("demand", ["weights", "weights far apart", "class weights or exposure", "rows and gain"])
def test_bounds_hold_under_weights_and_limits(seed, case, demand):
    criterion, outcome = case
    data, options = awkward_table(ROWS, outcome, seed + 1), options_for(criterion)
    if demand == "weights":
        data, options["weight"] = data.with_columns(w=SPREAD + 0.05), "w"
    elif demand == "weights far apart":
        data, options["weight"] = data.with_columns(w=np.where(SPREAD < 0.05, 1e-9, SPREAD * 1e3)), "w"
        options |= {"slack": 1e-9} | ({} if criterion == "c45" else {"min_samples_leaf": 4})
    elif demand == "rows and gain":
        options |= {} if criterion == "c45" else {"min_samples_leaf": 17, "min_gain": 0.02}
    elif criterion == "poisson":
        data, options["exposure"] = data.with_columns(years=SPREAD + 0.05), "years"
    elif criterion != "squared_error":
        options["class_weight"] = {"c1": 6.5}
    assert_opening_is_exact(data, ["opened", "opened in parts"], **options)


@pytest.mark.parametrize("criterion, outcome", [case for case in CRITERIA if case[0] != "c45"])
@pytest.mark.parametrize("start", [0, 130, 310])
def test_a_bin_whose_edges_gain_nothing_is_opened_for_the_cut_inside(criterion, outcome, start):
    labels = np.arange(360) % (outcome if isinstance(outcome, int) else 2)
    labels[start : start + 40].sort()
    decoy = np.arange(360) <= (outcome if criterion == "gain_ratio" else 0)  # a weak split that sets the floor
    y = labels.astype(str) if isinstance(outcome, int) else labels * 1.0
    data = pl.DataFrame({"decoy": decoy, "x": np.arange(360) / 2, "y": y})
    assert_opening_is_exact(data, ["opened", "opened in parts"], **options_for(criterion) | {"max_depth": 1})


def test_the_paths_divide_bins_and_open_them_in_stretches():
    found = {}
    for path in OPENINGS:
        with patched(PATHS[path]), recorded("search.refine.opened") as found[path]:
            pltree.fit(awkward_table(ROWS, 2), "y", algorithm="cart", max_depth=1)
    assert [call[-2:] for call in found["opened"]] == [(False, False)]
    assert [call[-2:] for call in found["opened in parts"]] == [(True, False), (False, True)]
    stretches = [(id(bins), places[0], places[-1]) for bins, places, *_ in found["opened in stretches"]]
    assert any((bins, last) == after[:2] for (bins, _, last), after in pairwise(stretches))


@pytest.mark.parametrize("criterion, outcome", [case for case in CRITERIA if case[0] != "c45"])
def test_few_bins_are_opened(criterion, outcome):
    x = np.random.default_rng(0).normal(size=(4000, 3))
    level = np.digitize(x[:, 0], np.linspace(0.3, 0.9, outcome - 1 if isinstance(outcome, int) else 1))
    data = pl.DataFrame(x).with_columns(y=level.astype(str) if isinstance(outcome, int) else level * 2.0)
    with patched({name: 0 for name in OPENED if "BINS" not in name}), recorded("search.refine.opened") as calls:
        pltree.fit(data, "y", algorithm="cart", criterion=criterion, max_depth=1)
    assert 0 < sum(bins["rows"][places].sum() for bins, places, *_ in calls) < 0.3 * x.size


@pytest.mark.parametrize("x", RISING.values(), ids=RISING)
def test_a_cut_inside_a_bin_is_exact_for_every_dtype(x):
    data = pl.select(step=pl.int_range(0, 120_000, 401))
    data = data.select(
        other=STEP * 7919 % 1009 / 3, x=pl.when(STEP % 13 > 0).then(x), y=STEP.is_between(31_234, 90_000)
    )
    plain = pltree.fit(data, "y", algorithm="cart", max_depth=2)
    assert plain.used_features[-1] == "x"
    for path in ("opened in long columns", "opened in parts"):
        with patched(PATHS[path]):
            assert pltree.fit(data, "y", algorithm="cart", max_depth=2) == plain


@pytest.mark.parametrize(
    "low, high",
    [(-math.inf, -1e300), (-5e-324, 0.0), (0.0, 5e-324), (1.0, math.nextafter(1, 2)), (1e308, math.inf)],
)
@pytest.mark.parametrize("changes", [OPENED, IN_PARTS], ids=["whole", "parts"])
def test_neighbouring_floats_are_told_apart(low, high, changes):
    data = pl.DataFrame({"x": [low, high, -0.0, *np.linspace(-3, 3, 50)]}).with_columns(y=pl.col("x") > low)
    with patched(changes):
        tree = pltree.fit(data, "y", algorithm="cart")
    assert tree.n_leaves == 2
    assert predictions(tree, data).equals(data["y"])


@pytest.mark.parametrize("low, high", [(50_010, 50_040), (199_950, 199_980), (5, 30)])
def test_a_narrow_band_within_one_bin_of_a_large_table_is_found(low, high):
    noise = np.random.default_rng(0).normal(size=200_000)
    data = pl.DataFrame({"noise": noise, "x": range(200_000)}).with_columns(y=pl.col("x").is_between(low, high))
    assert predictions(pltree.fit(data, "y", algorithm="cart", max_depth=2), data).equals(data["y"])
