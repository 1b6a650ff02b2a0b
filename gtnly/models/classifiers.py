"""Classifiers of trees and of graphs. They take padded arrays, but compute no padding."""

from __future__ import annotations

from typing import Any

import numpy as np

from gtnly import checks, nn, ops
from gtnly.backend import Array
from gtnly.module import Assembled
from gtnly.nn.levels import Levels
from gtnly.operators import Dense


class TreeClassifier(Assembled):
    """Embeds a tree's tokens, runs a recursive layer, and scores the classes of each node.

    Parameters
    ----------
    embedding : Module
        From tokens to the layer's inputs.
    layer : Recursive or TreeLSTM
    classes : int
    dropout : float
        On the inputs and on the states.
    roots : bool
        Whether to score the roots alone, as (trees, classes), and not (trees, nodes, classes).

    Examples
    --------
    >>> forest = gt.data.parse_trees("(1 (1 good) (0 film)) (0 bad)")
    >>> model = gt.models.TreeClassifier(gt.nn.Embedding(9, 4), gt.nn.TreeLSTM(4, 8), classes=2)
    >>> gt.predict(model, (forest.tokens(forest.words), forest.parents)).shape
    (2, 3, 2)
    """

    def __init__(
        self,
        embedding: Any,
        layer: nn.Recursive,
        classes: int,
        *,
        dropout: float = 0.0,
        roots: bool = False,
    ) -> None:
        self.embedding, self.layer, self.roots = embedding, layer, bool(roots)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(Dense(layer.hidden, classes))

    structure = ("parents",)

    def forward(self, tokens: Array, parents: Array) -> Array:
        levels = Levels(parents, self.layer.arity, tokens)
        tokens = levels.packed(tokens)
        tokens = tokens[: levels.leaves] if self.layer.leaves_only else tokens
        states = self.layer.states(self.dropout(self.embedding(tokens)), levels)
        if self.roots:
            return self.head(self.dropout(ops.take(states, levels.roots())))
        return levels.unpacked(self.head(self.dropout(states)))


class GraphClassifier(Assembled):
    """A deep graph network of `CPGraph` layers, for graphs of any sizes and topologies.

    The input features and each layer's are summed over a graph's nodes, and a small dense network
    scores the classes from those sums. They are on a logarithmic scale, since sizes vary widely.

    Parameters
    ----------
    in_size, classes, hidden : int
    depth : int
        The graph layers. With 0, the edges are ignored, and each node has a dense layer.
    aggregation : {"cp", "sum"}
    dropout : float

    Examples
    --------
    >>> graphs = gt.data.GraphSet.of([[(0, 1)], [(0, 1), (1, 2)]], np.ones((2, 3, 3)))
    >>> gt.predict(gt.models.GraphClassifier(3, classes=2), graphs.inputs).shape
    (2, 2)
    """

    def __init__(
        self,
        in_size: int,
        classes: int,
        hidden: int = 32,
        depth: int = 3,
        *,
        aggregation: str = "cp",
        dropout: float = 0.0,
    ) -> None:
        self.embed = nn.Linear(Dense(in_size, hidden), activation="relu")
        self.layers = [
            nn.CPGraph(hidden, hidden, aggregation=aggregation)
            for _ in range(checks.count(depth, "depth", 0))
        ]
        self.norms = [nn.LayerNorm(hidden) for _ in self.layers]
        self.head = nn.Sequential(
            nn.LayerNorm(hidden * (depth + 1)),
            nn.Dropout(dropout),
            nn.Linear(Dense(hidden * (depth + 1), hidden), activation="relu"),
            nn.Linear(Dense(hidden, classes)),
        )

    structure = ("edges", "sizes")

    def forward(self, features: Array, edges: Array, sizes: Array) -> Array:
        """Map the `inputs` of a `gt.data.GraphSet` to (graphs, classes)."""
        counts, pairs = ops.to_numpy(sizes), ops.to_numpy(edges)
        graphs, nodes = np.nonzero(np.arange(features.shape[1]) < counts[:, None])
        holders, places = np.nonzero(pairs[..., 0] >= 0)
        pairs = pairs[holders, places]
        if len(graphs) != counts.sum() or ((pairs < 0) | (pairs >= counts[holders, None])).any():
            raise ValueError("An edge or a size names a node that its graph does not have.")
        cells, owners, joined = (
            ops.tensor(x, "int64", like=features)
            for x in (
                graphs * features.shape[1] + nodes,
                graphs,
                pairs + (np.cumsum(counts) - counts)[holders, None],
            )
        )
        states = [self.embed(ops.take(ops.reshape(features, (-1, features.shape[2])), cells))]
        for layer, norm in zip(self.layers, self.norms, strict=True):
            states.append(ops.relu(norm(layer(states[-1], joined))))
        sums = ops.scatter_add(ops.concatenate(states, 1), owners, len(counts))
        return self.head(ops.log(sums + 1.0))
