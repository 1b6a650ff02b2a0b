"""Build graphs, and turn them into the shifts that layers use.

Builders (`from_edges`, `from_coordinates`, `from_features`, `from_similarity`, `grid`, `prune`)
return a SciPy sparse adjacency matrix. Shifts (`gcn`, `random_walk`, `laplacian`, `time_decay`)
return an operator on the current backend, dense or sparse as is faster.
"""

from gtnly.graphs.formats import adjacency, from_edges
from gtnly.graphs.infer import from_coordinates, from_features, from_similarity, great_circle, prune
from gtnly.graphs.regular import grid, time_decay
from gtnly.graphs.shifts import gcn, laplacian, random_walk

__all__ = [
    "adjacency",
    "from_coordinates",
    "from_edges",
    "from_features",
    "from_similarity",
    "gcn",
    "great_circle",
    "grid",
    "laplacian",
    "prune",
    "random_walk",
    "time_decay",
]
