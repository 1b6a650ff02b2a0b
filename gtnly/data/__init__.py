"""Read trees, sets of graphs and triples into the arrays that models take."""

from gtnly.data.graph_sets import GraphSet, read_graphs
from gtnly.data.trees import Forest, parse_trees, read_trees
from gtnly.data.triples import read_triples

__all__ = ["Forest", "GraphSet", "parse_trees", "read_graphs", "read_trees", "read_triples"]
