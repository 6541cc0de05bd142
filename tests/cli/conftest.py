import shlex

import pytest
from click.testing import CliRunner

import pltree
from pltree.cli import main


@pytest.fixture(scope="session")
def tree(penguins):
    return pltree.fit(penguins, "sex", algorithm="cart", max_depth=3)


@pytest.fixture
def run(tree, penguins, tmp_path, monkeypatch):
    """Run a command line in a folder that holds p.parquet, p.csv and a model of `sex`, and check its exit code."""
    monkeypatch.chdir(tmp_path)
    penguins.write_parquet("p.parquet")
    penguins.write_csv("p.csv")
    tree.save("model.json")

    def run(line, exit_code=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run
