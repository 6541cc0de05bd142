"""Before growth: look at the rows, choose the features, bins and folds, and turn everything into integers."""
