"""A model as a Polars expression, as Python source or as SQL.

Start with `nested`, the tree as when/then. `table` is the way through trees that are too large for that. `expression`
chooses between them and says what the leaves answer, and `scoring` reads and checks a batch.
"""
