"""The fitted model as plain data, its file, and what can be done with it alone."""
