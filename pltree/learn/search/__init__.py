"""From count matrices to the best split of each node."""
