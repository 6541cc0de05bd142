"""Notice, within a report's own pass, that categories may be spelled otherwise than in training."""

import polars as pl

from pltree.columns import column, is_text
from pltree.export.scoring import MOST_NEAR_MISSES, require_exact_spelling, unseen_values
from pltree.tree.model import Model


def suspicion(model: Model) -> pl.Expr:
    """A score for each row. If they sum to no more than 0, no column has enough unknown text to be refused."""
    features = [feature for feature in model.used_features if is_text(feature.dtype) and feature.categories]
    known = [column(f.name).cast(pl.String).is_in(pl.Series(f.categories, dtype=pl.String).implode()) for f in features]
    all_known = pl.all_horizontal(True, *known)
    # Null, and so nothing, for a row that lacks some of these values and has no unknown one.
    return pl.when(~all_known).then(1.0).when(all_known).then(-MOST_NEAR_MISSES)


def refuse_near_misses(model: Model, rows: pl.LazyFrame, suspicions: pl.Series) -> None:
    """Only rows that raise suspicion are read again."""
    if suspicions.sum() > 0:
        require_exact_spelling(unseen_values(model, rows))
