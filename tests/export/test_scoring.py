import polars as pl
import pytest
from random_models import LEAF, build, stump

from pltree import PltreeError
from pltree.tree.model import Feature, ThresholdSplit

TREE = stump(pl.Int64(), 1.5)
ROWS = pl.DataFrame({"note": ["p", "q", "r"], "x": [2, None, 1]})
SCORED = ROWS.with_columns(TREE.expr())


def test_a_frame_comes_back_eager_or_lazy_as_it_came():
    assert TREE.predict(ROWS).equals(SCORED)
    assert TREE.predict(ROWS.lazy()).collect().equals(SCORED)
    assert TREE.predict_proba(ROWS).equals(ROWS.with_columns(TREE.proba_expr()))


def test_other_inputs_come_back_as_polars_frames(tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    for data in (tmp_path / "rows.parquet", str(tmp_path), ROWS.to_arrow(), ROWS.to_pandas()):
        assert TREE.predict(data)["prediction"].equals(SCORED["prediction"])


def test_no_column_is_overwritten():
    with pytest.raises(PltreeError, match=r"'prediction'.*name="):
        TREE.predict(SCORED)
    assert TREE.predict(SCORED, name="again").columns == [*SCORED.columns, "again"]


def test_every_bad_column_is_named_at_once_and_unused_ones_are_not_needed():
    shape = LEAF
    for name in ("gone", "lost", "text", "flag", "fine"):
        shape = (ThresholdSplit(name, (0.5,), 0), LEAF, shape)
    names = ("gone", "lost", "text", "flag", "fine", "idle")
    tree = build([Feature(name, "continuous", pl.Int64()) for name in names], shape)
    with pytest.raises(PltreeError, match=r"(?s)'gone', 'lost'.*'text' is String.*'flag' is Boolean") as caught:
        tree.predict(pl.LazyFrame({"text": ["1"], "flag": [True], "fine": [1.0]}))
    assert "idle" not in str(caught.value)
    assert "'fine' is" not in str(caught.value)


@pytest.mark.parametrize("way", ["frame", "parquet"])
def test_a_named_pandas_index_stays_beside_the_scores(way, tmp_path):
    frame = ROWS.to_pandas().set_index("note")
    frame.to_parquet(tmp_path / "rows.parquet")
    scored = TREE.predict(frame if way == "frame" else tmp_path / "rows.parquet")
    assert scored.select("note", "prediction").equals(SCORED.select("note", "prediction"))


def test_a_pandas_index_without_a_name_of_its_own_adds_no_column():
    for frame in (ROWS.to_pandas().set_axis([9, 4, 7]), ROWS.to_pandas().set_index("note", drop=False)):
        assert TREE.predict(frame).columns == SCORED.columns
