import pytest

import pltree


@pytest.fixture(scope="session")
def read():
    """The rows as `predict` sees them, through a tree that uses no column."""
    leaf = pltree.fit({"unused": [1, 2], "y": [1.5, 1.5]}, "y", algorithm="cart")
    return lambda data: leaf.predict(data).drop("prediction")


@pytest.fixture
def csv(tmp_path):
    def write(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def cells(csv):
    return lambda *values: csv("x;row\n" + "".join(f"{value};{row}\n" for row, value in enumerate(values)))
