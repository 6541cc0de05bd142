"""The functions with which a generated module reads its columns. It gets only those that it calls.

They are text, and unlike `keys` they keep to what every Polars from 1.0 on can do.
"""

HELPERS = {
    "_at_most": '''
def _at_most(name, integer, decimal, floating):
    """`<=` past the precision of floats, with the cut given for each kind of number."""
    dtype = pl.Decimal(38, len(decimal.partition(".")[2]))
    return pl.coalesce(
        _if(name, cs.integer()) <= integer,
        _if(name, cs.decimal()) <= pl.lit(decimal).cast(dtype, strict=False),
        _number(name) <= floating,
    )
''',
    "_number": '''
def _number(name):
    """A column of any numeric dtype as floats, with null for NaN."""
    decimals = _if(name, cs.decimal()).cast(pl.String).cast(pl.Float64)  # rounds once
    numbers = _column(name, cs.numeric()).cast(pl.Float64)
    return pl.coalesce(decimals, numbers).fill_nan(None)
''',
    "_digits": '''
def _digits(name):
    """A column of integers or decimals as text, with no zeros to end a fraction."""
    digits = _if(name, cs.integer() | cs.decimal()).cast(pl.String)
    return digits.str.replace(r"\\.0*$|(\\.[0-9]*[1-9])0*$", "${1}")
''',
    "_text": """
def _text(name):
    dtypes = cs.by_dtype(pl.String, pl.Categorical, pl.Enum)
    return _column(name, dtypes).cast(pl.String)
""",
    "_ticks": '''
def _ticks(name, dtypes, unit, between=None):
    """Times as counts of `unit`. A finer time is rounded up, or becomes `between`."""
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}
    wanted, readings = per_second[unit], []
    for other_unit, given in per_second.items():
        ticks = _if(name, dtypes(other_unit)).to_physical()
        if given < wanted:
            most = (2**63 - 1) // (wanted // given)
            readings.append(ticks.clip(-most, most) * (wanted // given))
        elif given > wanted:
            whole, rest = ticks // (given // wanted), ticks % (given // wanted)
            inexact = whole + 1 if between is None else between
            readings.append(pl.when(rest == 0).then(whole).when(rest > 0).then(inexact))
    as_it_is = _column(name, dtypes(list(per_second))).to_physical().cast(pl.Int64)
    return pl.coalesce(*readings, as_it_is)
''',
    "_column": '''
def _column(name, dtypes):
    """A column, or an error if it has a dtype that the tree would misread."""
    dtypes |= cs.by_dtype(pl.Null)
    error = _if(name, ~dtypes).struct.field(f"column {name!r} has the wrong dtype")
    return pl.coalesce(_if(name, dtypes), error)
''',
    "_if": '''
def _if(name, dtypes):
    """A column if it has one of these dtypes. If not, `pl.coalesce` skips it."""
    return (cs.by_name(name) & dtypes).as_expr()
''',
}


def helpers_for(source: str) -> list[str]:
    """Each helper calls only later ones, so one pass finds all that are needed."""
    needed = []
    for name, helper in HELPERS.items():
        if f"{name}(" in source:
            needed.append(helper.strip())
            source += helper
    return needed
