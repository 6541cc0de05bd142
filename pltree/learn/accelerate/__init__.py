"""Quicker ways to the bins and to the count matrix. Each gives exactly what a binary search or the group-by gives."""
