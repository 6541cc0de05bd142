import json
import os
from pathlib import Path

import polars as pl
import pytest

import pltree
from pltree import PltreeError

ROWS = pl.select(x=pl.int_range(60)).with_columns(y=pl.col("x") * 1.0, key=pl.col("x") // 5, flat=1)


def memorised(found):
    """A tree that is grown until pure on ROWS has a leaf for each row that it saw."""
    return [set(tree.rules()["mean"]) for tree in found.trees]


def test_each_row_is_tested_once_by_a_tree_that_never_saw_it():
    found = pltree.cross_validate(ROWS, "y", folds=4, algorithm="cart")
    held_out = [set(ROWS["y"]) - seen for seen in memorised(found)]
    assert sorted(y for part in held_out for y in part) == ROWS["y"].to_list()
    errors = [
        ROWS.filter(pl.col("y").is_in(part)).select((tree.expr() - pl.col("y")).abs().mean()).item()
        for tree, part in zip(found.trees, held_out, strict=True)
    ]
    assert found.folds.select("fold", "rows", "leaves").rows() == [(at, 15, 45) for at in range(4)]
    assert found.folds["mae"].to_list() == pytest.approx(errors)
    mae = found.metrics.filter(metric="mae")
    assert mae.select("mean", "std").row(0) == pytest.approx((sum(errors) / 4, pl.Series(errors).std()))
    assert found.features.rows() == [("x", 1, 1, 1), ("flat", 0, 0, 0), ("key", 0, 0, 0)]
    assert "4 random folds" in str(found) and json.dumps(found.to_dict(), allow_nan=False)
    assert memorised(pltree.cross_validate(ROWS, "y", folds=4, algorithm="cart", seed=1)) != memorised(found)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String, pl.Categorical, pl.Float64])
def test_groups_are_held_out_whole_and_are_no_feature(dtype):
    key = pl.when(pl.col("key") > 0).then(pl.col("key").cast(pl.String).cast(dtype))
    found = pltree.cross_validate(ROWS.with_columns(key=key), "y", group_by="key", exclude="flat", algorithm="cart")
    assert found.folds["rows"].sum() == 60 and found.features["feature"].to_list() == ["x"]
    assert all(len(seen) == 5 * len({y // 5 for y in seen}) for seen in memorised(found))


def test_each_period_is_tested_by_a_tree_from_the_earlier_ones():
    found = pltree.cross_validate(ROWS.reverse(), "y", folds=3, order_by="key", algorithm="cart")
    assert memorised(found) == [set(range(end)) for end in (15, 30, 45)]
    assert found.folds["mae"].to_list() == [8, 8, 8]
    crowded = ROWS.with_columns(pl.col("key").clip(8))
    assert pltree.cross_validate(crowded, "y", folds=3, order_by="key", algorithm="cart").folds["rows"].sum() == 15


def test_files_on_disk_give_what_memory_does(penguins, tmp_path):
    penguins.write_parquet(tmp_path / "p.parquet")
    penguins.write_csv(tmp_path / "p.csv")
    options = {"folds": 3, "features": ["island", "bill_length_mm"], "group_by": "year", "max_depth": 2}
    wanted = pltree.cross_validate(penguins, pl.col("body_mass_g") > 4000, **options)
    for name in ("p.parquet", "p.csv"):
        found = pltree.cross_validate(tmp_path / name, pl.col("body_mass_g") > 4000, memory_limit="100MB", **options)
        assert str(found) == str(wanted)


def test_rows_that_stand_for_many_get_a_note():
    found = pltree.cross_validate(ROWS, "y", 2, weight="key", weight_type="frequency", algorithm="cart", max_depth=0)
    assert "held out whole" in str(found)


@pytest.mark.parametrize(
    "options, mentions",
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": 61}, "there are 60"),
        ({"group_by": "flat"}, "5 groups"),
        ({"order_by": "flat"}, "6 values"),
        ({"criterion": "gamma"}, "In fold 0: .*Gamma"),
        ({"group_by": ["key", "x"]}, "one column"),
        ({"group_by": "nobody"}, "No column"),
        ({"group_by": "key", "order_by": "x"}, "one of them"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(options, mentions):
    with pytest.raises(PltreeError, match=mentions):
        pltree.cross_validate(ROWS, "y", **options)


def test_a_cluster_gives_what_memory_does(tmp_path):
    distributed = pytest.importorskip("distributed")
    ROWS.write_parquet(path := tmp_path / "rows.parquet")
    local = {"host": "127.0.0.1", "processes": True, "dashboard_address": "127.0.0.1:0", "n_workers": 1}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        for folding in ({}, {"group_by": "key"}, {"order_by": "key"}):
            options = {"folds": 2, "algorithm": "cart", "max_depth": 2, **folding}
            found = pltree.cross_validate(path, "y", client=client, **options)
            assert found.trees == pltree.cross_validate(ROWS, "y", **options).trees


def test_a_target_that_looks_at_other_rows_is_computed_before_they_are_parted():
    rows = pl.select(x=pl.int_range(300) * 7 % 11).with_columns(before=pl.col("x").shift())
    found = pltree.cross_validate(rows, pl.col("before").shift(-1) > 5, algorithm="cart")
    assert found.folds["accuracy"].to_list() == [1] * 5
    assert found.features["feature"].to_list() == ["x"]


@pytest.mark.parametrize("algorithm", ["auto", "cart"])
def test_copies_get_a_note_with_any_algorithm(algorithm):
    rows = pl.select(x=pl.int_range(200) / 7).with_columns(y=pl.col("x").sin(), z=pl.col("x").cos())
    assert not pltree.cross_validate(rows, "y", folds=2, algorithm=algorithm).notes
    assert "copies" in pltree.cross_validate(pl.concat([rows, rows]), "y", folds=2, algorithm=algorithm).notes[0]


def test_the_search_for_copies_keeps_to_the_memory_limit(tmp_path, monkeypatch):
    rows, folders, mkdir = pl.select(x=pl.int_range(150_000) / 7, y=pl.int_range(150_000) / 3), [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, *mode: (folders.append(path), mkdir(path, *mode)))
    pltree.cross_validate(rows, "y", 2, algorithm="cart", max_depth=0, memory_limit="1MB", temp_dir=tmp_path)
    assert sum(Path(folder).parent == tmp_path for folder in folders) == 3  # one for each fold, and one for the search
