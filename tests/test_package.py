import subprocess
import sys
from importlib.metadata import metadata
from importlib.resources import files

HEAVY = {"pyarrow", "numpy", "pandas", "duckdb", "distributed", "matplotlib", "sklearn", "sqlglot"}
EXTRAS = {
    "csv": "pltree.fit('t.csv', 'y')",
    "sql": "tree.to_sql()",
    "plot": "tree.plot()",
    "sklearn": "import pltree.sklearn",
}
WITHOUT_EXTRAS = f"""
import sys
sys.modules.update(dict.fromkeys({sorted(HEAVY - {"pyarrow"})}))  # None there makes an import fail
import polars as pl, pltree
data = pl.DataFrame(dict(x=[1, 2], y=["a", "b"]))
data.write_csv("t.csv")
tree = pltree.fit(data, "y", algorithm="cart")
for use in {list(EXTRAS.values())}:
    try:
        exec(use)
    except pltree.PltreeError as error:
        print(error)
"""


def run(script, folder):
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)


def test_import_loads_no_extra_and_no_pyarrow(tmp_path):
    assert not HEAVY & set(run("import sys, pltree, pltree.cli; print(*sys.modules)", tmp_path).split())


def test_the_package_says_that_it_is_typed():
    assert files("pltree").joinpath("py.typed").is_file()


def test_a_missing_extra_says_how_to_install_it(tmp_path):
    for extra, message in zip(EXTRAS, run(WITHOUT_EXTRAS, tmp_path).splitlines(), strict=True):
        assert f'pip install ".[{extra}]"' in message
        assert extra in metadata("pltree").get_all("Provides-Extra")
