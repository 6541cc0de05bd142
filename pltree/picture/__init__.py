"""A model as pictures: Matplotlib figures, Graphviz source and a web page."""
