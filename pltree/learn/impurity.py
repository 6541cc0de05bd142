"""The builder's impurities as aggregations over a column."""

import polars as pl

from pltree.columns import column
from pltree.learn.criteria import impurity_term
from pltree.tree.model import Criterion


def gini(name: str | pl.Expr) -> pl.Expr:
    """The Gini impurity of a column's values, as an aggregation. Missing values are left out.

    >>> pl.DataFrame({"y": ["a", "b", "b", "b"]}).select(gini("y")).item()
    0.375
    """
    return _impurity("gini", name)


def entropy(name: str | pl.Expr) -> pl.Expr:
    """The entropy of a column's values in bits, as an aggregation. Missing values are left out.

    >>> pl.DataFrame({"y": ["a", "b"]}).select(entropy("y")).item()
    1.0
    """
    return _impurity("entropy", name)


def _impurity(criterion: Criterion, name: str | pl.Expr) -> pl.Expr:
    counts = (column(name) if isinstance(name, str) else name).drop_nulls().drop_nans().unique_counts().sort()
    return impurity_term(criterion, counts / counts.cast(pl.Float64).sum()).sum().abs()
