"""Decision trees that train and score inside Polars."""

import importlib
from typing import TYPE_CHECKING

from pltree.errors import PltreeError as PltreeError

if TYPE_CHECKING:
    from pltree.fitted import Tree as Tree
    from pltree.fitted import load as load
    from pltree.learn.fit import fit as fit
    from pltree.learn.inspect import entropy as entropy
    from pltree.learn.inspect import gini as gini
    from pltree.learn.inspect import rank_splits as rank_splits
    from pltree.learn.inspect import split_table as split_table
    from pltree.picture import plot_split as plot_split
    from pltree.source import read_csv as read_csv
    from pltree.source import scan_csv as scan_csv
    from pltree.validation import cross_validate as cross_validate
    from pltree.validation import train_test_split as train_test_split

# Imported on first use, so that a job that only scores does not wait for the learner, and so that the command
# is ready for Ctrl-C before Polars loads.
_HOMES = {
    "Tree": "fitted",
    "cross_validate": "validation",
    "entropy": "learn.inspect",
    "fit": "learn.fit",
    "gini": "learn.inspect",
    "load": "fitted",
    "plot_split": "picture",
    "rank_splits": "learn.inspect",
    "read_csv": "source",
    "scan_csv": "source",
    "split_table": "learn.inspect",
    "train_test_split": "validation",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __all__ = ["PltreeError", *_HOMES]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'pltree' has no attribute {name!r}")
        return getattr(importlib.import_module(f"pltree.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
