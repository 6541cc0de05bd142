"""A model in other forms: Polars expressions, Python, SQL and pictures."""
