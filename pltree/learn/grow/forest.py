"""The grown levels as one table of nodes."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from pltree.learn.grow.growth import Level
from pltree.learn.queries import run, spread
from pltree.learn.search.splits import Splits

_UNDECIDED = pl.DataFrame(schema={"node": pl.UInt32, "branches": pl.Int64, "feature": pl.Int64, "clear": pl.Boolean})


@dataclass(frozen=True)
class Forest:
    """Nodes are numbered level by level, so a parent comes before its children. Tree 0 is the one to keep."""

    nodes: pl.DataFrame  # as in `Level`, with `node`, `depth`, and its split's `branches`, `feature` and `clear`
    held: pl.DataFrame  # meaningful only if there are validation trees
    splits: Splits | None  # of tree 0

    @classmethod
    def of(cls, levels: Iterable[Level]) -> "Forest":
        nodes, held, splits = [], [], []
        above = first = 0
        for depth, level in enumerate(levels):
            decided = _UNDECIDED if level.splits is None else level.splits.nodes
            of_split = {
                name: spread(level.nodes.height, decided["node"], decided[name]) for name in _UNDECIDED.columns[1:]
            }
            if level.splits:
                kept = pl.col("node") < (level.nodes["tree"] == 0).sum()
                frames = (level.splits.nodes, level.splits.cuts, level.splits.members)
                splits.append([frame.lazy().filter(kept).with_columns(pl.col("node") + first) for frame in frames])
            nodes.append(level.nodes.with_columns(pl.col("parent") + above, depth=depth, **of_split))
            held.append(level.held)
            above, first = first, first + level.nodes.height
        joined = Splits(*(run(pl.concat(frames)) for frames in zip(*splits, strict=True))) if splits else None
        return cls(
            pl.concat(nodes, rechunk=True).with_columns(pl.col("branches").fill_null(0)).with_row_index("node"),
            pl.concat((part for part in held if part is not None), how="diagonal", rechunk=True),
            joined,
        )
