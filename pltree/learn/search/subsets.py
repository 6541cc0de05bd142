"""Orders of a few values whose prefixes, between them, are all the subsets of those values."""

from functools import cache

import polars as pl

MOST_FOR_ALL_SUBSETS = 12  # values
MOST_IF_GUARDED = 8  # among more, the very best subset would owe much to luck, and take long to find
WORTH_GROUPING = 7  # values, if some hold only one class
MOST_ORDERINGS = 8  # that are tried for more values


@cache
def chain_table() -> tuple[pl.Series, pl.DataFrame]:
    """Where the steps for each number of values start, and the `chain` and `value` of every step."""
    starts, steps = [0, 0], list[tuple[int, int]]()
    for values in range(1, MOST_FOR_ALL_SUBSETS + 1):
        steps += [(number, value) for number, chain in enumerate(chains(values - 1)) for value in chain]
        starts.append(len(steps))
    return pl.Series(starts, dtype=pl.UInt32), pl.DataFrame(
        steps, {"chain": pl.UInt32, "value": pl.UInt32}, orient="row"
    )


def chains(values: int) -> list[list[int]]:
    """The fewest lists of values such that every subset is a prefix of one: de Bruijn's symmetric chains.

    >>> chains(3)
    [[0, 1, 2], [1, 2], [2, 0]]
    """
    found: list[tuple[list[int], list[int]]] = [([], [])]  # a chain's first subset, and the values that it adds
    for value in range(values):
        longer = [(first, [*added, value]) for first, added in found]
        found = longer + [([*first, value], added[:-1]) for first, added in found if added]
    return [first + added for first, added in found]


@cache
def _steps(values: int, most: int) -> float:
    """How many steps a scan takes for each value, at most, of a feature with so many."""
    few = min(values, most)
    starts = chain_table()[0]
    return float(max((starts[few + 1] - starts[few]) / few, MOST_ORDERINGS * (values > few), 1))


def scan_cost(values: int, classes: int, most: int) -> tuple[float, float]:
    """How many cells a scan of such a feature's subsets takes for each row of a node, and at most.

    All subsets are tried of up to `most` values.
    """
    if classes <= 2:
        return 1, values
    steps = _steps(values, most)
    return steps, classes * max(steps * min(values, most), min(steps, MOST_ORDERINGS) * values)
