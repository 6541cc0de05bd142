import subprocess
import sys
from importlib.metadata import metadata
from importlib.resources import files

import polars as pl
import pytest

import pltree

HEAVY = {"pyarrow", "numpy", "pandas", "duckdb", "distributed", "matplotlib", "sklearn", "sqlglot"}


def modules_after(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


@pytest.mark.parametrize("module", ["pltree", "pltree.cli"])
def test_import_loads_no_extra_and_no_pyarrow(module):
    assert not HEAVY & modules_after(f"import {module}")


def test_the_package_says_that_it_is_typed():
    assert files("pltree").joinpath("py.typed").is_file()


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("duckdb", "csv", lambda tree, csv: pltree.fit(csv, "y")),
        ("sqlglot", "sql", lambda tree, csv: tree.to_sql()),
        ("matplotlib", "plot", lambda tree, csv: tree.plot()),
        ("sklearn", "sklearn", lambda tree, csv: __import__("pltree.sklearn")),
    ],
)
def test_a_missing_extra_says_how_to_install_it(module, extra, use, monkeypatch, tmp_path):
    data = pl.DataFrame({"x": [1, 2], "y": ["a", "b"]})
    data.write_csv(tmp_path / "t.csv")
    tree = pltree.fit(data, "y", algorithm="cart")
    for name in [module, *(name for name in sys.modules if name.startswith(f"{module}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "pltree.sklearn", raising=False)
    with pytest.raises(pltree.PltreeError, match=rf'pip install "\.\[{extra}\]"'):
        use(tree, tmp_path / "t.csv")
    assert extra in metadata("pltree").get_all("Provides-Extra")
