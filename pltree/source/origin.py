"""Where a frame's rows came from, so that a model can record how its CSV files were read.

A LazyFrame carries this in its plan, as the name of a column that is added and dropped again. So it survives the
user's own steps, and the optimiser removes it. A DataFrame has no plan, and is known only as the very same object.
"""

import json
import re
import weakref
from dataclasses import asdict, dataclass
from typing import TypeVar

import polars as pl

from pltree.tree.model import CsvOptions

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

MARK = "pltree_origin_"


@dataclass(frozen=True)
class Origin:
    csv: CsvOptions | None = None
    title_lines: int = 0
    streamed: bool = False  # through `scan_batches`: in a fixed order, and from the first row in every query


_collected: dict[int, Origin] = {}


def marked(rows: Frame, origin: Origin) -> Frame:
    if origin == Origin():
        return rows
    if isinstance(rows, pl.DataFrame):
        _collected[id(rows)] = Origin(origin.csv, origin.title_lines)
        weakref.finalize(rows, _collected.pop, id(rows), None)
        return rows
    name = MARK + json.dumps(asdict(origin)).encode().hex()
    return rows.with_columns(pl.lit(None).alias(name)).drop(name)


def origin_of(rows: pl.DataFrame | pl.LazyFrame) -> Origin:
    """A query over several sources has CSV options only if all its CSV files share them."""
    if isinstance(rows, pl.DataFrame):
        return _collected.get(id(rows), Origin())
    marks = set(re.findall(f"{MARK}([0-9a-f]+)", rows.explain(optimized=False)))
    origins = [_decoded(mark) for mark in marks]
    options = {origin.csv for origin in origins} - {None}
    return Origin(
        csv=options.pop() if len(options) == 1 else None,
        title_lines=sum(origin.title_lines for origin in origins),
        streamed=any(origin.streamed for origin in origins),
    )


def _decoded(mark: str) -> Origin:
    fields = json.loads(bytes.fromhex(mark))
    if (csv := fields.pop("csv")) is not None:
        csv |= {name: tuple(value) for name, value in csv.items() if isinstance(value, list)}
        csv = CsvOptions(**csv)
    return Origin(csv, **fields)
