"""Decision trees that train and score inside Polars."""

from pltree.errors import PltreeError
from pltree.fitted import Tree, load
from pltree.holdout import train_test_split
from pltree.learn.fit import fit
from pltree.learn.impurity import entropy, gini
from pltree.learn.working import rank_splits, split_table
from pltree.picture.charts import plot_split
from pltree.source import read_csv, scan_csv

__all__ = [
    "PltreeError",
    "Tree",
    "entropy",
    "fit",
    "gini",
    "load",
    "plot_split",
    "rank_splits",
    "read_csv",
    "scan_csv",
    "split_table",
    "train_test_split",
]
