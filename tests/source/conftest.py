import pytest


@pytest.fixture
def csv(tmp_path):
    def write(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def cells(csv):
    return lambda *values: csv("x;row\n" + "".join(f"{value};{row}\n" for row, value in enumerate(values)))
