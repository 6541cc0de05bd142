import json

import polars as pl
import pytest
from sketches import number, phone_plans, prices, sketch, steered

import pltree
from pltree import PltreeError
from pltree.tree.model import Target, ThresholdSplit

OLD = phone_plans()
NEW = sketch((ThresholdSplit("calls", (2.5,), 0), [90, 10], [40, 60]), number("calls", pl.Int64))
ROWS = pl.DataFrame({"tenure": [1, 1, 1, 40, 40], "plan": "basic", "calls": [0, 0, 5, 0, 9]})


@pytest.mark.parametrize("target", ["sex", "body_mass_g", "species"])
def test_moves_are_what_scoring_with_both_trees_gives(penguins, target):
    task = "regression" if target == "body_mass_g" else "classification"
    old, new = (
        pltree.fit(penguins.gather_every(2, at), target, task=task, algorithm="cart", max_depth=3) for at in (0, 1)
    )
    positive = {"sex": "male", "species": "Gentoo"}.get(target)
    before, after = (tree.proba_expr(positive) if positive else tree.expr() for tree in (old, new))
    scored = penguins.select(leaf=old.leaf_expr(), other_leaf=new.leaf_expr(), estimate=before, change=after - before)
    found = old.compare(new, penguins.lazy(), positive=positive)
    assert set(found.moves.select(*scored.columns, "rows").rows()) == set(scored.group_by(pl.all()).len().rows())
    assert (found.moves["rows"] * found.moves["change"].abs()).round(6).is_sorted(descending=True)
    assert (found.mean_change, found.mean_absolute_change) == pytest.approx(
        (scored["change"].mean(), scored["change"].abs().mean())
    )
    assert set(found.moves.select("other_leaf", "other_rule").rows()) <= set(new.rules().select("leaf", "rule").rows())


def test_the_summary():
    assert str(OLD.compare(NEW, ROWS)).splitlines() == [
        "Compared on 5 rows",
        "Size:         4 leaves, depth 2 -> 2 leaves, depth 1",
        "Features:     added 'calls'; dropped 'tenure', 'plan'",
        "Estimate:     48.1% -> 30.0% on average (share of rows where churn is yes)",
        "Change:       39.9 points for the average row, up or down",
        "Predictions:  60.0% get another class",
        "",
        "The weightiest of 4 moves:",
        "  75.0% -> 10.0% for 2 rows (40.0%)",
        "    from leaf 2: tenure <= 15 and (plan = basic or unseen)",
        "    to   leaf 1: calls <= 2",
        "  7.7% -> 60.0% for 1 row (20.0%)",
        "    from leaf 5: tenure > 15",
        "    to   leaf 2: calls > 2",
        "  75.0% -> 60.0% for 1 row (20.0%)",
        "    from leaf 2: tenure <= 15 and (plan = basic or unseen)",
        "    to   leaf 2: calls > 2",
    ]
    assert str(OLD.compare(OLD, ROWS)).endswith("Every row has the same estimate as before.")
    assert json.loads(json.dumps(OLD.compare(NEW, ROWS).to_dict()))["changed_share"] == pytest.approx(0.6)


def test_classes_are_matched_by_name():
    reordered = sketch([1, 6, 3], target=Target("churn", "classification", pl.String(), ("maybe", "yes", "no")))
    assert set(OLD.compare(reordered, ROWS).moves["other_estimate"]) == {0.6}
    assert set(reordered.compare(OLD, ROWS, positive="maybe").moves["other_estimate"]) == {0.0}
    assert set(reordered.compare(OLD, ROWS).moves["class"]) == {"yes"}
    assert set(OLD.compare(steered(NEW, target={"positive": "no"}), ROWS).moves["class"]) == {"no"}


@pytest.mark.parametrize(
    "other, rows, message",
    [
        (prices(), ROWS, "cannot be compared"),
        (sketch([1, 1], target=Target("y", "classification", pl.Int8(), (0, 1))), ROWS, "no class in common"),
        (NEW, ROWS.drop("calls"), "No column 'calls'"),
        (NEW, ROWS.clear(), "no row"),
        (NEW, ROWS.with_columns(plan=pl.lit("Basic")), "'Basic' where training had 'basic'"),
        (ROWS, NEW, "the other Tree first"),
    ],
)
def test_what_cannot_be_compared(other, rows, message):
    with pytest.raises(PltreeError, match=message):
        OLD.compare(other, rows)
