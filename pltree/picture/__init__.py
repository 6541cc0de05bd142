"""A model as pictures: Matplotlib figures, Graphviz source and a web page.

`diagram` lays a tree out as a `scene` of plain shapes, which `canvas` draws with Matplotlib and `page` as SVG.
"""
