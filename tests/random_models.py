"""Models built by hand or at random, awkward rows for them, and a plain walk that says where each row belongs."""

import itertools
import math
import random
import types
from dataclasses import replace
from decimal import Decimal

import polars as pl

from pltree import Tree
from pltree.tree.model import CategorySplit, Feature, Model, Node, Target, ThresholdSplit, Training
from pltree.tree.values import midpoint, to_series, to_values

INF = math.inf
LEAF = None
TEXTS = ["", " ", "a", "A", "a ", "null", "o'k", 'say "hi"', "back\\slash", "\\", "two\nlines", "\r", "%s", "?", "서울"]
TEXTS += ["😀", "--", "'); DROP TABLE t; --", "1", "01", "NaN", "*", "^a$", "$$", "{x}"]
FLOATS = [-INF, -1.6e308, -1.5, -0.0, 5e-324, 3e-9, 0.1, 0.3, 0.1 + 0.2, 1.0, 1 + 2**-52, 2.0**60, 1.2e308, INF]
MICROSECONDS = [-(10**15), -1, 0, 1, 999, 1000, 1_700_000_000_000_000, 1_700_000_000_000_001, 4 * 10**15]

POOLS = {
    "float": (pl.Float64(), FLOATS),
    "float32": (pl.Float32(), pl.Series([-INF, -2.5, 0.1, 0.2, 0.3, 16777218, 16777220, 3e38], dtype=pl.Float32)),
    "finite": (pl.Float64(), FLOATS[1:-1]),
    "finite32": (pl.Float32(), pl.Series([-2.5, 0.1, 0.2, 0.3, 16777218, 16777220, 3e38], dtype=pl.Float32)),
    "int": (pl.Int32(), [-(2**31), -7, -1, 0, 1, 2, 95, 96, 100, 2**31 - 1]),
    "big int": (pl.Int64(), [-(2**63), -(2**60) - 1, 0, 1, 2**53, 2**53 + 1, 2**60 + 1, 2**60 + 2, 2**63 - 1]),
    "uint128": (pl.UInt128(), [0, 1, 2**64, 2**127 - 1, 2**127, 2**128 - 2, 2**128 - 1]),
    "decimal": (pl.Decimal(12, 2), [Decimal(x) for x in ["-9999999999.99", "-0.01", "0", "0.10", "0.11", "0.12", "7"]]),
    "wide decimal": (pl.Decimal(38, 0), [Decimal(x) for x in [1 - 10**38, -1, 0, 1, 2, 10**38 - 2, 10**38 - 1]]),
    "date": (pl.Date(), [-100_000, -1, 0, 1, 19_781, 19_782, 100_000]),
    "datetime": (pl.Datetime("us"), MICROSECONDS),
    "zoned": (pl.Datetime("us", "Asia/Seoul"), MICROSECONDS),
    "nanoseconds": (pl.Datetime("ns"), [-1, 0, 100, 900, 1000, 1_700_000_000_000_000_001, 1_700_000_000_000_000_002]),
    "duration": (pl.Duration("ms"), [-86_400_001, -1, 0, 1, 2, 1000, 10**10]),
    "time": (pl.Time(), [0, 2000, 4000, 43_200 * 10**9, 86_400 * 10**9 - 2000]),
    "boolean": (pl.Boolean(), [False, True]),
    "text": (pl.String(), TEXTS),
    "enum": (pl.Enum(TEXTS[::-1]), TEXTS[::-1]),
}
NAMES = [
    "*",
    "^a$",
    "",
    "at",
    "state",
    'it\'s "x"',
    "two\nlines",
    "select",
    "a.b",
    "back\\slash",
    "%s",
    "서울",
    "`[x]`",
]
TARGET = Target("y", "classification", pl.String(), ("no", "o'k\\", "yes"))


def build(features, shape, target=TARGET, seed=0):
    """A tree from `shape`, which is LEAF or (split, shape of each branch...). Estimates are random."""
    rng = random.Random(seed)
    splits, children, todo = [], [], [(shape, None)]
    while todo:
        shape, parent = todo.pop()
        if parent is not None:
            children[parent].append(len(splits))
        todo += [(branch, len(splits)) for branch in reversed(shape[1:])] if shape else []
        splits.append(shape and shape[0])
        children.append([])
    nodes = []
    for number, (split, below) in enumerate(zip(splits, children, strict=True)):
        draws = [rng.random() for _ in target.classes]
        shares = tuple(draw / sum(draws) for draw in draws) or (rng.gauss(0, 100),)
        gain = split and rng.random()
        nodes.append(Node(number, 10, 10.0, shares, shares, 0.5, split=split, gain=gain, children=tuple(below)))
    return Tree(Model(target, tuple(features), tuple(nodes), Training("cart", "gini")))


def enlarged(tree, rows):
    """With 200 more leaves that no row reaches, so that it is scored as large trees are."""
    model, first = tree.model, len(tree.model.nodes)
    added = [replace(model.leaves[0], id=first + at) for at in range(200)]
    split = ThresholdSplit("padding", tuple(range(200)), missing=0)
    root = replace(model.root, id=first + 200, split=split, children=(model.root.id, *(leaf.id for leaf in added)))
    features = (*model.features, Feature("padding", "continuous", pl.Float32()))
    padded = rows.with_columns(padding=pl.lit(0, pl.Float32))
    return Tree(replace(model, features=features, nodes=(root, *model.nodes, *added))), padded


def stump(dtype, *cuts, name="x"):
    """Leaves 1, 2, ... are the intervals, and the last leaf is for missing values."""
    split = ThresholdSplit(name, cuts, len(cuts) + 1)
    return build([Feature(name, "continuous", dtype)], (split, *[LEAF] * (len(cuts) + 2)))


def fan(dtype, values):
    """Leaves 1, 2, ... are the values. Then come a leaf for other values and one for missing ones."""
    groups = (*((value,) for value in values), (), ())
    split = CategorySplit("x", groups, missing=len(values) + 1, other=len(values), multiway=True)
    return build([Feature("x", "nominal", dtype, tuple(values))], (split, *[LEAF] * len(groups)))


def staircase(depth):
    """A leaf at every level, alternately to the left of a cut in `up` and to the right of one in `down`."""
    shape = LEAF
    for level in reversed(range(depth)):
        if level % 2:
            shape = (ThresholdSplit("down", (-level - 0.5,), 0), shape, LEAF)
        else:
            shape = (ThresholdSplit("up", (level + 0.5,), 1), LEAF, shape)
    levels = [*range(0, depth, max(1, depth // 50)), 1, depth - 1, depth, None]
    rows = pl.DataFrame({"up": levels}).with_columns(down=-pl.col("up"))
    return build([Feature(name, "continuous", pl.Int64()) for name in rows.columns], shape), rows


def random_case(seed, pools=tuple(POOLS), names=NAMES, depth=5):
    """A random tree and 200 rows for it."""
    rng = random.Random(seed)
    features, columns, values_of = [], {}, {}
    for name in rng.sample(names, 4):
        dtype, values = POOLS[rng.choice(pools)]
        values_of[name] = values = list(values)
        continuous = (dtype.is_numeric() or dtype.is_temporal()) and rng.random() < 0.7
        kind = "continuous" if continuous else "ordinal" if dtype == pl.Enum else "nominal"
        features.append(Feature(name, kind, dtype, () if continuous else tuple(values)))
        missing = [None, math.nan] if dtype.is_float() else [None]
        columns[name] = to_series(rng.choices(values + missing, k=200), dtype)

    def grow(levels):
        if not levels or (levels < depth and rng.random() < 0.25):
            return LEAF
        feature = rng.choice(features)
        split, branches = (_thresholds if feature.kind == "continuous" else _groups)(rng, feature, values_of)
        return (split, *(grow(levels - 1) for _ in range(branches)))

    return build(features, grow(depth), seed=seed), pl.DataFrame(columns)


def _thresholds(rng, feature, values_of):
    values = values_of[feature.name]
    picked = sorted(rng.sample(values, rng.choice([1, 2, 2, 2, 2, 3, 5])))
    cuts = tuple(midpoint(low, high, feature.dtype) for low, high in itertools.pairwise(picked))
    missing = rng.randrange(len(cuts) + 2) if cuts else 1
    return ThresholdSplit(feature.name, cuts, missing), max(len(cuts), missing) + 1


def _groups(rng, feature, values_of):
    branches = rng.choice([2, 2, 2, 3, 4])
    homes = [(value, rng.randrange(branches + 1)) for value in values_of[feature.name]]
    groups = tuple(tuple(value for value, home in homes if home == branch) for branch in range(branches))
    return CategorySplit(feature.name, groups, rng.randrange(branches), rng.randrange(branches)), branches


def walk(tree, frame):
    """The id of each row's leaf, by Python's own exact comparisons."""
    columns = {column.name: to_values(column.alias("values")) for column in frame}
    leaves = []
    for row in range(frame.height):
        node = tree.model.root
        while split := node.split:
            value = columns[split.feature][row]
            if value is None or value != value:
                branch = split.missing
            elif isinstance(split, ThresholdSplit):
                branch = sum(value > cut for cut in split.cuts)
            else:
                branch = next((at for at, group in enumerate(split.groups) if value in group), split.other)
            node = tree.model.node[node.children[branch]]
        leaves.append(node.id)
    return leaves


def generated(tree, **options):
    """The module that `to_python` writes."""
    module = types.ModuleType("generated")
    exec(tree.to_python(**options), vars(module))
    return module
