"""Turn each shard's rows into codes and outcomes, and put every row at the root of every tree."""

from dataclasses import dataclass

import polars as pl

from pltree.learn.encode.codebook import Codebook
from pltree.learn.encode.folds import Folds
from pltree.learn.encode.keys import order_key
from pltree.learn.encode.layout import Layout
from pltree.learn.encode.outcomes import Outcomes
from pltree.learn.encode.survey import Extent
from pltree.learn.queries import filled, indices, joined, loaded, run, unchecked
from pltree.learn.store.rows import Shard


@dataclass(frozen=True)
class Encoding:
    codebooks: dict[str, Codebook]
    extents: dict[str, Extent]
    layout: Layout
    outcomes: Outcomes
    starts: tuple[int, ...]
    folds: Folds | None

    def __call__(self, shard: Shard) -> Shard:
        table = loaded(shard.table)
        dtype = pl.UInt16 if self.layout.size <= 2**16 else pl.UInt32
        codes, keys = {}, {}
        for (name, codebook), feature in zip(self.codebooks.items(), self.layout.features, strict=True):
            codes[name] = codebook.encode(table[name], self.extents[name], feature.first, dtype)
            if feature.stored is not None:
                keys[name] = unchecked(order_key(pl.col(name), table[name].dtype), self.layout.key_dtype).fill_null(0)

        training, held = [self._at_root(table, 0)], []
        parts = self.folds.parts(table, self.starts[shard.number]) if self.folds else ()
        for tree, (kept, held_out) in enumerate(parts, start=1):
            training.append(self._at_root(kept, tree))
            held.append(self._at_root(held_out, tree))
        return Shard(
            shard.number,
            height=table.height,
            codes=_end_to_end(table, codes),
            keys=_end_to_end(table, keys),
            training=joined(training).rechunk(),
            held=joined(held).rechunk() if held else pl.DataFrame(),
        )

    def _at_root(self, table: pl.DataFrame, tree: int) -> pl.DataFrame:
        row = table["row"] if tree else indices(table.height).alias("row")
        return run(self.outcomes.columns(table.lazy())).hstack([row, filled(table.height, tree).alias("node")])


def _end_to_end(table: pl.DataFrame, columns: dict[str, pl.Expr]) -> pl.DataFrame:
    return pl.concat(run(table.lazy().select(**columns)), rechunk=True).to_frame() if columns else pl.DataFrame()
