"""Every way to count gives the matrix of the plain group-by, and so the same tree."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Oracle
from paths import GROUP_BY, HISTOGRAMS, LONG_COLUMNS, PATHS, SHARDS, SORTING, patched, recorded
from tables import FEATURES, awkward_table, mixed_table

import pltree
from pltree.learn.accelerate.counting import _dense_counts
from pltree.learn.accelerate.histograms import Histograms, dense, sparse
from pltree.learn.accelerate.runs import count_by_sorting
from pltree.learn.accelerate.subtraction import by_subtraction
from pltree.learn.counts import Request, added_up, count_by_group, in_order
from pltree.learn.lineage import Lineage
from pltree.learn.store.rows import Shard

NODES, FEATURE_COUNT, BINS = 5, 3, 4
KINDS = {  # the labels of a bin, and the summands
    "two classes": (1, ["sum"]),
    "many classes": (3, []),
    "weighted classes": (3, ["weight"]),
    "amounts": (1, ["weight", "sum", "squares"]),
}


@st.composite
def levels(draw, kind):
    """A shard with some of its rows still in nodes, and a request for some of those nodes and features."""
    rng, height = np.random.default_rng(draw(st.integers(0, 999))), draw(st.sampled_from([40, 7, 1]))
    codes = np.concatenate([rng.integers(0, BINS, height) + BINS * feature for feature in range(FEATURE_COUNT)])
    sums = {name: rng.integers(-(2**56), 2**56, height) for name in ("weight", "sum", "squares")}
    rows = pl.DataFrame(sums | {"row": range(height), "label": rng.integers(0, 3, height)})
    rows = rows.with_columns(node=rng.integers(0, draw(st.sampled_from([NODES, 1])), height))
    rows = rows.with_columns(pl.col("row", "label", "node").cast(pl.UInt32))
    if kind == "two classes":
        rows = rows.with_columns(sum=pl.col("label") % 2)
    rows = rows.filter(rng.random(height) < draw(st.sampled_from([1, 0.7, 0]))).sort("node", "row")
    shard = Shard(0, height=height, codes=pl.Series(codes, dtype=pl.UInt16).to_frame(), training=rows)
    nodes = pl.Series(sorted(draw(st.sets(st.integers(0, NODES - 1), min_size=1))), dtype=pl.UInt32)
    features = draw(st.sampled_from([range(FEATURE_COUNT), range(1, 3), range(2, 3)]))
    return shard, Request(nodes, features, FEATURE_COUNT * BINS, *KINDS[kind])


def counted_one_by_one(shard, request):
    cells, nodes = defaultdict(Counter), request.nodes.to_list()
    for row in shard.training.filter(pl.col("node").is_in(nodes)).iter_rows(named=True):
        for feature in request.features:
            slot = nodes.index(row["node"]) * request.bins + shard.bins(feature)[row["row"]]
            cells[slot * request.labels + row["label"] % request.labels].update(row | {"rows": 1})
    return [(cell, *(cells[cell][name] for name in ("rows", *request.summands))) for cell in sorted(cells)]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=30)
@given(data=st.data(), is_long=st.booleans())
def test_every_way_to_count_gives_the_group_by(kind, data, is_long):
    shard, request = data.draw(levels(kind))
    with patched(LONG_COLUMNS if is_long else {}):
        rows = request.rows_in(shard)
        plain = in_order(count_by_group(shard, rows, request))
        assert plain.rows() == counted_one_by_one(shard, request)
        assert count_by_sorting(shard, rows, request).rows() == plain.rows()
        assert sparse(dense(plain, request.cells).get_columns()).rows() == plain.rows()
        if "weight" not in request.summands:
            filled = _dense_counts(shard, request, only_rows=True)
            assert sparse(filled.get_columns()).rows() == plain.rows()


@settings(max_examples=25)
@given(levels("amounts"), st.integers(1, 4))
def test_the_matrices_of_shards_add_up_to_that_of_all_rows(level, count):
    shard, request = level
    parts = [replace(shard, training=shard.training.filter(pl.col("row") % count == at)) for at in range(count)]
    total = added_up(count_by_sorting(part, request.rows_in(part), request) for part in parts)
    assert total.rows() == counted_one_by_one(shard, request)


def test_of_two_siblings_only_the_smaller_is_counted():
    family = replace(Lineage.of_roots(3), parents=[0, 0, 1], siblings=[1, 0, None])
    true, asked = {0: [5, 1], 1: [0, 2], 2: [3, 3]}, []

    def count(nodes):
        asked.extend(nodes)
        return Histograms.of(nodes, [pl.Series([cell for node in nodes for cell in true[node]])])

    found = by_subtraction([0, 2], family, [6, 2, 6], Histograms.of([0, 1], [pl.Series([5, 3, 9, 9])]), count)
    assert asked == [1, 2]
    assert found.of_nodes([0, 2])[0].to_list() == true[0] + true[2]


@pytest.mark.parametrize(
    "path, step",
    [
        ("group-by", "accelerate.counting.count_by_group"),
        ("sorting", "accelerate.counting.count_by_sorting"),
        ("sorting", "route.Targets.at"),
        ("histograms", "accelerate.counting.histogram"),
        ("histograms", "accelerate.counting.by_subtraction"),
        ("some histograms", "accelerate.counting.histogram"),
        ("some histograms", "accelerate.counting._sparse_counts"),
        ("some histograms", "accelerate.binning.BinTable.search_sorted"),
    ],
)
def test_each_path_reaches_its_step(path, step):
    with patched(PATHS[path]), recorded(step) as calls:
        pltree.fit(awkward_table(200, 2), "y", algorithm="cart", max_depth=4)
    assert calls


def test_features_are_counted_in_shares_where_room_is_short():
    with patched(PATHS["shares of features"]), recorded("search.level.counts_of") as calls:
        pltree.fit(awkward_table(200, 2), "y", algorithm="cart", max_depth=1)
    assert len({features for _, _, features, *_ in calls}) == 4


@pytest.mark.parametrize("outcome, criterion", [(2, "gini"), (5, "entropy"), ("amount", "squared_error")])
@pytest.mark.parametrize("weight", [None, "w"])
def test_every_counting_path_gives_the_oracles_tree(outcome, criterion, weight):
    data = awkward_table(100, outcome).with_columns(text=pl.format("t{}", pl.col("smooth").rank("ordinal") // 25))
    data = data.with_columns(w=pl.int_range(pl.len()) % 4 + 0.5) if weight else data
    options = {"algorithm": "cart", "criterion": criterion, "weight": weight, "max_depth": 3}
    with patched(GROUP_BY):
        plain = pltree.fit(data, "y", **options)
    Oracle(data, "y", **options).check(plain.model)
    for path in ("sorting", "histograms", "some histograms", "shares of features"):
        with patched(PATHS[path]):
            assert pltree.fit(data, "y", **options).model.nodes == plain.model.nodes, path


@pytest.mark.parametrize("target, options", [("flag", {}), ("kind", {"multiway": True}), ("amount", {"weight": "w"})])
def test_the_default_does_not_depend_on_the_path(target, options):
    data, options = mixed_table(400), options | {"features": FEATURES, "max_depth": 3}
    with patched(GROUP_BY):
        plain = pltree.fit(data, target, **options)
    for changes in (HISTOGRAMS | LONG_COLUMNS, SORTING | SHARDS, {"store.budget.Budget.most_cells": 500}):
        with patched(changes):
            assert pltree.fit(data, target, **options) == plain
