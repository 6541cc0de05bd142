"""For tests of the default's guards. Each must pass as it is, and fail with its guard switched off."""

from functools import wraps

import numpy as np
import polars as pl
import pytest
from paths import patched

A, B, ROW = pl.col("a"), pl.col("b"), pl.int_range(pl.len())


def needs(*guards):
    """Each of the `guards` is the change that switches it off."""

    def decorate(test):
        @wraps(test)
        def both_ways(*args, **kwargs):
            test(*args, **kwargs)
            for off in guards:
                with patched(off), pytest.raises(AssertionError):
                    test(*args, **kwargs)

        return both_ways

    return decorate


def chance(tree, **row):
    return pl.DataFrame([row]).select(tree.proba_expr(True)).item()


def coded(*groups):
    """Each group is a value of `code`, its rows, and how many of them are true."""
    rows = [(code, at < true) for code, count, true in groups for at in range(count)]
    return pl.DataFrame(rows, ["code", "y"], orient="row")


def with_chance(data, rate, seed=0):
    return data.with_columns(y=pl.Series(np.random.default_rng(seed + 1000).random(data.height)) < rate)


def copied(data, times):
    return data[np.repeat(np.arange(data.height), times)]


def small_columns(rows, columns, values):
    return pl.DataFrame(
        np.random.default_rng(0).integers(0, values, (rows, columns)), list("abcdefgh")[:columns], orient="row"
    )


STUMP = {"prune": "none", "max_depth": 1}
