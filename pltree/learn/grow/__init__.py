"""Growth: count, scan, choose and filter, a level at a time. Start with `builder.py`."""
