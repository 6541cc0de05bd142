"""What a level costs. A query takes a fixed time however small its table, so their number sets a small fit's speed."""

from unittest import mock

import polars as pl
import pytest
from paths import OPENED, patched
from tables import FEATURES, mixed_table

import pltree

DEPTH = 8


def queries(data, target, **options):
    """And the number of nodes."""
    with mock.patch.object(pl.LazyFrame, "collect", autospec=True, side_effect=pl.LazyFrame.collect) as collect:
        tree = pltree.fit(data, target, features=FEATURES, **options)
    assert tree.depth == options["max_depth"]
    return collect.call_count, len(tree.model.nodes)


@pytest.mark.parametrize(
    "target, options, changes, ceiling",
    [
        ("flag", {"algorithm": "cart"}, {}, 10),
        ("kind", {"algorithm": "cart"}, {}, 32),
        ("amount", {"algorithm": "cart", "weight": "w"}, {}, 12),
        ("flag", {"algorithm": "cart"}, OPENED, 19),
        ("kind", {"prune": "none"}, {}, 40),
    ],
)
def test_a_level_takes_few_queries_however_many_nodes_it_has(target, options, changes, ceiling):
    data = mixed_table(1500)
    with patched(changes):
        queries(data, target, max_depth=1, **options)  # which fills the caches
        (above, nodes_above), (below, nodes) = (
            queries(data, target, max_depth=depth, **options) for depth in (DEPTH - 1, DEPTH)
        )
    assert nodes - nodes_above > 40
    assert below - above <= ceiling


@pytest.mark.parametrize("limit", ["MAX_DEPTH", "MAX_NODES"])
def test_a_tree_past_a_limit_is_refused(limit):
    with patched({f"grow.{limit}": 3}), pytest.raises(pltree.PltreeError, match="Pass max_depth"):
        pltree.fit(mixed_table(100), "amount", features=FEATURES, algorithm="cart")
