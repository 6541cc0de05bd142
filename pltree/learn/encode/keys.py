"""Order keys: integers that sort as a feature's values do, so that features of any dtypes can share a column."""

from decimal import Decimal
from functools import cache

import polars as pl

from pltree.learn.queries import Dtype, run, unchecked


def order_keys(values: pl.Series) -> pl.Series:
    """Neighbouring values of the dtype get neighbouring keys, and both zeros get 0."""
    return run(values.to_frame().lazy().select(_as_key(values.dtype))).to_series()


def order_key(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if not dtype.is_float():
        return values.to_physical()
    floats, integers, sign = _widths(dtype)
    return _mirrored(values.cast(floats).reinterpret(dtype=integers), pl.lit(sign, integers))


def from_order_key(keys: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype.is_float():
        return run(keys.to_frame().lazy().select(_as_float(dtype))).to_series()
    if isinstance(dtype, pl.Decimal):
        return pl.Series([Decimal(f"{key}e-{dtype.scale}") for key in keys], dtype=dtype)
    return keys.cast(dtype)


def narrowest(lowest: int, highest: int) -> Dtype:
    """The integer dtype that holds such keys."""
    widths = {32: pl.Int32, 64: pl.Int64, 128: pl.Int128}
    return next((dtype for bits, dtype in widths.items() if max(-lowest, highest) < 2 ** (bits - 1)), pl.Int128)


def _mirrored(bits: pl.Expr, sign: pl.Expr) -> pl.Expr:
    """The bits of negative floats count away from zero. This turns them round, and is its own inverse."""
    return pl.when(bits < 0).then(sign - bits).otherwise(bits)


@cache
def _as_key(dtype: pl.DataType) -> pl.Expr:
    return order_key(pl.first(), dtype)


@cache
def _as_float(dtype: pl.DataType) -> pl.Expr:
    floats, integers, sign = _widths(dtype)
    return _mirrored(unchecked(pl.first(), integers), pl.lit(sign, integers)).reinterpret(dtype=floats)


def _widths(dtype: pl.DataType) -> tuple[Dtype, Dtype, int]:
    return (pl.Float64, pl.Int64, -(2**63)) if dtype == pl.Float64 else (pl.Float32, pl.Int32, -(2**31))
