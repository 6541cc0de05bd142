"""Every kind of steering at once: saved, and in every export."""

import polars as pl
import pytest
import sql_engines
from random_models import generated
from steering import fit, loans, reloaded, values

from pltree import PltreeError

DATA = loans(1_500)
POLICY = {"monotone": {"amount": 1, "grade": 1}, "round_to": {"amount": 500}, "cuts": {"age": [25, 40, 65]}}
JOBS = {
    "policy": ("status", {"positive": "bad", "start": ("age", 25), "max_leaves": 8, "class_weight": "balanced"}),
    "rates": ("claims", {"exposure": "years", "weight": "w", "start": "purpose"}),
    "intervals": ("loss", {"quantiles": [0.1, 0.9], "start": fit(DATA, "bad", max_depth=2, **POLICY)}),
}


@pytest.fixture(scope="module", params=JOBS)
def tree(request):
    target, options = JOBS[request.param]
    return fit(DATA, target, max_depth=3, **POLICY, **options)


def test_an_edited_tree_is_saved_and_exported_whole(tree, tmp_path):
    first, second = tree.model.root.children
    edited = (
        tree.split(second, "amount", DATA).collapse(second).split(second, "age", DATA, 65).split(first, "purpose", DATA)
    )
    loaded, rows = reloaded(edited, tmp_path), DATA.head(400)
    assert loaded == edited
    assert loaded.to_text() == edited.to_text()
    module = generated(loaded)
    outputs = [({"output": "leaf"}, edited.leaf_expr(), module.leaf())]
    if tree.classes:
        outputs.append(({"output": "probability"}, edited.proba_expr("bad"), module.probability().struct["bad"]))
    else:
        outputs.append(({}, edited.expr(), module.prediction()))
    outputs += [({"quantile": q}, edited.quantile_expr(q), module.quantile(q)) for q in tree.model.target.quantiles]
    with sql_engines.on_duckdb() as on_duckdb:
        for options, own, exported in outputs:
            expected = values(rows, own).tolist()
            assert values(rows, exported).tolist() == expected
            assert on_duckdb(loaded.to_sql(**options), rows) == pytest.approx(expected, rel=1e-14)
    assert all(word in loaded.to_html(test=rows) for word in ("Monotone", "multiples of 500", "Dictated"))


@pytest.mark.parametrize("target, label", [("status", "bad"), ("bad", False), ("grade", "B")])
def test_the_class_of_interest_is_named_once(target, label, tmp_path):
    data = DATA.drop_nulls(target)
    named, unnamed = (fit(data, target, features=["age"], max_depth=2, **given) for given in ({"positive": label}, {}))
    named = reloaded(named.refit(data), tmp_path)
    assert named.rules().equals(unnamed.rules(positive=label))
    assert named.gains(data).equals(unnamed.gains(data, positive=label))
    assert named.to_sql(output="probability") == unnamed.to_sql(output="probability", positive=label)
    assert named.evaluate(data).average_precision == unnamed.evaluate(data, positive=label).average_precision


@pytest.mark.parametrize(
    "target, options, message",
    [
        ("status", {"positive": "Bad"}, "Choose from 'bad', 'good'"),
        ("loss", {"positive": 1}, "this is regression"),
        ("bad", {"monotone": {"purpose": 1}}, "'purpose' is nominal. Cast it"),
        ("bad", {"monotone": {"ages": 1}}, "no feature. The features are"),
        ("bad", {"monotone": {"age": "up"}}, "Use 1 for rising"),
        ("bad", {"monotone": ["age"]}, "must be a dict"),
        ("purpose", {"monotone": {"age": 1}, "features": ["age"]}, "one class against the rest"),
        ("bad", {"round_to": {"grade": 2}}, "'grade' is ordinal"),
        *(
            ("bad", {"round_to": {"age": step}}, "number above 0")
            for step in (0, -5, "1mo", float("nan"), 1e-300, None)
        ),
        *(("bad", {"round_to": {"day": step}, "features": ["day"]}, '"7d" or "1mo"') for step in (7, "12h", "often")),
        ("bad", {"round_to": {"age": 5}, "cuts": {"age": [30]}}, "one of them"),
        ("bad", {"cuts": {"age": []}}, "no threshold"),
        ("bad", {"cuts": {"age": [30, None]}}, "finite number"),
        ("bad", {"cuts": {"day": [30]}, "features": ["day"]}, "2024-01-31"),
        ("bad", {"start": 3}, "a pair"),
        ("bad", {"start": "w"}, "no feature"),
        ("bad", {"start": ("age", 5)}, "one way"),
        ("bad", {"start": ("age", 33), "cuts": {"age": [30, 40]}}, "Give one of 30, 40"),
        ("bad", {"start": "age", "max_depth": 0}, "Raise max_depth to 1"),
        ("bad", {"start": "age", "max_leaves": 1}, "Raise max_leaves to 2"),
        (
            "bad",
            {"start": fit(DATA, "bad", start="age", algorithm="cart", max_depth=1), "nominal": "age"},
            "mend nominal=",
        ),
        ("claims", {"exposure": "years", "criterion": "gini"}, "Leave criterion out"),
        ("claims", {"exposure": "purpose"}, "Cast it to a number"),
        ("claims", {"exposure": "years", "quantiles": [0.5]}, "regression on amounts"),
        ("bad", {"quantiles": [0.5]}, "regression on amounts"),
        ("loss", {"quantiles": [5, 95]}, "between 0 and 1"),
    ],
)
def test_nonsense_names_the_fix(target, options, message):
    with pytest.raises(PltreeError, match=message):
        fit(DATA.head(100).with_columns(day=pl.col("age").cast(pl.Date)), target, **options)
