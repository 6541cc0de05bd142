"""Decision trees that train and score inside Polars."""

from pltree.errors import PltreeError
from pltree.fitted import Tree, load

__all__ = ["PltreeError", "Tree", "load"]
