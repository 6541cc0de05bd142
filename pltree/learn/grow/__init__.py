"""From splits to trees, a level at a time."""
