"""Train, save, load and score with an installed pltree that has no extras."""

import sys
from importlib.resources import files
from importlib.util import find_spec

import polars as pl

import pltree

assert pltree.__file__.startswith(sys.prefix), pltree.__file__
assert files("pltree").joinpath("py.typed").is_file()
assert not any(map(find_spec, ["numpy", "pandas", "duckdb", "distributed", "matplotlib", "sklearn", "sqlglot"]))

tree = pltree.fit("penguins.parquet", "species")
assert tree == pltree.load("model.json")
pl.scan_parquet("penguins.parquet").with_columns(tree.expr()).sink_parquet("scored.parquet")
scored = pl.read_parquet("scored.parquet")
assert (scored["prediction"] == scored["species"]).mean() > 0.9
assert "species" in tree.to_html(test="penguins.parquet")  # which needs the page's files to be in the package
print(f"Installed in {sys.prefix}: {tree.n_leaves} leaves")
