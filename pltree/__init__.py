"""Decision trees that train and score inside Polars."""

from pltree.errors import PltreeError
from pltree.fitted import Tree, load
from pltree.learn.fit import fit

__all__ = ["PltreeError", "Tree", "fit", "load"]
