"""A model as pictures: Matplotlib figures, Graphviz source and a web page.

`diagram` lays a tree out as a `scene` of plain shapes, which `figures` draws with Matplotlib and `page` as SVG.
"""

from typing import TYPE_CHECKING, Any

import polars as pl

import pltree
from pltree.atomic import FilePath
from pltree.errors import import_extra
from pltree.source import Data, reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_split(
    data: Data,
    target: str | pl.Expr,
    feature: str,
    path: FilePath | None = None,
    *,
    title: str | None = None,
    **options: Any,
) -> "Figure":
    """Draw the impurity that each threshold on a feature would leave, and mark the lowest.

    `options` are those of `split_table`. The picture is saved if `path` (.png, .svg or .pdf) is given.
    Needs `pltree[plot]`.
    """
    import_extra("matplotlib", "plot")
    from pltree.picture.figures import plot_thresholds

    with reading(data):
        table = pltree.split_table(data, target, feature, **options).collect()
    return plot_thresholds(table, feature, path, title=title)
