"""Turn each shard's rows into codes and outcomes, and put every row at the root of every tree."""

from dataclasses import dataclass, replace

import polars as pl

from pltree.learn.encode.codebook import Codebook
from pltree.learn.encode.statistics import Statistics
from pltree.learn.queries import in_chunks, run
from pltree.learn.rows.store import Shard


def back_to_roots(shard: Shard) -> Shard:
    return replace(shard, places=run(shard.roots))


@dataclass(frozen=True)
class Encoding:
    codebooks: dict[str, Codebook]
    classes: pl.Series
    statistics: Statistics
    starts: tuple[int, ...]
    held_out: tuple[pl.Expr, ...]  # for each validation tree, its held-out rows by `position` and `fold_by`
    sharpened: bool
    keeps_roots: bool

    def __call__(self, shard: Shard) -> Shard:
        table = run(shard.values)
        widest = max((codebook.size for codebook in self.codebooks.values()), default=1)
        dtype = pl.UInt8 if widest <= 2**8 else pl.UInt16 if widest <= 2**16 else pl.UInt32
        encoders = [
            book.encode(pl.col(name), table.height).cast(dtype, wrap_numerical=True).alias(name)
            for name, book in self.codebooks.items()
        ]
        codes = pl.concat(run(rows.lazy().select(encoders)) for rows in in_chunks(table))
        binned = {
            f"value{index}": pl.col(name)
            for index, (name, codebook) in enumerate(self.codebooks.items())
            if self.sharpened and codebook.binned
        }
        roots = self._roots(table, self.starts[shard.number])
        return Shard(
            shard.number,
            values=table.select(**binned),
            codes=pl.concat([pl.Series(dtype=dtype), *codes], rechunk=True).to_frame("code"),
            outcomes=table.select(**self._outcome(), **self.statistics.row_summands()).rechunk(),
            places=roots,
            roots=roots if self.keeps_roots else pl.DataFrame(),
            height=table.height,
        )

    def _outcome(self) -> dict[str, pl.Expr]:
        target, dtype = pl.col("target"), self.classes.dtype
        if not self.statistics.classes:
            return {"target": target.cast(pl.Float64)}
        if dtype == pl.Boolean:
            return {"label": target.cast(pl.UInt16) * (len(self.classes) - 1)}
        if dtype == pl.String:
            return {"label": target.cast(pl.Enum(self.classes)).to_physical().cast(pl.UInt16)}
        classes = self.classes.to_physical()
        return {"label": pl.lit(classes).search_sorted(target.to_physical()).cast(pl.UInt16)}

    def _roots(self, table: pl.DataFrame, start: int) -> pl.DataFrame:
        rows = table.select(pl.col("^(target|fold_by)$")).with_row_index("row").lazy()
        rows = rows.with_columns(position=pl.col("row").cast(pl.Int64) + start)
        trees = [
            rows.select("row", node=pl.lit(tree, pl.UInt32), held=held)
            for tree, held in enumerate((pl.lit(False), *self.held_out))
        ]
        return run(pl.concat(trees), table.height)
