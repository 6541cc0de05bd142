"""Quicker ways to the count matrix of `counts.py`. Each gives exactly what its group-by gives."""
