"""A model in words and tables, and how it does on data."""
