"""A change between two periods, divided into mix and rate."""

import json

import polars as pl
import pytest
from click.testing import CliRunner
from polars import col

import pltree
from pltree.cli import main


def month(**rooms):
    """From each room's number of nights and price."""
    rows = [(room, float(price)) for room, (nights, price) in rooms.items() for _ in range(nights)]
    return pl.DataFrame(rows, ["room", "price"], orient="row")


MAY = month(small=(5, 100), large=(4, 200), suite=(1, 500))
TREE = pltree.fit(MAY, "price", algorithm="cart", multiway=True)


def parts(change):
    return {
        rule.split()[2]: pytest.approx((mix, rate)) for rule, mix, rate in change.leaves["rule", "mix", "rate"].rows()
    }


def test_each_rule_has_its_parts_as_worked_by_hand():
    change = TREE.explain_change(MAY, month(small=(3, 100), large=(6, 220), suite=(1, 500)))
    assert (change.before, change.after, change.total, change.mix, change.rate) == pytest.approx((180, 212, 32, 22, 10))
    # Both periods together have a mean of 196.
    assert list(parts(change).items()) == [
        ("small", (-0.2 * -96, 0)),
        ("large", (0.2 * 14, 0.5 * 20)),
        ("suite", (0, 0)),
    ]
    assert str(change).startswith("The mean of price: 180.0 -> 212.0 (+32.0)")


def test_a_leaf_that_one_period_lacks_is_all_mix():
    june = month(small=(5, 100), large=(5, 200))
    for change, total in ((TREE.explain_change(MAY, june), -30), (TREE.explain_change(june, MAY), 30)):
        assert (change.total, change.mix, change.rate) == pytest.approx((total, total, 0))
        assert change.leaves["total"].sum() == pytest.approx(total)
    assert TREE.explain_change(june, june).leaves["total"].to_list() == [0, 0, 0]


@pytest.mark.parametrize(
    ("target", "options", "figure"),
    [
        ("sex", {}, (col("sex") == "male").mean()),
        ("species", {"positive": "Gentoo"}, (col("species") == "Gentoo").mean()),
        (col("body_mass_g") > 4000, {}, (col("body_mass_g") > 4000).mean()),
        ("body_mass_g", {"task": "regression", "weight": "w"}, col("w").dot("body_mass_g") / col("w").sum()),
        ("body_mass_g", {"exposure": "w"}, col("body_mass_g").sum() / col("w").sum()),
    ],
)
def test_the_parts_add_up_to_the_change_in_any_tree(penguins, target, options, figure):
    rows = penguins.drop_nulls("body_mass_g").with_columns(w="bill_depth_mm")
    before, after = rows.filter(year=2007), rows.filter(year=2009)
    change = pltree.fit(rows, target, algorithm="cart", max_depth=4, **options).explain_change(before, after.lazy())
    assert change.mix + change.rate == pytest.approx(after.select(figure).item() - before.select(figure).item())
    assert change.total == pytest.approx(change.leaves["total"].sum())
    assert len(str(change).splitlines()) <= 12


def test_each_period_is_read_once():
    seen = []
    watched = MAY.lazy().map_batches(lambda batch: seen.append(batch.height) or batch, streamable=True)
    TREE.explain_change(watched, watched)
    assert sum(seen) == 2 * MAY.height


def test_periods_that_cannot_be_compared_are_refused(penguins):
    with pytest.raises(pltree.PltreeError, match="rows of after: There is no row"):
        TREE.explain_change(MAY, MAY.clear())
    with pytest.raises(pltree.PltreeError, match="positive="):
        pltree.fit(penguins, "species", algorithm="cart").explain_change(penguins, penguins)
    weighted = MAY.with_columns(w=2.0)
    with pytest.raises(pltree.PltreeError, match="Only one period has the weights 'w'"):
        pltree.fit(weighted, "price", weight="w").explain_change(weighted, MAY)


def test_the_command_line_gives_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    june = month(small=(3, 100), large=(6, 220))
    TREE.save("tree.json")
    MAY.write_parquet("may.parquet")
    june.write_csv("june.csv")
    expected, command = TREE.explain_change(MAY, june), ["explain-change", "tree.json", "may.parquet", "june.csv"]
    assert CliRunner().invoke(main, command).stdout == f"{expected}\n"
    assert json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout) == expected.to_dict()
    names, *lines = map(str.split, CliRunner().invoke(main, [*command, "--leaves"]).stdout.splitlines())
    printed = [float(line[names.index("rate")]) for line in lines]  # an amount, and no percentage
    assert printed == pytest.approx(expected.leaves["rate"].to_list(), rel=1e-3)
