"""Impurities as aggregations over a column."""

import polars as pl

from pltree.columns import column


def gini(name: str | pl.Expr) -> pl.Expr:
    """The Gini impurity of a column's values, as an aggregation. Missing values are left out.

    >>> pl.DataFrame({"y": ["a", "b", "b", "b"]}).select(gini("y")).item()
    0.375
    """
    shares = _shares(name)
    return (shares * (1 - shares)).sum()


def entropy(name: str | pl.Expr) -> pl.Expr:
    """The entropy of a column's values in bits, as an aggregation. Missing values are left out.

    >>> pl.DataFrame({"y": ["a", "b"]}).select(entropy("y")).item()
    1.0
    """
    shares = _shares(name)
    return (shares * shares.log(2)).sum().abs()


def _shares(name: str | pl.Expr) -> pl.Expr:
    counts = (column(name) if isinstance(name, str) else name).drop_nulls().drop_nans().unique_counts().sort()
    return counts / counts.cast(pl.Float64).sum()
