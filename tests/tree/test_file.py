import copy
import dataclasses
import json
import math
import pickle
import random
from decimal import Decimal

import polars as pl
import pytest
from random_models import LEAF, POOLS, build, fan, random_case, staircase, stump

import pltree
from pltree import PltreeError, Tree
from pltree.tree import file
from pltree.tree.model import MAX_DEPTH, CategorySplit, Feature, Target, ThresholdSplit, Training, Validation


def small_tree():
    features = [Feature("x", "continuous", pl.Int64()), Feature("c", "nominal", pl.String(), ("p", "q"))]
    groups = CategorySplit("c", (("p",), ("q",)), missing=0, other=1)
    return build(features, (ThresholdSplit("x", (1.5,), 0), LEAF, (groups, LEAF, LEAF)))


def reopened(tree):
    return Tree(file.decode(file.encode(tree.model), "the test's tree"))


def places(part, path=()):
    for key, value in part.items() if isinstance(part, dict) else enumerate(part):
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


def edited(document, path, value):
    document = part = copy.deepcopy(document)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize("pool", POOLS)
def test_every_dtype_and_value_comes_back_exactly(pool):
    for seed in range(3):
        tree, _ = random_case(seed, [pool], depth=3)
        again = reopened(tree)
        assert again == tree
        assert repr(again.model) == repr(tree.model)  # which also tells 1 from 1.0, and 0.10 from 0.1


@pytest.mark.parametrize(
    "dtype, classes",
    [
        (pl.Boolean(), (False, True)),
        (pl.UInt8(), (0, 255)),
        (pl.Float64(), (-math.inf, 0.1)),
        (pl.String(), ("Infinity", "1.5")),
        (pl.Enum(["b", "unused", "a"]), ("b", "a")),
        (pl.Categorical(), ("a", "b")),
        (pl.Categorical(pl.Categories("grades", "school", pl.UInt8)), ("a", "b")),
        (pl.Decimal(38, 38), (Decimal("0E-38"), Decimal("1E-38"))),
        (pl.Datetime("ns", "UTC"), (1, 2)),
    ],
)
def test_classes_keep_their_dtype(dtype, classes):
    tree = build([], LEAF, Target("y", "classification", dtype, classes, (1.0, 2.5), "col(x) > 1"))
    assert reopened(tree) == tree
    assert pl.DataFrame({"x": [1]}).select(reopened(tree).expr()).dtypes == [dtype]


@pytest.mark.parametrize("dtype, name", [(pl.Float64(), "Infinity"), (pl.Decimal(5, 1), "1.5")])
def test_a_name_that_spells_a_number_stays_text(dtype, name):
    tree = stump(dtype, Decimal(name) if dtype.is_decimal() else float(name), name=name)
    assert repr(reopened(tree).model) == repr(tree.model)


def test_a_target_s_expression_outlasts_every_edit_but_is_not_saved(penguins):
    tree = pltree.fit(penguins, pl.col("body_mass_g") > 4000, algorithm="cart", max_depth=2)
    edited = tree.prune(max_leaves=3).collapse(0).split(0, "year", penguins).refit(penguins).decide(threshold=0.9)
    assert edited.evaluate(penguins).accuracy == pytest.approx((penguins["body_mass_g"] <= 4000).mean())
    assert reopened(edited) == edited
    with pytest.raises(PltreeError, match="target="):
        reopened(edited).evaluate(penguins)


def test_the_record_of_training_comes_back():
    training = Training("auto", "entropy", "w", 3, 4, (("id", "id-like"),), Validation("5 folds", 0.25, math.inf))
    training = dataclasses.replace(training, weight_type="precision")
    tree = Tree(dataclasses.replace(small_tree().model, training=training))
    assert reopened(tree) == tree


def test_a_field_that_was_left_out_gives_the_same_file_as_its_default():
    content = file.encode(small_tree().model)
    short = content.replace(b', "dispersion": 1.0', b"").replace(b', "infinite_share": 0.0', b"")
    assert len(short) < len(content) and file.encode(file.decode(short, "it")) == content


def test_a_share_of_gaps_that_was_left_out_is_not_taken_for_none():
    short = file.encode(small_tree().model).replace(b', "missing_share": 0.0', b"")
    with pytest.raises(PltreeError, match="missing_share"):
        file.decode(short, "it")


def test_a_saved_file_is_plain_json_with_a_line_for_each_node(tmp_path):
    tree = stump(pl.Float64(), -math.inf, 0.1)
    tree.save(tmp_path / "tree.json")
    text = (tmp_path / "tree.json").read_text()
    document = json.loads(text, parse_constant=pytest.fail)
    assert (document["format"], document["version"]) == ("pltree", 3)
    assert document["nodes"][0]["split"]["cuts"] == ["-Infinity", 0.1]
    assert sum('"id"' in line for line in text.splitlines()) == 5
    assert pltree.load(tmp_path / "tree.json") == tree


def test_the_deepest_and_very_wide_trees_pickle():
    for tree in (staircase(MAX_DEPTH)[0], fan(pl.Int64(), range(6000))):
        assert pickle.loads(pickle.dumps(tree)) == tree


@pytest.mark.parametrize(
    "path, value, mentions",
    [
        (("version",), 4, "newer.*Upgrade"),
        (("version",), 0, "version"),
        (("format",), "onnx", "no pltree model"),
        (("surprise",), 1, "surprise"),
        (("nodes",), [], "0 nodes"),
        (("nodes", 2, "children"), [3, 0], "form a tree"),
        (("nodes", 2, "children"), [2, 2], "form a tree"),
        (("nodes", 0, "children"), [1, 1], "form a tree"),
        (("nodes", 4, "children"), [0], "form a tree"),
        (("nodes", 4, "id"), 3, "same id"),
        (("nodes", 0, "split"), None, "no split"),
        (("nodes", 0, "split", "feature"), "z", "'z'"),
        (("nodes", 0, "split", "feature"), "c", "thresholds"),
        (("nodes", 0, "split", "cuts"), ["1.5"], "dtype"),
        (("nodes", 0, "split", "cuts"), [2, 1], "ascend"),
        (("nodes", 0, "split", "cuts"), [1, 2], "one child"),
        (("nodes", 0, "split", "missing"), 7, "does not exist"),
        (("nodes", 2, "split", "other"), 2, "does not exist"),
        (("nodes", 2, "split", "groups"), [["p"], ["p"]], "twice"),
        (("nodes", 2, "split", "groups"), [["p"], [1]], "dtype"),
        (("nodes", 1, "estimate"), [1.0], "each class"),
        (("nodes", 1, "estimate"), [2, -1, 0], "shares"),
        (("nodes", 1, "weight"), 0, "weight"),
        (("features", 0, "dtype"), {"type": "__import__('os')"}, "unknown"),
        (("features", 1, "dtype"), {"type": "Datetime", "unit": "us", "zone": "Mars/Olympus"}, "time zone"),
        (("features", 1, "name"), "x", "same name"),
        (("features", 0, "missing_share"), 1.5, r"<= 1.*features\[0\].missing_share"),
        (("nodes", 2, "split", "surprise"), 1, "surprise"),
        (("nodes", 1, "weight"), "Infinity", r"nodes\[1\].weight"),
        (("target", "classes"), ["a", "a", "b"], "twice"),
        (("target", "class_weights"), [0, 0, 0], "weight"),
        (("target", "task"), "regression", "classes"),
    ],
)
def test_an_inconsistent_file_is_refused_by_name(path, value, mentions, tmp_path):
    (tmp_path / "tree.json").write_bytes(edited(json.loads(file.encode(small_tree().model)), path, value))
    with pytest.raises(PltreeError, match=f"tree.json.*{mentions}"):
        pltree.load(tmp_path / "tree.json")


def test_any_one_wrong_value_is_refused_or_leaves_a_tree_that_scores():
    rng = random.Random(0)
    wrong = [None, True, -1, 0, 1, 10**40, 10**400, 0.5, 1e308, "", "Infinity", "1e999999999", [], [[]], {}]
    refused = 0
    for seed in range(40):
        tree, rows = random_case(seed, depth=2)
        document = json.loads(file.encode(tree.model))
        for path in rng.sample(list(places(document)), 8):
            try:
                damaged = Tree(file.decode(edited(document, path, rng.choice(wrong)), "it"))
            except PltreeError:
                refused += 1
            else:
                assert damaged.predict(rows).height == rows.height
    assert refused > 200


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"\xff\xfe{}", b"PAR1", pickle.dumps([1]), b'{"a":' * 100_000, b'{"nodes":' + b"[" * 100_000],
    ids=["empty", "list", "not UTF-8", "Parquet", "pickle", "nested objects", "nested lists"],
)
def test_what_is_no_model_is_refused_by_name(content, tmp_path):
    (tmp_path / "tree.json").write_bytes(content)
    with pytest.raises(PltreeError, match=r"tree\.json.*no pltree model"):
        pltree.load(tmp_path / "tree.json")


def test_a_file_cut_off_anywhere_is_refused():
    content = file.encode(small_tree().model).strip()
    for end in range(len(content)):
        with pytest.raises(PltreeError, match="damaged"):
            file.decode(content[:end], "it")


def test_an_absent_file_and_a_folder_are_refused_by_name(tmp_path):
    for path in (tmp_path / "absent.json", tmp_path):
        with pytest.raises(PltreeError, match=path.name):
            pltree.load(path)


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "huge.json").open("wb") as sparse:
        sparse.truncate(file.MAX_BYTES + 1)
    with pytest.raises(PltreeError, match=r"huge\.json.*at most"):
        pltree.load(tmp_path / "huge.json")


def test_what_load_would_refuse_is_not_saved(tmp_path, monkeypatch):
    path = tmp_path / "tree.json"
    small_tree().save(path)
    with pytest.raises(PltreeError, match="deep"):
        staircase(MAX_DEPTH + 1)[0].save(path)
    with monkeypatch.context() as patch, pytest.raises(PltreeError, match="at most"):
        patch.setattr(file, "MAX_BYTES", 100)
        stump(pl.Int64(), 1.5).save(path)
    assert pltree.load(path) == small_tree()
    assert list(tmp_path.iterdir()) == [path]
